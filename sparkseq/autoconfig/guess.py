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
    as_of: str | None = None
    horizon: int | None = None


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


def profiles(sample: pa.Table, target: str | None = None, table: str = "the table") -> list[Profile]:
    names = zip(sample.column_names, sample.columns, strict=True)
    columns = [Profile(name, _known(arrays.widened(values).combine_chunks())) for name, values in names]
    targets = named(columns, [] if target is None else [target], "--target", table)
    return [replace(own, is_target=True) if own in targets else own for own in columns]


def named(columns: list[Profile], names: list[str], option: str, table: str = "the table") -> list[Profile]:
    known = [column.name for column in columns]
    return [columns[known.index(Names(known).locate(name, table, option))] for name in names]


def guess(sample: pa.Table, hints: Hints, is_whole_table: bool) -> Draft:
    columns = profiles(sample, hints.target)
    target = next(own for own in columns if own.is_target)
    keys = named(columns, hints.group_by, "--group-by")
    order_by = named(columns, hints.order_by, "--order-by")
    check_choices(target, keys, order_by, is_whole_table)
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
            raise InputError("\n".join([str(error), *why_not_ordered_by(others)])) from None
    draft.data_warnings += type_warnings(columns, draft.usable(columns), hints.task)
    return draft


def type_warnings(columns: list[Profile], inputs: list[Profile], task: str | None) -> Iterator[str]:
    for column in columns:
        if column.holds_unread_times and not column.is_target:
            yield f"{_unread_times_message(column)} {_FORMAT_HINT}"
    for column in columns:
        if column.looks_like_labels and (column in inputs or (column.is_target and task != "regress")):
            hint = "use --task regress, or make it a number" if column.is_target else "make it a number"
            yield (
                f'"{column.name}" is taken for labels, since its numbers repeat and are unlike their neighbours. '
                f"If they are amounts, {hint}."
            )


def _known(values: pa.Array) -> pa.Array:
    """Empty text shows as little as a null."""
    return pc.if_else(pc.equal(values, ""), None, values) if arrays.is_text(values.type) else values


def _unread_times_message(column: Profile) -> str:
    return f'"{column.name}" looks like times, such as "{column.tokens[0]}", but cannot be read as such.'


def why_not_ordered_by(columns: list[Profile]) -> Iterator[str]:
    """Why a column that the user may expect to order the events does not."""
    for column in columns:
        if column.holds_unread_times:
            yield f"{_unread_times_message(column)} {_FORMAT_HINT}"
        elif column.is_single and column.empty_share >= MOSTLY_EMPTY and (column.type == "time" or column.time_word):
            yield f'"{column.name}" is no order, since it is empty in {column.empty_share:.0%} of the rows.'


def check_choices(target: Profile, keys: list[Profile], order_by: list[Profile], is_whole_table: bool) -> None:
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
    for column in keys + order_by:
        if column is target or not column.is_single:
            raise InputError(
                f'"{column.name}" cannot group or order events: it is the target, or holds several values.'
            )
    for column in order_by:
        if column.holds_unread_times:
            raise InputError(f"--order-by: {_unread_times_message(column)}\n{ISO_HELP}")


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
