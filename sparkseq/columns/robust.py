"""Scales that heavy tails and outliers cannot flatten. A feature that has neither needs none of them."""

from dataclasses import dataclass
from statistics import NormalDist
from typing import Self

import numpy as np

from sparkseq.columns.arrays import Floats, Ints
from sparkseq.settings import Settings

_KNOTS = 32
_NORMAL_BREADTH = 3.0
"""The range that the knots of a normal distribution span, in deviations."""
_MIN_BREADTH = 1.0
"""Under this many deviations, the deviation is the tails', and hides the rest."""
_MIDDLE = (0.02, 0.98)
"""The quantiles between which the middle of the values lies."""
_REACH = 20
"""An outlier lies beyond that middle by this many times its range."""
_RARE = 0.1
"""The share up to which the lowest or the highest value may be an outlier, as a mark such as -9999 is."""
_MAX_INFLATION = 10
"""The factor by which outliers may raise a target's deviation."""


@dataclass(frozen=True)
class Distribution:
    """Of one feature, from a sample."""

    values: Floats
    """Ascending, and each once."""
    weights: Floats

    @classmethod
    def of(cls, sample: Floats, zeros: float) -> Self:
        """`zeros` is how many of those the sample would have had besides."""
        known = sample[~np.isnan(sample)] + 0.0  # The sum has no negative zero.
        values, indices = np.unique(np.append(known, 0.0), return_inverse=True)
        weights = np.bincount(indices, np.append(np.ones(len(known)), zeros)).astype(np.float64)
        return cls(values[weights > 0], weights[weights > 0])

    @property
    def shares(self) -> Floats:
        """The commonest value counts for half at most, so that a column of mostly zeros shows its other values."""
        capped = np.minimum(self.weights, self.weights.sum() - self.weights)
        return capped / capped.sum()

    def share_outside(self, low: float, high: float) -> float:
        return float(np.average((self.values < low) | (self.values > high), weights=self.weights))

    def indices(self, levels: Floats) -> Ints:
        """Where among `values` these quantiles are."""
        return np.searchsorted(np.cumsum(self.shares), levels).clip(max=len(self.values) - 1)


class Quantiles(Settings):
    """A rising map from a feature to the score that its rank has in a normal distribution.

    It is linear between the knots, and grows as a logarithm beyond them.
    """

    knots: list[float]
    scores: list[float]
    unit: float
    """Of that logarithm."""

    @classmethod
    def fit(cls, distribution: Distribution, deviation: float) -> Self | None:
        """None if the mean and the deviation will do."""
        if len(distribution.values) < 2:
            return None
        indices = np.unique(distribution.indices((np.arange(_KNOTS) + 0.5) / _KNOTS))
        gaps = np.diff(distribution.values[indices])
        # The range that the knots would span if every gap were a typical one.
        breadth = len(gaps) * float(np.quantile(gaps, 0.5, method="lower"))
        if breadth >= _MIN_BREADTH * deviation:
            return None
        ranks = (np.cumsum(distribution.shares) - distribution.shares / 2)[indices]
        scores = [round(NormalDist().inv_cdf(rank), 6) for rank in ranks]
        return cls(knots=distribution.values[indices].tolist(), scores=scores, unit=breadth / _NORMAL_BREADTH)

    def encode(self, values: Floats) -> Floats:
        beyond = (values - values.clip(self.knots[0], self.knots[-1])) / self.unit
        return np.interp(values, self.knots, self.scores) + np.sign(beyond) * np.log1p(np.abs(beyond))

    def decode(self, scores: Floats) -> Floats:
        beyond = scores - scores.clip(self.scores[0], self.scores[-1])
        return np.interp(scores, self.scores, self.knots) + np.sign(beyond) * np.expm1(np.abs(beyond)) * self.unit


@dataclass(frozen=True)
class Trimmed:
    """A target's scale without its outliers. It is linear, so that squared error still aims at the mean."""

    mean: float
    deviation: float
    bounds: tuple[float, float]

    @classmethod
    def fit(cls, distribution: Distribution, deviation: float) -> Self | None:
        """None if the mean and the deviation of all the values will do."""
        if len(distribution.values) < 2:
            return None
        low, high = distribution.values[distribution.indices(np.array(_MIDDLE))]
        if len(distribution.values) > 3:  # The middle would reach a mark or, in a small sample, a lone outlier.
            is_rare = distribution.weights <= max(_RARE * distribution.weights.sum(), 1)
            if is_rare[0]:
                low = max(low, distribution.values[1])
            if is_rare[-1]:
                high = min(high, distribution.values[-2])
        bounds = float(low - _REACH * (high - low)), float(high + _REACH * (high - low))
        kept = (distribution.values >= bounds[0]) & (distribution.values <= bounds[1])
        mean = float(np.average(distribution.values[kept], weights=distribution.weights[kept]))
        own = float(np.sqrt(np.average((distribution.values[kept] - mean) ** 2, weights=distribution.weights[kept])))
        return cls(mean, own, bounds) if low < high and deviation > _MAX_INFLATION * own else None
