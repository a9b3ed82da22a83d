"""A history's running totals, as `dataset/history/totals.py` keeps them.

The state is one stretch of events, and each new event is another. So one reduction merges them all, and it always has
a row to reduce.
"""

from dataclasses import dataclass

import numpy as np

from sparkseq.columns.vocabulary import FIRST_ID, MISSING, Vocabulary
from sparkseq.dataset.history.layout import EVENTS, FIRST_INPUT, HistoryLayout
from sparkseq.dataset.history.totals import SKETCH
from sparkseq.dataset.preprocessor import Preprocessor
from sparkseq.export.columns import Columns, Ids
from sparkseq.export.functions import concat, counts_by, distinct, repeated, sums_by
from sparkseq.export.graph import Value
from sparkseq.export.state import State
from sparkseq.export.timeline import Timeline

_BEYOND = 1e300
"""More than any value of a signal."""


@dataclass(frozen=True)
class CategoryTotals:
    distinct: Value
    counts: Value
    """(values,): of those that are counted."""
    recent_counts: Value


@dataclass(frozen=True)
class Totals:
    signals: dict[str, Value]
    """Each field is (1, signals). One that is `recent` has a further axis, for the windows."""
    categories: dict[str, CategoryTotals]


def fading(ages: Value, layout: HistoryLayout) -> Value:
    """From (rows, signals), an event's weight in each recent window."""
    return (ages.clip(0)[:, :, None] * (-np.log(2) / layout.half_lives)).op("Exp")


def read_totals(preprocessor: Preprocessor, columns: Columns, timeline: Timeline, state: State) -> Totals:
    layout = preprocessor.history
    assert layout
    signals, weights = _of_signals(_signals(preprocessor, columns, timeline), timeline.times, layout, state)
    recency = weights[:, EVENTS : EVENTS + 1, :1].reshape(-1)
    categories = {}
    for name, counted in layout.values.items():
        vocabulary = preprocessor.codecs[name]
        assert isinstance(vocabulary, Vocabulary)
        categories[name] = _of_a_category(columns.categories[name], vocabulary, counted, recency, state)
    return Totals(signals, categories)


def _signals(preprocessor: Preprocessor, columns: Columns, timeline: Timeline) -> Value:
    """(events, signals), with NaN where an event has none."""
    assert preprocessor.history
    zeros, begins = timeline.times * 0, timeline.begins_a_moment
    signals = [zeros, zeros.where(begins, np.nan), timeline.gaps.where(begins, np.nan)]
    for name in preprocessor.history.signals:
        values = columns.numbers[name]
        signals.append(values if preprocessor.spec.is_aligned(name) else repeated(values, columns.length))
    return concat(signals, axis=1)


def _of_signals(values: Value, times: Value, layout: HistoryLayout, state: State) -> tuple[dict[str, Value], Value]:
    """The totals, and each stretch's weight in their recent windows."""
    blank = np.zeros((1, FIRST_INPUT + sum(map(len, layout.signals.values()))))
    windows = np.zeros(len(layout.half_lives))
    is_known = values.is_known
    counts, known, times = is_known.to(np.float64), values.where(is_known, 0), times + blank
    of_events = {
        "count": (counts, blank),
        "sum": (known, blank),
        "low": (values.where(is_known, _BEYOND), blank + _BEYOND),
        "high": (values.where(is_known, -_BEYOND), blank - _BEYOND),
        "first": (known, blank),
        "first_time": (times, blank),
        "last": (known, blank),
        "last_time": (times, blank),
        "recent_count": (counts[:, :, None] + windows, blank[..., None] + windows),
        "recent_sum": (known[:, :, None] + windows, blank[..., None] + windows),
    }
    past = {field: state.recall(first) for field, (_, first) in of_events.items()} | {"squares": state.recall(blank)}
    stretches = {field: concat([past[field], own]) for field, (own, _) in of_events.items()}

    totals = {field: stretches[field].sum() for field in ("count", "sum")}
    totals |= {"low": stretches["low"].min(), "high": stretches["high"].max()}
    has_any = (stretches["count"] > 0).to(np.float32)
    for end, rows in (("first", has_any.argmax()), ("last", has_any.argmax(last=True))):
        totals |= {field: stretches[field].take_along(rows) for field in (end, f"{end}_time")}
    shifts = stretches["sum"] / stretches["count"].clip(1) - totals["sum"] / totals["count"].clip(1)
    totals["squares"] = past["squares"] + (stretches["count"] * shifts * shifts).sum()
    weights = fading(totals["last_time"] - stretches["last_time"], layout)
    totals |= {field: (stretches[field] * weights).sum() for field in ("recent_count", "recent_sum")}
    return {field: state.keep(past[field], own) for field, own in totals.items()}, weights


def _of_a_category(
    column: Ids, vocabulary: Vocabulary, counted: list[str], recency: Value, state: State
) -> CategoryTotals:
    """`recency` is the state's weight, and then each event's."""
    size = len(counted) + 1  # The last slot takes all the other values.
    slot_of = np.full(FIRST_ID + len(vocabulary.values), len(counted))
    slot_of[vocabulary.ids_of(counted)] = np.arange(len(counted))
    slots = column.ids.like(slot_of).take(column.ids)

    counts, recent, seen = state.recall(np.zeros(size)), state.recall(np.zeros(size)), state.recall([-1], np.int64)
    counts = state.keep(counts, counts + counts_by(slots, size).to(np.float64))
    recent = state.keep(recent, recent * recency[:1] + sums_by(slots, recency[1:].take(column.tokens), size))
    marks = column.ids.op("Mod", SKETCH).where(~column.ids.equals(MISSING), -1)
    seen = state.keep(seen, distinct(concat([seen, marks])))
    return CategoryTotals((seen.rows - 1).to(np.float64), counts[:-1], recent[:-1])
