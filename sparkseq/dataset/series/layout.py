"""What is learned of the training series as a whole, and the shape that it gives a window."""

import math
from collections import defaultdict
from collections.abc import Mapping
from typing import Self

import numpy as np
import pyarrow as pa

from sparkseq.columns import arrays
from sparkseq.columns.statistics import Statistics
from sparkseq.dataset.series.seasons import add_autocorrelations, season_of
from sparkseq.examples.series.frequency import Frequency
from sparkseq.examples.series.rows import SeriesRows
from sparkseq.examples.spec import DataSpec
from sparkseq.settings import Settings

_SHORTEST_PATCH = 4
_TOKENS, _FEWEST_PERIODS, _HORIZONS = 8, 64, 2
"""The default context holds at least this many of each, unless the series are shorter."""
_MOST_TOKENS = 12


def count_series(series: SeriesRows, topics: defaultdict[str, Statistics]) -> None:
    """Of the training split."""
    grid = series.grid
    spec = series.spec
    positions = series.positions
    values = grid.values[positions]
    known = values[~np.isnan(values)]
    rows = grid.row_at[positions]
    rows = rows[rows >= 0]
    counts = {
        "periods": len(values),
        "missing": len(values) - len(known),
        "rows": len(rows),
        "negative": (known < 0).sum(),
        "fractional": (known % 1 != 0).sum(),
        "learnable": (grid.known_before(series.ends) > 1).sum(),
    }
    for key, count in counts.items():
        topics["series"].add(key, int(count))
    topics["sizes"].count(pa.array(np.floor(np.log2(np.abs(known[known != 0]))).astype(np.int64)))
    for name in spec.known_ahead:
        topics["empty_ahead"].add(name, int(arrays.missing(grid.groups.values(name).take(rows)).sum()))
    if spec.series and not (spec.series.season or grid.frequency.season):
        add_autocorrelations(series, topics["autocorrelations"])


class SeriesLayout(Settings):
    """It is stored, so its keys stay."""

    frequency: Frequency
    horizon: int
    season: int
    """Of the baseline and of MASE."""
    lag: int
    """The season as the model uses it: 1 where the series are too short to show it twice."""
    patch: int
    """The periods in one of the encoder's tokens."""
    context: int
    """The periods before the origin in a window: a whole number of patches."""
    cycles: list[float]
    """Those of the calendar's, in ordinals, that a typical series goes through twice."""
    is_never_negative: bool
    is_count: bool
    small_value: float
    """It gives a scale to a window of nothing but zeros."""
    may_be_missing: list[str]
    """The inputs known ahead that training saw missing, and so has learned to do without."""
    events: list[str]
    """Those that are empty in most rows, as a holiday's name is. There, an empty cell says that nothing happens."""

    @classmethod
    def of(cls, spec: DataSpec, topics: Mapping[str, Statistics]) -> Self:
        assert spec.series
        assert spec.series.frequency
        frequency = spec.series.frequency
        counts = topics["series"].counts()
        length = topics["lengths/train"].quantile(0.5)
        season = spec.series.season or frequency.season or season_of(topics["autocorrelations"], length)
        context = spec.series.context
        lag = season if min(context or length, length) >= 2 * season or season <= 12 else 1
        patch = lag * math.ceil(_SHORTEST_PATCH / lag)
        if not context:
            context = min(max(_TOKENS * patch, _FEWEST_PERIODS, _HORIZONS * spec.series.horizon), length)
        patch *= math.ceil(context / patch / _MOST_TOKENS)
        cycles = frequency.cycles
        if not frequency.axis.has_times:
            cycles = [season * frequency.stride] if season > 1 else []
        empty = topics["empty_ahead"].counts()
        events = [name for name in spec.known_ahead if 2 * empty[name] > counts["rows"]]
        gaps = counts["periods"] - counts["rows"]
        return cls(
            frequency=frequency,
            horizon=spec.series.horizon,
            season=season,
            lag=lag,
            patch=patch,
            context=patch * max(math.ceil(context / patch), 2),
            cycles=[cycle for cycle in cycles if length * frequency.stride >= 2 * cycle],
            is_never_negative=not counts["negative"],
            is_count=not (counts["negative"] or counts["fractional"]),
            small_value=2.0 ** topics["sizes"].quantile(0.1),
            may_be_missing=[name for name in spec.known_ahead if gaps or (empty[name] and name not in events)],
            events=events,
        )

    def __str__(self) -> str:
        season = f"a season is {self.season:,} periods" if self.season > 1 else "there is no season"
        events = f" Where {' or '.join(self.events)} is empty, it means none." if self.events else ""
        return (
            f"A period is {self.frequency}, and {season}. The model reads the last {self.context:,} periods, and "
            f"forecasts {self.horizon:,}.{events}"
        )
