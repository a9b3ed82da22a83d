"""A summary's scale: the score that its rank has in a normal distribution. Like a tree, it knows only the order."""

from statistics import NormalDist
from typing import Self

import numpy as np
from numpy.typing import NDArray

from sparkseq.settings import Settings

_NORMAL = NormalDist()
_HIGHEST = 2.6
_LEVELS = np.array([0, *map(_NORMAL.cdf, np.linspace(-_HIGHEST, _HIGHEST, 19)), 1])
"""The quantiles that become knots. They crowd into the tails, where a rare event shows."""


class Ranks(Settings):
    """It is linear between the knots, and flat beyond them. Its keys are a stored format, and never change."""

    knots: list[float]
    scores: list[float]
    means: tuple[float, float, float]
    """Of the score's positive part, of its negative part, and of the mark for a missing value."""

    @classmethod
    def fit(cls, sample: NDArray[np.float32]) -> Self:
        known = np.sort(sample[~np.isnan(sample)])
        if not len(known):
            return cls(knots=[0.0], scores=[0.0], means=(0.0, 0.0, 1.0))
        knots = np.unique(known[(_LEVELS * (len(known) - 1)).round().astype(np.int64)])
        ranks = (np.searchsorted(known, knots) + np.searchsorted(known, knots, "right")) / (2 * len(known))
        scores = np.clip(list(map(_NORMAL.inv_cdf, ranks)), -_HIGHEST, _HIGHEST).round(3)
        seen = np.interp(known, knots, scores)
        totals = np.array([seen.clip(min=0).sum(), seen.clip(max=0).sum(), len(sample) - len(known)])
        # A float32 prints in the fewest digits that give it back.
        return cls(knots=list(map(float, map(str, knots))), scores=scores, means=(totals / len(sample)).round(6))

    @property
    def median(self) -> float:
        return float(np.interp(0, self.scores, self.knots))
