"""Running totals of a history. Those of two stretches of events merge into those of both.

They are one NumPy record for each history, so that they are taken, joined and stored whole.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from sparkseq.columns import arrays
from sparkseq.columns.arrays import Floats, Ints
from sparkseq.dataset.history.layout import EVENTS, FIRST_INPUT, HALF_LIVES, HistoryLayout

Totals = np.ndarray

_SKETCH = 512
"""A category's ids are marked as seen modulo this. In a larger vocabulary, the marks undercount the distinct values."""

_FROM_THE_FIRST = ("first", "first_time", "first_at")
_FROM_THE_LAST = ("last", "last_time", "last_at")


class Observed(NamedTuple):
    """Values in the order of their events. An event may have none, or in a bag several."""

    events: Ints
    values: np.ndarray


def blank(layout: HistoryLayout, histories: int) -> Totals:
    """A field that ends in `_at` is an event's position in its history. What is `recent` has faded to `last_time`."""
    signals = FIRST_INPUT + sum(map(len, layout.signals.values()))
    slots = sum(map(len, layout.values.values()))
    of_signals = ("count", "sum", "squares", "low", "low_at", "high", "high_at", *_FROM_THE_FIRST, *_FROM_THE_LAST)
    fields = [
        *((name, "<f8", (signals,)) for name in of_signals),
        *((name, "<f8", (signals, len(HALF_LIVES))) for name in ("recent_count", "recent_sum")),
        *((name, "<f8", (slots,)) for name in ("value_count", "value_recent", "value_at")),
        ("seen", "?", (len(layout.values), _SKETCH)),
    ]
    return np.zeros(histories, fields)


def fading(ages: Floats, layout: HistoryLayout) -> Floats:
    """An event's weight in each recent window, on a new last axis."""
    return np.exp2(-ages.clip(min=0)[..., None] / layout.half_lives)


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
    totals, stretches = blank(layout, len(sizes)), arrays.owners_of(sizes)
    for signal, (events, values) in signals.items():
        if len(events):
            _add_signal(totals, signal, stretches[events], values, times[events], positions[events], layout)
    recency = fading(totals["last_time"][stretches, EVENTS] - times, layout)[:, 0]
    for events, own in slots.values():
        cells = stretches[events], own
        np.add.at(totals["value_count"], cells, 1.0)
        np.add.at(totals["value_recent"], cells, recency[events])
        np.maximum.at(totals["value_at"], cells, positions[events].astype(np.float64))
    for index, (events, own) in enumerate(ids.values()):
        totals["seen"][stretches[events], index, own % _SKETCH] = True
    return totals


def _add_signal(
    totals: Totals, signal: int, stretches: Ints, values: Floats, times: Floats, positions: Ints, layout: HistoryLayout
) -> None:
    firsts = np.flatnonzero(np.diff(stretches, prepend=-1))
    counts = np.diff(firsts, append=len(values))
    lasts, sums = firsts + counts - 1, np.add.reduceat(values, firsts)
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
    for name, own in found.items():
        totals[name][stretches[firsts], signal] = own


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
    shift = later["sum"] / later["count"].clip(min=1) - earlier["sum"] / earlier["count"].clip(min=1)
    between = shift**2 * earlier["count"] * later["count"] / both["count"].clip(min=1)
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
    places = np.arange(len(runs)) - np.searchsorted(runs, runs)
    if before is not None:
        stretches[places == 0] = merged(before, stretches[places == 0], layout)
    for place in range(1, places.max(initial=0) + 1):
        own = np.flatnonzero(places == place)
        stretches[own] = merged(stretches[own - 1], stretches[own], layout)
    return stretches
