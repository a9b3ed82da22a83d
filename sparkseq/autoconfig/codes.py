"""Whether whole numbers are amounts or labels, by their values."""

import numpy as np
import pandas as pd

from sparkseq.columns.arrays import Floats

_FEW_VALUES = 20
_REPEATS = 3


def are_codes(numbers: Floats) -> bool:
    """An amount is about as common as the next larger one, and like the one in the row before. A label is neither.

    Labels repeat, and are either scattered over their range or of very unequal popularity.
    """
    values, counts = np.unique(numbers, return_counts=True)
    if len(values) <= _FEW_VALUES or len(numbers) < _REPEATS * len(values) or not 0 <= values[0] < values[-1] < 2**63:
        return False
    is_round = np.isin(values % 10, (0, 5, 9)).mean() > 0.6  # As prices in cents are.
    if (
        is_round
        or _lag_correlation(np.log(counts)) > 0.3
        or _lag_correlation(numbers[np.diff(numbers, prepend=-1) != 0]) > 0.5
    ):
        return False
    gaps = np.diff(values).astype(np.int64)
    is_scattered = np.median(gaps) > 5 * np.gcd.reduce(gaps) and np.quantile(gaps, 0.75) > 2 * np.quantile(gaps, 0.25)
    roots = np.sqrt(counts)  # By chance alone, each varies by about a half.
    stands_out = roots[1:-1] > np.maximum(roots[:-2], roots[2:]) + 2
    favourites = values[1:-1][stands_out]
    favourites = favourites[(favourites % 5 > 0) & (favourites % 6 > 0)]  # People buy by fives and by the half dozen.
    return bool(is_scattered or len(favourites) > max(2, len(values) / 100))


def _lag_correlation(values: Floats) -> float:
    """The rank correlation of each with the next."""
    ranks = pd.Series(values).rank()
    return float(ranks.autocorr()) if ranks[1:].std() > 0 and ranks[:-1].std() > 0 else 0.0
