"""The seasonal naive forecast, which is the baseline, and its past error, which is the scale of MASE."""

from typing import NamedTuple, Self

import numpy as np

from sparkseq.columns.arrays import Floats, Ints
from sparkseq.dataset.series.layout import SeriesLayout


class Naive(NamedTuple):
    forecasts: Floats
    """(windows, horizon)"""
    errors: Floats

    @classmethod
    def unknown(cls, windows: int, horizon: int) -> Self:
        return cls(np.full((windows, horizon), np.nan), np.full(windows, np.nan))


def seasonal_naive(targets: Floats, offsets: Ints, lengths: Ints, origins: Ints, layout: SeriesLayout) -> Naive:
    """For each origin in a series that lies at its offset among the targets. It reads all that comes before it."""
    naive = Naive.unknown(len(origins), layout.horizon)
    for window, (offset, length, origin) in enumerate(zip(offsets, lengths, origins, strict=True)):
        past = targets[offset : offset + min(origin, length)]
        known = np.flatnonzero(~np.isnan(past))
        if not len(known):
            continue
        # A period of the season that was never seen gets the last known value.
        latest = np.full(layout.season, known[-1])
        latest[known % layout.season] = known
        naive.forecasts[window] = past[latest[(origin + np.arange(layout.horizon)) % layout.season]]
        for lag in (layout.season, 1):  # The second is for a series too short to have two values a season apart.
            changes = np.abs(past[lag:] - past[:-lag])
            if len(changes := changes[~np.isnan(changes)]):
                naive.errors[window] = changes.mean()
                break
    return naive
