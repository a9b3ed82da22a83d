"""How probabilities compare with what happened, in ten bins of equal count."""

import numpy as np
from torch import Tensor

from sparkseq.columns import arrays

BINS = 10


def by_decile(counts: arrays.Floats, amounts: arrays.Floats) -> arrays.Floats:
    """Each bin's sum of `amounts`, which belong to groups of `counts` tied targets, in the order of their scores.

    A group that lies across the edge of a bin is shared in proportion, so the order of the rows never matters.
    """
    is_used = counts > 0
    seen, summed = (np.append(0, np.cumsum(values[is_used])) for values in (counts, amounts))
    return np.diff(np.interp(np.linspace(0, seen[-1], BINS + 1), seen, summed))


def calibration_error(histogram: Tensor, probabilities: Tensor) -> float | None:
    """The mean over the bins of the gap between the mean probability and the share of positives.

    `histogram` has the counts of negatives and of positives at each of the rising `probabilities`.
    """
    negatives, positives = histogram.numpy()
    counts = negatives + positives
    if not counts.any():
        return None
    gaps = by_decile(counts, positives - counts * probabilities.numpy())
    return float(np.abs(gaps).sum() / counts.sum())
