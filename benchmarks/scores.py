"""Scores of two-class predictions, and an interval for a difference in AUC. None of it uses sparkseq.

`probabilities` has a row for each seed, and a score is the mean of the seeds' scores.
"""

import numpy as np
from sklearn.metrics import roc_auc_score

RESAMPLES = 1_000


def auc(true: np.ndarray, probabilities: np.ndarray, weights: np.ndarray | None = None) -> float:
    return float(np.mean([roc_auc_score(true, own, sample_weight=weights) for own in probabilities]))


def brier(true: np.ndarray, probabilities: np.ndarray) -> float:
    return float(((probabilities - true) ** 2).mean())


def calibration_error(true: np.ndarray, probabilities: np.ndarray) -> float:
    """Over ten bins of equal count."""
    gaps = np.take_along_axis(probabilities - true, probabilities.argsort(axis=1, kind="stable"), axis=1)
    return float(sum(np.abs(part.sum(axis=1)) for part in np.array_split(gaps, 10, axis=1)).mean() / len(true))


def gain(
    true: np.ndarray, keys: np.ndarray, ours: np.ndarray, theirs: np.ndarray, resamples: int = RESAMPLES
) -> tuple[float, float, float]:
    """Our AUC less theirs, and its 95% interval. Both are scored on the same resamples of the keys."""
    distinct, owners = np.unique(keys, return_inverse=True)
    draws = np.random.default_rng(0).multinomial(len(distinct), np.full(len(distinct), 1 / len(distinct)), resamples)
    gains = [auc(true, ours, counts[owners]) - auc(true, theirs, counts[owners]) for counts in draws]
    low, high = np.quantile(gains, [0.025, 0.975])
    return auc(true, ours) - auc(true, theirs), float(low), float(high)
