"""Simple forecasts, of which the head makes a mixture. It then has little to learn, and extrapolates as they do."""

import torch
from torch import Tensor

from sparkseq.dataset.series.layout import SeriesLayout
from sparkseq.tasks.forecast.scaling import ScaledPast, mean_where

_MOST_SEASONS = 8
_DECAY = 0.6
_MOST_GROWTH = 4


def count_guesses(layout: SeriesLayout) -> int:
    return _seasons(layout) * (2 if layout.lag > 1 else 1) + 7


def _seasons(layout: SeriesLayout) -> int:
    return min(_MOST_SEASONS, layout.context // layout.lag)


def guesses(past: ScaledPast, steps: Tensor, layout: SeriesLayout) -> tuple[Tensor, Tensor]:
    """A first forecast (windows, steps), and how each other one differs from it (windows, steps, guesses)."""
    lag, seasons = layout.lag, _seasons(layout)

    def by_phase(own: Tensor) -> Tensor:
        """(windows, lag, seasons), with the latest season last."""
        return own[:, -seasons * lag :].unflatten(1, (seasons, lag)).mT

    values, is_known = by_phase(past.values), by_phase(past.is_known)
    if lag > 1:
        shapes = _shapes(values, is_known, past, layout)
        weights = is_known * _DECAY ** torch.arange(seasons - 1, -1, -1, device=values.device)
        first = (weights * shapes).sum(2, keepdim=True) / weights.sum(2, keepdim=True).clamp(min=1e-6)
        seasonal = torch.cat([(values - first) * is_known, (shapes - first) * is_known], dim=2)
        first, seasonal = first.index_select(1, steps % lag), seasonal.index_select(1, steps % lag)
    else:  # From the last value to the median, as fast as the window's autocorrelation suggests.
        correlation = (1 - 1 / past.deviation**2 / 2).clamp(min=0)
        first = past.median.lerp(past.last, correlation ** (steps + 1))[..., None]
        seasonal = (values - first) * is_known

    flat = torch.cat([torch.zeros_like(past.last), past.last, past.median, past.mean], dim=1)
    recent = mean_where(past.changes[:, -layout.patch :], past.has_change[:, -layout.patch :])
    slopes = torch.cat([recent, mean_where(past.changes, past.has_change)], dim=1)
    seasons_ahead = (steps // lag + 1) / ((layout.horizon - 1) // lag + 1)
    latest = past.changes[:, -1:, None].expand_as(first)
    others = [seasonal, flat[:, None] - first, slopes[:, None] * seasons_ahead[:, None], latest]
    return first[..., 0], torch.cat(others, dim=2)


def _shapes(values: Tensor, is_known: Tensor, past: ScaledPast, layout: SeriesLayout) -> Tensor:
    """Each season, moved to the latest level. Where values are never negative, its swings grow with the level."""
    levels = mean_where(values, is_known)
    if not layout.is_never_negative:
        return values - levels
    zero = past.zero[..., None]
    return (values - levels) * ((zero.abs() + 1) / ((levels - zero).abs() + 1)).clamp(max=_MOST_GROWTH)
