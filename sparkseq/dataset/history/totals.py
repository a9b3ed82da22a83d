"""Running totals of a history. Those of two stretches of events merge into those of both.

They are one NumPy record for each history, so that they are taken, joined and stored whole.
"""

from collections.abc import Mapping
from functools import cache
from typing import NamedTuple

import numpy as np

from sparkseq.columns import arrays
from sparkseq.columns.arrays import Floats, Ints
from sparkseq.dataset.history.layout import EVENTS, FIRST_INPUT, HALF_LIVES, HistoryLayout

Totals = np.ndarray

SKETCH = 512
"""A category's ids are marked as seen modulo this. In a larger vocabulary, the marks undercount the distinct values."""

_FEW_VALUES = 1 << 14

_FROM_THE_FIRST = ("first", "first_time", "first_at")
_FROM_THE_LAST = ("last", "last_time", "last_at")


class Observed(NamedTuple):
    """Values in the order of their events. An event may have none, or in a bag several."""

    events: Ints
    values: np.ndarray


def blank(layout: HistoryLayout, histories: int) -> Totals:
    signals = FIRST_INPUT + sum(map(len, layout.signals.values()))
    return np.zeros(histories, _record(signals, sum(map(len, layout.values.values())), len(layout.values)))


@cache
def _record(signals: int, slots: int, categories: int) -> np.dtype:
    """A field that ends in `_at` is an event's position in its history. What is `recent` has faded to `last_time`."""
    of_signals = ("count", "sum", "squares", "low", "low_at", "high", "high_at", *_FROM_THE_FIRST, *_FROM_THE_LAST)
    fields = [
        *((name, "<f8", (signals,)) for name in of_signals),
        *((name, "<f8", (signals, len(HALF_LIVES))) for name in ("recent_count", "recent_sum")),
        *((name, "<f8", (slots,)) for name in ("value_count", "value_recent", "value_at")),
        ("seen", "?", (categories, SKETCH)),
    ]
    return np.dtype(fields)


def fading(ages: Floats, layout: HistoryLayout) -> Floats:
    """An event's weight in each recent window, on a new last axis."""
    return np.exp2(np.maximum(ages, 0)[..., None] / -layout.half_lives)


def of_stretches(
    layout: HistoryLayout,
    sizes: Ints,
    times: Floats,
    positions: Ints,
    signals: Mapping[int, Observed],
    slots: Mapping[str, Observed],
    ids: Mapping[str, Observed],
) -> Totals:
    """Of consecutive stretches of events of these sizes. `times` and `positions` are each event's."""
    totals = blank(layout, len(sizes))
    stretches = arrays.owners_of(sizes)
    for together in _in_groups(signals):
        events, values = map(np.concatenate, zip(*together.values(), strict=True))
        if len(events):
            kinds = np.repeat(list(together), [len(own.events) for own in together.values()])
            _add_signals(totals, kinds, stretches[events], values, times[events], positions[events], layout)
    recency = fading(totals["last_time"][stretches, EVENTS] - times, layout)[:, 0]
    for events, own in slots.values():
        cells = stretches[events], own
        np.add.at(totals["value_count"], cells, 1.0)
        np.add.at(totals["value_recent"], cells, recency[events])
        np.maximum.at(totals["value_at"], cells, positions[events].astype(np.float64))
    for index, (events, own) in enumerate(ids.values()):
        totals["seen"][stretches[events], index, own % SKETCH] = True
    return totals


def _in_groups(signals: Mapping[int, Observed]) -> list[Mapping[int, Observed]]:
    """Few values are quickest all at once. Many would only take more memory so."""
    if sum(len(own.events) for own in signals.values()) <= _FEW_VALUES:
        return [signals]
    return [{signal: own} for signal, own in signals.items()]


def _add_signals(
    totals: Totals,
    signals: Ints,
    stretches: Ints,
    values: Floats,
    times: Floats,
    positions: Ints,
    layout: HistoryLayout,
) -> None:
    """Each value is of one of `signals`, and in one of `stretches`. Those that share both are adjacent."""
    cells = signals * len(totals) + stretches
    firsts, lasts = arrays.changes(cells).nonzero()[0], arrays.lasts_of(cells)
    counts = lasts - firsts + 1
    sums = np.add.reduceat(values, firsts)
    weights = fading(times[lasts].repeat(counts) - times, layout)
    found = {
        "count": counts,
        "sum": sums,
        "squares": np.add.reduceat((values - (sums / counts).repeat(counts)) ** 2, firsts),
        "recent_count": np.add.reduceat(weights, firsts),
        "recent_sum": np.add.reduceat(weights * values[:, None], firsts),
    }
    for name, extreme in (("low", np.minimum), ("high", np.maximum)):
        found[name] = extreme.reduceat(values, firsts)
        found[f"{name}_at"] = np.maximum.reduceat(positions * (values == found[name].repeat(counts)), firsts)
    for names, ends in ((_FROM_THE_FIRST, firsts), (_FROM_THE_LAST, lasts)):
        found |= dict(zip(names, (values[ends], times[ends], positions[ends]), strict=True))
    filled = stretches[firsts], signals[firsts]
    for name, own in found.items():
        totals[name][filled] = own


def merged(earlier: Totals, later: Totals, layout: HistoryLayout) -> Totals:
    both = np.empty_like(earlier)
    has_earlier, has_later = earlier["count"] > 0, later["count"] > 0
    takes_later = {
        _FROM_THE_FIRST: ~has_earlier,
        _FROM_THE_LAST: has_later,
        ("low", "low_at"): has_later & (~has_earlier | (later["low"] <= earlier["low"])),
        ("high", "high_at"): has_later & (~has_earlier | (later["high"] >= earlier["high"])),
    }
    for names, is_later in takes_later.items():
        for name in names:
            both[name] = np.where(is_later, later[name], earlier[name])
    for name in ("count", "sum", "value_count"):
        both[name] = earlier[name] + later[name]
    shift = later["sum"] / np.maximum(later["count"], 1) - earlier["sum"] / np.maximum(earlier["count"], 1)
    between = shift**2 * earlier["count"] * later["count"] / np.maximum(both["count"], 1)
    both["squares"] = earlier["squares"] + later["squares"] + between

    faded = fading(both["last_time"] - earlier["last_time"], layout)
    for name in ("recent_count", "recent_sum"):
        both[name] = earlier[name] * faded + later[name]
    both["value_recent"] = earlier["value_recent"] * faded[:, EVENTS, :1] + later["value_recent"]
    both["value_at"] = np.maximum(earlier["value_at"], later["value_at"])
    both["seen"] = earlier["seen"] | later["seen"]
    return both


def accumulated(stretches: Totals, runs: Ints, before: Totals | None, layout: HistoryLayout) -> Totals:
    """In place: each stretch takes in the earlier ones of its run, and the first what came `before` the run."""
    indices = arrays.indices_in_runs(runs)
    whole = stretches.view((np.void, stretches.itemsize))  # NumPy would copy records field by field.
    for index in range(indices.max(initial=0) + 1):
        own = np.flatnonzero(indices == index)
        earlier = whole[own - 1].view(stretches.dtype) if index else before
        if earlier is None:
            continue
        whole[own] = merged(earlier, whole[own].view(stretches.dtype), layout).view(whole.dtype)
    return stretches
