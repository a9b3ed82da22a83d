"""AUC and average precision, from a histogram of scores that can be summed across ranks."""

import torch
from torch import Tensor

from sparkseq.tasks.metrics.sums import Metrics

_BINS = 1 << 15
# Bins are even in asinh(margin / _FINEST): 6e-6 wide around a margin of 0, and 0.06% of a larger one.
_FINEST = 0.01
_RANGE = 10.0


def score_histogram(margins: Tensor, positive: Tensor) -> Tensor:
    """(2, bins): how many negatives and positives have each margin, the log-odds of the positive class."""
    place = ((margins.double() / _FINEST).asinh() / _RANGE + 1) / 2
    bins = (place.nan_to_num() * _BINS).clamp(0, _BINS - 1).long()
    return (bins + _BINS * positive).bincount(minlength=2 * _BINS).view(2, _BINS)


def bin_margins() -> Tensor:
    """(bins,): the margin in the middle of each bin."""
    place = (torch.arange(_BINS, dtype=torch.float64) + 0.5) / _BINS
    return ((2 * place - 1) * _RANGE).sinh() * _FINEST


def ranking_metrics(histogram: Tensor) -> Metrics:
    negatives, positives = histogram.cpu().double().flip(1)  # torch lists a GPU's `cumsum` as not deterministic.
    if not (negatives.any() and positives.any()):
        return {"auc": None, "average_precision": None}
    found, mistaken = torch.cumsum(positives, 0), torch.cumsum(negatives, 0)
    auc = (negatives * (found - positives / 2)).sum() / (found[-1] * mistaken[-1])
    precision = found / (found + mistaken).clamp(min=1)
    return {"auc": float(auc), "average_precision": float((positives * precision).sum() / found[-1])}
