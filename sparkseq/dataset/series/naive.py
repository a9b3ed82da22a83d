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


def seasonal_naive(target: Floats, origins: Ints, layout: SeriesLayout) -> Naive:
    """For each origin in one series, from all that comes before it."""
    past = target[: origins.max()]
    errors = _mean_changes(past, origins, layout.season)
    if np.isnan(errors).any():  # The series is too short to have two values a season apart.
        errors = np.where(np.isnan(errors), _mean_changes(past, origins, 1), errors)

    periods = origins[:, None] + np.arange(layout.horizon) % layout.season
    latest = _latest_known(past, periods, layout.season)
    if (latest < 0).any():  # A period of the season that was never seen gets the last known value.
        latest = np.where(latest < 0, _latest_known(past, origins[:, None], 1), latest)
    return Naive(np.append(past, np.nan)[latest], errors)


def _mean_changes(values: Floats, ends: Ints, lag: int) -> Floats:
    """The mean size of the changes over `lag` periods that lie before each end, or NaN."""
    changes = np.append(np.nan, np.abs(values[lag:] - values[:-lag]))
    is_known = ~np.isnan(changes)
    last = (ends - lag).clip(0, len(changes) - 1)
    totals, counts = np.nancumsum(changes)[last], is_known.cumsum()[last]
    return totals / np.where(counts, counts, np.nan)


def _latest_known(values: Floats, periods: Ints, lag: int) -> Ints:
    """For each period, the latest with a value that lies a multiple of `lag` before it, or -1."""
    known = np.flatnonzero(~np.isnan(values))
    latest = np.full((periods.max() // lag + 2, lag), -1)
    latest.flat[known + lag] = known
    return np.maximum.accumulate(latest).ravel()[periods]
