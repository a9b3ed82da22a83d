"""The job for a table whose rows are events."""

import numpy as np
import pandas as pd

from sparkseq.autoconfig.events import Events
from sparkseq.autoconfig.inputs import why_leaking, why_unusable
from sparkseq.autoconfig.profile import Profile
from sparkseq.autoconfig.task import FEW_SEQUENCES, hold_out_a_share, set_task
from sparkseq.autoconfig.writing import Draft

_LONG_SEQUENCE = 1_000
_TRUNCATE = 200


def set_events(draft: Draft, events: Events, others: list[Profile]) -> None:
    """The key, the order, and the other columns as inputs."""
    length = len(events.groups) / events.count
    first, *rest = events.order_by
    if events.keys:
        sequences = f"each row is an event: {events.summary('sequences')}"
        draft.set("data.group_by", [key.name for key in events.keys], sequences)
    each = f"about {length:,.0f} events in each" if events.keys else f"one series, of {length:,.0f} events"
    draft.set("data.order_by", [own.name for own in events.order_by], each)
    for column in others:
        if column not in events.keys:
            draft.consider(column, why_unusable(column, events))
    if rest and rest[0].is_clock and first.holds_days and first in draft.usable(others):
        dated = first.as_input if isinstance(first.as_input, dict) else {"type": "time"}
        draft.set_input(first.name, dated | {"clock": rest[0].name}, first.summary())
        draft.consider(rest[0], f"it is read with {first.name}")


def for_events(
    draft: Draft, events: Events, others: list[Profile], target: Profile, wanted: str | None, is_whole: bool
) -> None:
    set_events(draft, events, others)
    measures = [own for own in draft.usable(others) if own not in events.order_by and not why_leaking(own, target)]

    kind = "classify" if target.holds_classes else "regress"
    is_constant = events.is_constant(target)
    if wanted:
        task = wanted
    elif is_constant and target.type == "text":
        task = "seq2seq"
    elif is_constant or (measures and not _is_a_series(events, target)):
        task = kind
    else:
        task = "next"

    if task == "next":
        why = "its value at the next event"
        if kind == "regress":
            why += "; to forecast whole periods, --horizon"
        if measures:
            why += f"; to tell it at each event from the other columns, --task {kind}"
        set_task(draft, others, target, task, why)
    elif is_constant or task == "seq2seq":
        set_task(draft, others, target, task, "one answer for each sequence, since it does not change within one")
    else:
        why = "an answer at each event, from it and the earlier ones; to predict the next value, --task next"
        set_task(draft, others, target, task, why, per="token")

    per_token = task == "next" or not (is_constant or task == "seq2seq")
    order = events.order_by[0]
    if not events.keys:
        draft.set("data.validation", 0.2, "the last fifth of the series")
    elif events.count < FEW_SEQUENCES and per_token and is_whole and order.distinct >= 10 and order.numbers is not None:
        _hold_out_the_end(draft, order)
    else:
        hold_out_a_share(draft, events.count)
    if per_token and len(target.values) / events.count > _LONG_SEQUENCE:
        draft.set("train.truncate", _TRUNCATE, "the sequences are long, so each update reads this many events")


def _is_a_series(events: Events, target: Profile) -> bool:
    """Whether a target that varies is better predicted from its own past than told from the other columns."""
    if not target.is_single or target.type == "text":
        return True
    steps = events.steps(target)
    change = steps.now - steps.before
    if target.numbers is not None and target.type == "number" and ((change <= 0).all() or (change >= 0).all()):
        return False  # It counts down to something, or up.
    if target.holds_classes:
        return target.distinct > 2 and (change == 0).mean() < 0.8
    return steps.now.corr(steps.before) > 0.5


def _hold_out_the_end(draft: Draft, column: Profile) -> None:
    """`column` is the first that orders the events."""
    assert column.numbers is not None
    cutoff = np.nanquantile(column.numbers, 0.8, method="higher")
    after: str | float
    if column.type == "time":
        after = str(pd.Timestamp(int(cutoff), unit="us"))
    elif column.is_whole:
        after = int(cutoff)
    else:
        after = float(cutoff)
    draft.set("data.validation", {"after": after}, "the sequences are few, so their last fifth is held out")
