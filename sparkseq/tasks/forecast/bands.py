"""What is done to the network's quantiles: one factor fits their band to the validation split, and zero is a floor."""

import numpy as np
import torch
from torch import Tensor

from sparkseq.dataset.series.layout import SeriesLayout
from sparkseq.dataset.series.windows import Windows
from sparkseq.tasks.metrics.sums import MetricSums

_FACTORS = np.geomspace(0.5, 4, 13)
_ORIGIN_NOISE, _FORECAST_NOISE = 0.15, 0.5
"""How far the best factor's logarithm strays by chance: at one origin, whose shocks all series share, and in one
forecast."""


def widened(quantiles: Tensor, median: int, factor: Tensor | float) -> Tensor:
    middle = quantiles[..., median, None]
    return middle + factor * (quantiles - middle)


def floored(quantiles: Tensor, windows: Windows, layout: SeriesLayout) -> Tensor:
    """A count's quantile is 0 or at least 1. A window that has gone negative shows that its series can."""
    if not layout.is_never_negative:
        return quantiles
    has_floor = ~(windows.past < 0).any(dim=1)
    is_count = (windows.past.nan_to_num() % 1 == 0).all(dim=1) & layout.is_count
    return quantiles.masked_fill((quantiles < 0.5 * is_count[:, None, None]) & has_floor[:, None, None], 0)


def miss_sums(quantiles: Tensor, levels: Tensor, median: int, windows: Windows, layout: SeriesLayout) -> MetricSums:
    """For each factor, how many more values lie beyond the quantiles than should. One at the floor claims nothing."""
    truth, sides = windows.truth[..., None], (levels - 0.5).sign()
    is_scored = ~truth.isnan() & windows.has_past[:, None, None] & (sides != 0)
    is_scored = is_scored & (floored(quantiles, windows, layout) == quantiles)
    middle = quantiles[..., median, None]
    reach = ((truth - middle) / (quantiles - middle))[is_scored]
    misses = (reach[:, None] > torch.from_numpy(_FACTORS).to(reach)).sum(dim=0)
    return {"surplus_misses": misses - (torch.minimum(levels, 1 - levels) * is_scored).sum()}


def fit_factor(sums: MetricSums) -> float:
    """The one that leaves no surplus, moved towards 1 by as much as chance could explain."""
    surplus, forecasts = sums["surplus_misses"].numpy(), float(sums["forecasts"])
    if not surplus.any():
        return 1.0
    exact = np.interp(0, -surplus, np.log(_FACTORS))
    origins = forecasts / max(float(sums["series"]), 1)
    noise = np.hypot(_ORIGIN_NOISE / origins**0.5, _FORECAST_NOISE / forecasts**0.5)
    return float(np.exp(exact - np.clip(exact, -noise, noise)))
