"""The season of series that have only step numbers: the highest peak of their mean autocorrelation."""

import numpy as np
import pyarrow as pa

from sparkseq.columns.statistics import Statistics
from sparkseq.examples.series.rows import SeriesRows

_LATEST = 1_024
"""The periods of each series that are looked at. A season may be a third as long."""
_PRECISION = 1_000
"""Only whole numbers add up alike in any order."""
_WEAKEST = 0.1


def add_autocorrelations(series: SeriesRows, statistics: Statistics) -> None:
    """Of each series less its straight trend, weighted by its number of values."""
    grid = series.grid
    size = min(int(series.ends.max()), _LATEST)
    periods = series.ends[series.owners, None] - size + np.arange(size)
    values = grid.values[grid.offsets[series.owners, None] + periods.clip(min=0)]
    is_known = (periods >= 0) & ~np.isnan(values)
    counts = is_known.sum(axis=1, keepdims=True)

    def centred(numbers: np.ndarray) -> np.ndarray:
        numbers = np.where(is_known, numbers, 0)
        return (numbers - numbers.sum(axis=1, keepdims=True) / counts.clip(min=1)) * is_known

    times, values = centred(periods), centred(values)
    slopes = (times * values).sum(axis=1, keepdims=True) / (times**2).sum(axis=1, keepdims=True).clip(min=1e-9)
    products = np.fft.irfft(np.abs(np.fft.rfft(values - slopes * times, 2 * size)) ** 2)[:, :size]
    varies = products[:, 0] > 1e-12 * (values**2).sum(axis=1)
    weighted = np.round(_PRECISION * counts[varies] * products[varies] / products[varies, :1]).astype(np.int64)
    statistics.add_counts(pa.array(np.arange(size)), pa.array(weighted.sum(axis=0)))


def season_of(statistics: Statistics, typical_length: int) -> int:
    """1 where no peak stands out from the noise."""
    sums = statistics.counts()
    if not sums.get("0"):
        return 1
    longest = min(typical_length // 2, _LATEST // 3)
    correlations = np.array([sums.get(str(lag), 0) for lag in range(longest + 2)]) / sums["0"]
    clear = _WEAKEST + 4 / np.sqrt(sums["0"] / _PRECISION)
    peaks = [
        lag
        for lag in range(2, longest + 1)
        if correlations[lag] >= max(correlations[lag - 1], correlations[lag + 1], _WEAKEST)
        and correlations[lag] - correlations[:lag].min() > clear
    ]
    return max(peaks, key=correlations.__getitem__, default=1)
