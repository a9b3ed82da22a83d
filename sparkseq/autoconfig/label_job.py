"""The job for a table of events with a table of labels."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from sparkseq.autoconfig import evidence
from sparkseq.autoconfig.event_job import set_events
from sparkseq.autoconfig.events import Events, likeliest_order_by
from sparkseq.autoconfig.guess import Hints, check_choices, named, profiles, type_warnings, why_not_ordered_by
from sparkseq.autoconfig.label_inputs import add_label_inputs, name_table, review_event_inputs
from sparkseq.autoconfig.label_keys import Join, SharedColumn, likeliest_join, shared_columns
from sparkseq.autoconfig.label_splits import hold_out, split_column
from sparkseq.autoconfig.label_times import given_as_of, likeliest_as_of
from sparkseq.autoconfig.profile import Profile
from sparkseq.autoconfig.task import set_task
from sparkseq.autoconfig.writing import Draft
from sparkseq.dataset.data_warnings import LARGE_SHARE
from sparkseq.errors import InputError

_EVENTS, _LABELS = "the table of events", "the label table"


@dataclass(frozen=True)
class Sample:
    """A table's first rows."""

    rows: pa.Table
    is_whole: bool


def guess_with_labels(event_sample: Sample, label_sample: Sample, hints: Hints, label_source: Any) -> Draft:
    """`label_source` is the label table as the config is to name it."""
    if not len(event_sample.rows):
        raise InputError(f"DATA: {_EVENTS} has no rows.")
    event_columns = profiles(event_sample.rows)
    label_columns = profiles(label_sample.rows, hints.target, _LABELS)
    target = next(own for own in label_columns if own.is_target)
    order_by = named(event_columns, hints.order_by, "--order-by", _EVENTS)
    check_choices(target, [], order_by, label_sample.is_whole)
    others = [own for own in label_columns if own is not target]
    given = named(others, [hints.as_of] if hints.as_of else [], "--as-of", f"{_LABELS}, besides the target,")
    split = split_column(others)
    draft = Draft()

    free_in_events = [own for own in event_columns if own not in order_by]
    free_in_labels = [own for own in others if own not in (split, *given)]
    join = _join(free_in_events, free_in_labels, hints, len(event_sample.rows), len(label_sample.rows))
    _check_join(draft, join, event_sample.is_whole, label_sample.is_whole)
    events = _events(event_columns, [own.in_events for own in join.columns], order_by)
    others = [own for own in others if own not in [key.in_labels for key in join.columns]]
    order = events.order_by[0]
    as_of = given_as_of(given[0], order) if given else likeliest_as_of(others, order, join)
    if not (join.columns or as_of.column):
        raise InputError("the label rows of a single series need an as_of.\nName its column with --as-of.")

    set_events(draft, events, event_columns)
    labels = {"source": label_source} | ({"as_of": as_of.column.name} if as_of.column else {})
    draft.set("data.labels", labels, as_of.remark)
    draft.data_warnings += evidence.order_warnings(events)
    if as_of.warning:
        draft.data_warnings.append(as_of.warning)
    hold_out(draft, split, as_of.column, target, join)
    if split and not label_sample.is_whole:
        draft.data_warnings.append(
            f'"{split.name}" may have more values past the rows that were read. Those rows would train.'
        )

    review_event_inputs(draft, events, event_columns, join, target, split)
    name_table(draft, [own for own in event_columns if own not in events.keys], label_columns, "events")
    event_inputs = draft.usable(event_columns)
    others = [own for own in others if own.name not in [taken.name for taken in event_inputs]]  # A name is one input.
    if own_inputs := list(add_label_inputs(draft, others, join, target, split, as_of.column)):
        draft.data_warnings.append(
            f"these columns of the label table are inputs: {', '.join(own_inputs)}. Remove any that is known only "
            "after the moment of predicting."
        )
    name_table(draft, others, event_columns, "labels")

    set_task(draft, [], target, _task(target, hints.task), "one answer for each row of the label table")
    draft.data_warnings += type_warnings(event_columns, event_inputs, hints.task)
    draft.data_warnings += type_warnings([*others, target], draft.usable(others), hints.task)
    return draft


def _join(events: list[Profile], labels: list[Profile], hints: Hints, event_rows: int, label_rows: int) -> Join:
    join = Join([], np.zeros(event_rows, np.int64), np.zeros(label_rows, np.int64))
    if hints.group_by:
        both = (
            named(events, hints.group_by, "--group-by", _EVENTS),
            named(labels, hints.group_by, "--group-by", _LABELS),
        )
        for in_events, in_labels in zip(*both, strict=True):
            if not (in_events.is_single and in_labels.is_single):
                raise InputError(f'--group-by: "{in_events.name}" holds several values in a row.\nName another.')
            join = join.on(SharedColumn(in_events, in_labels))
        return join
    join = likeliest_join(join, shared_columns(events, labels))
    if not (join.columns or hints.order_by):
        raise InputError(
            "the events and the labels share no column that could be a key.\n"
            "Give it one name in both, with {sql: ...} if need be, or name it with --group-by. "
            "If the events are a single series, name their order with --order-by."
        )
    return join


def _check_join(draft: Draft, join: Join, has_all_events: bool, has_all_labels: bool) -> None:
    names = " and ".join(f'"{own.in_labels.name}"' for own in join.columns)
    hint = "Check that both tables spell their keys alike, or name the key with --group-by."
    if not join.matched and has_all_events and has_all_labels:
        raise InputError(f"no label row has any event with its {names}.\n{hint}")
    if not join.matched or (has_all_events and 1 - join.matched > LARGE_SHARE):
        draft.data_warnings.append(f"{1 - join.matched:.0%} of the label rows find no event with their {names}. {hint}")


def _events(columns: list[Profile], keys: list[Profile], order_by: list[Profile]) -> Events:
    if found := order_by or likeliest_order_by(columns, keys):
        return Events(keys, found)
    lines = ["no column seems to order the events.", "Name one with --order-by.", *why_not_ordered_by(columns)]
    raise InputError("\n".join(lines))


def _task(target: Profile, wanted: str | None) -> str:
    if wanted == "next":
        raise InputError("--task: next learns from the events alone.\nLeave out --labels, or choose another task.")
    if wanted:
        return wanted
    if target.is_list and target.type == "category":
        return "multilabel"
    if target.is_list:
        return "regress" if target.has_one_length else "seq2seq"
    if target.type == "text" or target.rarely_repeats:
        return "seq2seq"
    return "classify" if target.holds_classes else "regress"
