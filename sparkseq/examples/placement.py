"""Which table each input is in, where there is a label table beside the events."""

import difflib
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache

from sparkseq.errors import InputError, suggest
from sparkseq.examples.fields import Field
from sparkseq.examples.names import Names, folded
from sparkseq.examples.spec import DataSpec


def placed(spec: DataSpec, label_columns: Sequence[str], event_columns: Callable[[], Sequence[str]]) -> DataSpec:
    """With the label table's inputs marked as such. The events are looked at only if that table may have an input."""
    event_columns = cache(event_columns)
    fields = []
    for field in spec.fields:
        if field.role == "input" and _is_in_labels(field, spec, label_columns, event_columns):
            field = _describing_the_example(field)
        fields.append(field)
    return replace(spec, fields=fields).with_label_table(True)


def _is_in_labels(
    field: Field, spec: DataSpec, label_columns: Sequence[str], event_columns: Callable[[], Sequence[str]]
) -> bool:
    name = field.name
    if table := spec.inputs[name].table:
        return table == "labels"
    if folded(name) in map(folded, [*spec.group_by, *spec.order_by]):
        return False
    in_labels = _matches(name, label_columns)
    if not in_labels:
        is_nearly_there = difflib.get_close_matches(folded(name), list(map(folded, label_columns)), 1, 0.7)
        if is_nearly_there and not _matches(name, event_columns()):
            hint = suggest(name, [*label_columns, *event_columns()], "Their columns")
            raise InputError(f'{field.key}: neither the events nor the label table has a column "{name}".\n{hint}')
        return False
    # `Weight` in the events and `weight` in the label table are two columns, if the inputs spell them so.
    in_events = [own for own in _matches(name, event_columns()) if own == name or own not in spec.inputs]
    if not in_events:
        return True
    if (name in in_events and name not in in_labels) or folded(name) == folded(spec.as_of or ""):
        return False
    kind = spec.inputs[name].type
    raise InputError(
        f'{field.key}: both the events and the label table have a column "{name}".\n'
        f"Say which is meant: {{type: {kind}, table: events}} or {{type: {kind}, table: labels}}."
    )


def _matches(name: str, columns: Sequence[str]) -> list[str]:
    names = Names(columns)
    return names.matching(names.holder(name))


def _describing_the_example(field: Field) -> Field:
    assert field.column
    if field.column.per == "token":
        raise InputError(f"{field.key}.per: a column of the label table describes a whole example.\nRemove the key.")
    return replace(field, column=field.column.model_copy(update={"per": "sequence", "table": "labels"}))
