"""Two sides' scores on the same rows, and whether their difference is more than chance."""

import math
from dataclasses import dataclass
from typing import Literal, Self

import numpy as np

from sparkseq.report.rival.contests import Contest
from sparkseq.tasks.registry import lower_is_better

_RESAMPLES = 1_000


@dataclass(frozen=True)
class Duel:
    rows: int
    model: float
    trees: float
    interval: tuple[float, float] | None
    """Of `difference`, at 95%, by a paired bootstrap over the rows. None if they are too few."""
    winner: Literal["model", "trees", "neither"] | None

    @classmethod
    def of(cls, contest: Contest, truths: np.ndarray, model: np.ndarray, trees: np.ndarray) -> Self | None:
        """From each side's guesses. None where the metric is undefined."""
        known = contest.is_known(truths)
        if not (rows := int(known.sum())):
            return None
        ours, theirs = (contest.score(truths[known], guesses[known]) for guesses in (model, trees))
        scores = ours(np.ones(rows)), theirs(np.ones(rows))
        if any(map(math.isnan, scores)):
            return None
        if not contest.can_be_judged(truths[known]):
            return cls(rows, *scores, None, None)
        random = np.random.default_rng(0)
        draws = (np.bincount(random.integers(rows, size=rows), minlength=rows).astype(float) for _ in range(_RESAMPLES))
        low, high = np.nanquantile([ours(counts) - theirs(counts) for counts in draws], [0.025, 0.975]).tolist()
        if low <= 0 <= high:
            return cls(rows, *scores, (low, high), "neither")
        return cls(rows, *scores, (low, high), "model" if (high < 0) == lower_is_better(contest.metric) else "trees")

    @property
    def difference(self) -> float:
        return self.model - self.trees
