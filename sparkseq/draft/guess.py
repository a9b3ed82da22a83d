"""The first guess, from which the rest follows: whether a row is an event or a sequence."""

from dataclasses import dataclass, field

import pyarrow as pa

from sparkseq.columns import arrays
from sparkseq.dataset.recipe import locate
from sparkseq.draft.event_job import for_events
from sparkseq.draft.events import Events, likeliest_keys, likeliest_order
from sparkseq.draft.profile import Profile
from sparkseq.draft.sequence_job import for_sequences
from sparkseq.draft.writing import Draft
from sparkseq.errors import InputError

_WORDS_OF_A_DOCUMENT = 8


@dataclass(frozen=True)
class Wishes:
    """What the user has said."""

    target: str
    task: str | None = None
    group_by: list[str] = field(default_factory=list)
    order_by: list[str] = field(default_factory=list)


def guess(sample: pa.Table, wishes: Wishes, is_whole_table: bool) -> Draft:
    def named(names: list[str], option: str) -> list[Profile]:
        return [
            columns[sample.column_names.index(locate(name, sample.column_names, "the table", option))] for name in names
        ]

    names = zip(sample.column_names, sample.columns, strict=True)
    columns = [Profile(name, arrays.widened(values).combine_chunks()) for name, values in names]
    (target,) = named([wishes.target], "--target")
    keys, order = named(wishes.group_by, "--group-by"), named(wishes.order_by, "--order-by")
    _check(target, keys + order, is_whole_table)
    others, draft = [column for column in columns if column is not target], Draft()

    events = _as_events(others, keys, order, is_whole_table)
    has_arrays = any(own.is_list and own.type and len(set(own.lengths)) > 1 for own in columns)
    has_documents = any(own.type == "text" and own.lengths.mean() >= _WORDS_OF_A_DOCUMENT for own in others)
    if events and (keys or order or not (has_arrays or (has_documents and not events.is_constant(target)))):
        for_events(draft, events, others, target, wishes.task, is_whole_table)
    else:
        for_sequences(draft, others, target, wishes.task)
    return draft


def _check(target: Profile, chosen: list[Profile], is_whole_table: bool) -> None:
    if not len(target.tokens) or (target.distinct == 1 and is_whole_table):
        held = "only one value" if len(target.tokens) else "no value"
        raise InputError(f'--target: "{target.name}" has {held} in {len(target.values):,} rows.\nChoose another.')
    if target.type in (None, "time"):
        raise InputError(f'--target: "{target.name}" holds no labels, numbers or text.\nChoose a column that does.')
    if spoiler := target.spoiler():
        raise InputError(
            f'--target: "{target.name}" holds numbers, but also "{spoiler[:60]}".\nMend that or, if it marks a missing '
            "one, give DATA as {path: ..., options: {nullValue: ...}}."
        )
    for column in chosen:
        if column is target or not column.is_single:
            raise InputError(
                f'"{column.name}" cannot group or order events: it is the target, or holds several values.'
            )


def _as_events(others: list[Profile], keys: list[Profile], order: list[Profile], is_whole: bool) -> Events | None:
    free = [column for column in others if column not in order]
    for tried in [keys] if keys else [[key] for key in likeliest_keys(free, is_whole)[:3]]:
        if found := order or likeliest_order(others, tried):
            return Events(tried, found)
    if keys or order:
        lacking = "order" if keys else "group"
        raise InputError(f"no column seems to {lacking} the events.\nName one with --{lacking}-by.")
    return None
