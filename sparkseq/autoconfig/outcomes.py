"""Whether a column beside a label is another outcome, which will not be known at the time of predicting."""

import re

import numpy as np
import pandas as pd

from sparkseq.autoconfig.inputs import why_leaking
from sparkseq.autoconfig.profile import Profile
from sparkseq.columns import arrays
from sparkseq.columns.arrays import Flags, Floats, Ints
from sparkseq.dataset.leaks import rank_auc

_NAMED_SO = r"\b(discharge|future|label|length of stay|next|outcome|survival|target)\b"
_TELLING_AUC = 0.95
_BINS = 20
_CLASSES = 20
_FEWEST_ROWS = 10


def why_an_outcome(column: Profile, target: Profile, keys: Ints) -> str | None:
    """`keys` has a number for each row's key."""
    if leak := why_leaking(column, target):
        return leak
    if column.is_single and target.is_single and column.type != "text":
        auc = 0.5
        if target.holds_classes:
            auc = _auc(column, target, keys)
        elif column.distinct == 2:  # If the amount spent tells who left, then who left tells of the amount.
            auc = _auc(target, column, keys)
        if auc > _TELLING_AUC:
            return "it all but gives the target away"
    return "it is named like an outcome" if re.search(_NAMED_SO, " ".join(column.words)) else None


def _auc(feature: Profile, classes: Profile, keys: Ints) -> float:
    """Of a look-up from the one to the other, learned on half of the keys and scored on the rest."""
    known = classes.codes >= 0
    bins, truth = _bins(feature)[known], classes.codes[known]
    half = pd.factorize(keys[known])[0] % 2 if len(np.unique(keys)) > 1 else np.arange(len(truth)) % 2
    counts = pd.Series(truth).value_counts().head(_CLASSES)
    counts = counts[(counts >= _FEWEST_ROWS) & (counts <= len(truth) - _FEWEST_ROWS)]
    if counts.empty:
        return 0.5
    aucs = [rank_auc(_looked_up(bins, truth == code, half), truth == code) for code in counts.index]
    return float(np.average(aucs, weights=counts))


def _bins(column: Profile) -> Ints:
    """A common value, such as 0 or -1, is a bin by itself, and so are the missing ones."""
    if column.numbers is None or column.type == "category" or column.distinct <= _BINS:
        return column.codes
    edges = np.unique(np.nanquantile(column.numbers, np.linspace(0, 1, _BINS + 1), method="lower"))
    places = np.searchsorted(edges, column.numbers, "left") + np.searchsorted(edges, column.numbers, "right")
    return np.where(arrays.missing(column.values), -1, places)


def _looked_up(bins: Ints, is_class: Flags, half: Ints) -> Floats:
    """For each row, how common the class is in its bin, in the other half."""
    scores = np.full(len(bins), is_class.mean())
    for own in (half == 0, half == 1):
        rates = pd.Series(is_class[~own], dtype=float).groupby(bins[~own]).mean()
        scores[own] = rates.reindex(bins[own]).fillna(is_class.mean()).to_numpy()
    return scores
