"""A history's summaries, in the order of `dataset/history/summaries.py`, which never changes."""

import numpy as np

from sparkseq.columns.time import Time
from sparkseq.dataset.history.layout import EVENTS, GAPS, MOMENTS, HistoryLayout
from sparkseq.dataset.history.summaries import DAY
from sparkseq.dataset.preprocessor import Preprocessor
from sparkseq.export.columns import Columns
from sparkseq.export.functions import concat
from sparkseq.export.graph import Value
from sparkseq.export.totals import Totals, fading

_OF_A_NUMBER = (
    *("sum", "mean", "deviation", "min", "max", "first", "last"),
    *("recent_sum", "recent_mean", "latest_mean", "trend"),
)
_OF_A_SPARSE_NUMBER = (*_OF_A_NUMBER, "count", "recent_count", "age")


def summaries_of(preprocessor: Preprocessor, columns: Columns, totals: Totals, now: Value) -> Value:
    """(1, summaries), with NaN where the history has none."""
    spec, layout = preprocessor.spec, preprocessor.history
    assert layout
    unit = DAY if layout.kind == "times" else 1
    statistics = _Statistics(totals.signals, now, layout, unit)
    found = _of_the_timing(statistics, layout.span, unit)
    for name in layout.numbers:
        kinds = _OF_A_SPARSE_NUMBER if name in layout.sparse else _OF_A_NUMBER
        found.append(statistics.of(*((kind, signal) for signal in layout.signals[name] for kind in kinds)))
    events, faded = statistics.of(("known_count", EVENTS)), statistics.of(("recent_fading", EVENTS))
    for own in totals.categories.values():
        by_value = [own.counts, own.counts / events, own.recent_counts * faded]
        found += [own.distinct, concat([part[:, None] for part in by_value], axis=1).reshape(-1)]
    if layout.kind == "times":
        dates = [statistics.of(("last", layout.signals[name][0])) for name in layout.times if name != spec.order_by[0]]
        dates += [columns.numbers[name] for name in spec.label_inputs if isinstance(spec.inputs[name], Time)]
        found += [((now - date) / unit).reshape(-1) for date in dates]
    return concat(found)[None]


class _Statistics:
    """Each kind is computed for all the signals at once."""

    def __init__(self, totals: dict[str, Value], now: Value, layout: HistoryLayout, unit: float) -> None:
        count, low, high = totals["count"], totals["low"], totals["high"]

        def windows(values: Value) -> list[Value]:
            return [values.take(window, axis=2) for window in range(len(layout.half_lives))]

        faded = fading(now - totals["last_time"], layout)
        mean = (totals["sum"] / count.clip(1)).clip(low, high)
        recent, latest = (own.clip(low, high) for own in windows(totals["recent_sum"] / totals["recent_count"].clip(1)))
        silence = (now - totals["last_time"]).clip(0)
        recent_count, latest_count = windows(totals["recent_count"] * faded)
        always = {
            "count": count,
            "recent_count": recent_count,
            "latest_count": latest_count,
            "recent_fading": windows(faded)[0],
        }
        with_a_value = {
            "known_count": count,
            "sum": totals["sum"],
            "mean": mean,
            "min": low,
            "max": high,
            "first": totals["first"],
            "last": totals["last"],
            "recent_sum": windows(totals["recent_sum"] * faded)[0],
            "recent_mean": recent,
            "latest_mean": latest,
            "tenure": (now - totals["first_time"]).clip(0),
            "silence": silence,
            "age": silence / unit,
        }
        with_two = {
            "deviation": (totals["squares"] / count.clip(1)).op("Sqrt").where(low < high, 0),
            "trend": (recent + latest) / 2 - mean,
        }
        groups = (always, with_a_value, with_two)
        tables = [concat(list(own.values())).where(count >= least, np.nan) for least, own in enumerate(groups)]
        self._kinds = [kind for own in groups for kind in own]
        self._by_signal = concat(tables).op("Transpose").reshape(-1)

    def of(self, *wanted: tuple[str, int]) -> Value:
        """A vector with each of these kinds, of its signal."""
        return self._by_signal.take([signal * len(self._kinds) + self._kinds.index(kind) for kind, signal in wanted])


def _of_the_timing(statistics: _Statistics, span: float, unit: float) -> list[Value]:
    of = statistics.of
    moments, gap = of(("known_count", MOMENTS)), of(("mean", GAPS))
    return [
        of(("count", EVENTS), ("count", MOMENTS)),
        of(("count", EVENTS)) / moments,
        moments / (of(("tenure", EVENTS)) / span + 0.01),
        of(("tenure", EVENTS), ("silence", EVENTS), ("mean", GAPS), ("deviation", GAPS), ("max", GAPS)) / unit,
        of(("silence", EVENTS)) / gap.where(gap > 0, np.nan),
        of(*((kind, signal) for signal in (EVENTS, MOMENTS) for kind in ("recent_count", "latest_count"))),
    ]
