"""The job for a table whose rows are events."""

import numpy as np
import pandas as pd

from sparkseq.autoconfig.events import Events
from sparkseq.autoconfig.inputs import why_leaking, why_unusable
from sparkseq.autoconfig.profile import Profile
from sparkseq.autoconfig.task import FEW_SEQUENCES, hold_out_a_share, set_task
from sparkseq.autoconfig.writing import Draft

_LONG_SEQUENCE, _WINDOW = 1_000, 200


def for_events(
    draft: Draft, events: Events, others: list[Profile], target: Profile, wanted: str | None, is_whole: bool
) -> None:
    length = len(target.values) / events.count
    first, *rest = events.order
    if events.keys:
        sequences = f"each row is an event: {events.count:,} sequences"
        draft.set("data.group_by", [key.name for key in events.keys], sequences)
    each = f"about {length:,.0f} events in each" if events.keys else f"one series, of {length:,.0f} events"
    draft.set("data.order_by", [own.name for own in events.order], each)
    for column in others:
        if column not in events.keys:
            draft.consider(column, why_unusable(column, events))
    if rest and rest[0].is_clock and first.holds_days and first in draft.usable(others):
        dated = first.as_input if isinstance(first.as_input, dict) else {"type": "time"}
        draft.set_input(first.name, dated | {"clock": rest[0].name}, first.in_brief())
        draft.consider(rest[0], f"it is read with {first.name}")
    measures = [own for own in draft.usable(others) if own not in events.order and not why_leaking(own, target)]

    kind = "classify" if target.holds_classes else "regress"
    is_constant = events.is_constant(target)
    guessed = kind if is_constant or (measures and not _is_a_series(events, target)) else "next"
    task = wanted or ("seq2seq" if target.type == "text" and is_constant else guessed)
    if task == "next":
        instead = f"; to tell it at each event from the other columns, --task {kind}" * bool(measures)
        set_task(draft, others, target, task, f"its value at the next event{instead}")
    elif is_constant or task == "seq2seq":
        set_task(draft, others, target, task, "one answer for each sequence, since it does not change within one")
    else:
        why = "an answer at each event, from it and the earlier ones; to foresee the next value, --task next"
        set_task(draft, others, target, task, why, per="token")

    per_token = task == "next" or not (is_constant or task == "seq2seq")
    if not events.keys:
        draft.set("data.validation", 0.2, "the last fifth of the series")
    elif events.count < FEW_SEQUENCES and per_token and is_whole and events.order[0].distinct >= 10:
        _hold_out_the_end(draft, events.order[0])
    else:
        hold_out_a_share(draft, events.count)
    if per_token and length > _LONG_SEQUENCE:
        draft.set("train.truncate", _WINDOW, "the sequences are long, so each update reads this many events")


def _is_a_series(events: Events, target: Profile) -> bool:
    """Whether a target that varies is better foreseen from its own past than told from the other columns."""
    if not target.is_single or target.type == "text":
        return True
    steps = events.steps(target)
    change = steps.now - steps.before
    if target.numbers is not None and target.type == "number" and ((change <= 0).all() or (change >= 0).all()):
        return False  # It counts down to something, or up.
    if target.holds_classes:
        return target.distinct > 2 and (change == 0).mean() < 0.8
    return steps.now.corr(steps.before) > 0.5


def _hold_out_the_end(draft: Draft, order: Profile) -> None:
    if order.numbers is None:
        return hold_out_a_share(draft, 0)
    cut = np.nanquantile(order.numbers, 0.8, method="higher")
    after = (
        str(pd.Timestamp(int(cut), unit="us")) if order.type == "time" else int(cut) if order.is_whole else float(cut)
    )
    return draft.set("data.validation", {"after": after}, "the sequences are few, so their last fifth is held out")
