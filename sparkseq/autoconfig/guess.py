"""The first guess, from which the rest follows: whether a row is an event or a sequence."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import pyarrow as pa
import pyarrow.compute as pc

from sparkseq.autoconfig import evidence
from sparkseq.autoconfig.event_job import for_events
from sparkseq.autoconfig.events import MOSTLY_EMPTY, Events, likeliest_keys, likeliest_order_by
from sparkseq.autoconfig.profile import Profile
from sparkseq.autoconfig.sequence_job import for_sequences, may_hold_sequences
from sparkseq.autoconfig.writing import Draft
from sparkseq.columns import arrays
from sparkseq.columns.time import ISO_HELP
from sparkseq.errors import InputError
from sparkseq.examples.names import Names, field_values, fields_of

_WORDS_OF_A_DOCUMENT = 8
_KEYS_TO_TRY = 6
_FORMAT_HINT = "For a text file, give DATA as {path: ..., options: {timestampFormat: ...}}, in Spark's patterns."


@dataclass(frozen=True)
class Hints:
    """What the user has said."""

    target: str
    task: str | None = None
    group_by: list[str] = field(default_factory=list)
    order_by: list[str] = field(default_factory=list)


def flattened(table: pa.Table) -> pa.Table:
    """With each struct's fields in its place, under the names that a config gives them."""
    columns: list[tuple[str, pa.Array | pa.ChunkedArray]] = []
    for own, values in zip(table.schema, table.columns, strict=True):
        fields = fields_of(own)
        leaves = [name for name in fields if not any(other.startswith(f"{name}.") for other in fields)]
        if leaves:
            columns += [(name, field_values(values.combine_chunks(), fields[name])) for name in leaves]
        else:
            columns.append((own.name, values))
    return pa.table([values for _, values in columns], names=[name for name, _ in columns])


def guess(sample: pa.Table, hints: Hints, is_whole_table: bool) -> Draft:
    def named(names: list[str], option: str) -> list[Profile]:
        return [
            columns[sample.column_names.index(Names(sample.column_names).locate(name, "the table", option))]
            for name in names
        ]

    names = zip(sample.column_names, sample.columns, strict=True)
    columns = [Profile(name, _known(arrays.widened(values).combine_chunks())) for name, values in names]
    (found,) = named([hints.target], "--target")
    target = replace(found, is_target=True)
    columns[columns.index(found)] = target
    keys = named(hints.group_by, "--group-by")
    order_by = named(hints.order_by, "--order-by")
    _check(target, keys + order_by, is_whole_table)
    for column in order_by:
        if column.holds_unread_times:
            raise InputError(f"--order-by: {_unread_times_message(column)}\n{ISO_HELP}")
    others = [column for column in columns if column is not target]
    draft = Draft()

    events = _as_events(others, target, keys, order_by, is_whole_table)
    has_arrays = any(own.is_list and own.type and len(set(own.lengths)) > 1 for own in columns)
    has_documents = any(own.type == "text" and own.lengths.mean() >= _WORDS_OF_A_DOCUMENT for own in others)
    if events and (keys or order_by or not (has_arrays or (has_documents and not events.is_constant(target)))):
        for_events(draft, events, others, target, hints.task, is_whole_table)
        draft.data_warnings += evidence.data_warnings(events, target, is_key_guessed=not keys)
    else:
        try:
            for_sequences(draft, others, target, hints.task)
        except InputError as error:
            raise InputError("\n".join([str(error), *_why_not_ordered_by(others)])) from None
    draft.data_warnings += [f"{_unread_times_message(own)} {_FORMAT_HINT}" for own in others if own.holds_unread_times]
    for column in columns:
        if not column.looks_like_labels:
            continue
        if column in draft.usable(columns) or (column is target and hints.task != "regress"):
            hint = "use --task regress, or make it a number" if column is target else "make it a number"
            draft.data_warnings.append(
                f'"{column.name}" is taken for labels, since its numbers repeat and are unlike their neighbours. '
                f"If they are amounts, {hint}."
            )
    return draft


def _known(values: pa.Array) -> pa.Array:
    """Empty text shows as little as a null."""
    return pc.if_else(pc.equal(values, ""), None, values) if arrays.is_text(values.type) else values


def _unread_times_message(column: Profile) -> str:
    return f'"{column.name}" looks like times, such as "{column.tokens[0]}", but cannot be read as such.'


def _why_not_ordered_by(columns: list[Profile]) -> Iterator[str]:
    """Why a column that the user may expect to order the events does not."""
    for column in columns:
        if column.holds_unread_times:
            yield f"{_unread_times_message(column)} {_FORMAT_HINT}"
        elif column.is_single and column.empty_share >= MOSTLY_EMPTY and (column.type == "time" or column.time_word):
            yield f'"{column.name}" is no order, since it is empty in {column.empty_share:.0%} of the rows.'


def _check(target: Profile, chosen: list[Profile], is_whole_table: bool) -> None:
    if not len(target.tokens) or (target.distinct == 1 and is_whole_table):
        held = "only one value" if len(target.tokens) else "no value"
        raise InputError(f'--target: "{target.name}" has {held} in {len(target.values):,} rows.\nChoose another.')
    if target.type in (None, "time"):
        raise InputError(f'--target: "{target.name}" holds no labels, numbers or text.\nChoose a column that does.')
    if value := target.stray_text():
        raise InputError(
            f'--target: "{target.name}" holds numbers, but also "{value[:60]}".\nMend that or, if it marks a missing '
            "one, give DATA as {path: ..., options: {nullValue: ...}}."
        )
    for column in chosen:
        if column is target or not column.is_single:
            raise InputError(
                f'"{column.name}" cannot group or order events: it is the target, or holds several values.'
            )


def _as_events(
    others: list[Profile], target: Profile, keys: list[Profile], order_by: list[Profile], is_whole: bool
) -> Events | None:
    if keys:
        if found := order_by or likeliest_order_by(others, keys):
            return Events(keys, found)
        raise InputError("no column seems to order the events.\nName one with --order-by.")
    without_keys = order_by or likeliest_order_by(others, [])
    whole = Events([], without_keys) if without_keys else None
    candidates = likeliest_keys([column for column in others if column not in order_by], is_whole)[:_KEYS_TO_TRY]
    for key in candidates:
        found = order_by or likeliest_order_by(others, [key])
        if found and evidence.is_plausible_key(Events([key], found), whole, target):
            return evidence.with_more_keys(Events([key], found), candidates)
    if order_by or (whole and evidence.is_one_series(whole) and not may_hold_sequences([*others, target])):
        return whole
    return None
