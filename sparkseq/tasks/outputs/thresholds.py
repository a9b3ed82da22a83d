"""For each of several labels, the probability from which to predict it."""

import torch
from torch import Tensor

_STEPS = 20
"""The candidates are the multiples of its inverse."""
_FEWEST_OF_A_LABEL, _FEWEST_IN_ALL = 10, 100
"""True cases. With fewer, the best threshold is mostly luck."""


def probability_counts(probabilities: Tensor, has_label: Tensor, is_known: Tensor) -> Tensor:
    """(2, bins, labels): the true cases, and all cases, whose probability lies between each two candidates."""
    bins = (probabilities.nan_to_num() * _STEPS).long().clamp(max=_STEPS - 1)
    counted = (has_label & is_known[:, None], is_known[:, None].expand_as(bins))
    return torch.stack([bins.new_zeros(_STEPS, bins.shape[1]).scatter_add_(0, bins, own.long()) for own in counted])


def fit_thresholds(counts: Tensor) -> Tensor | None:
    """Those with the best sum of micro and macro F1, to first order about the best single one. None with few cases."""
    right, predicted = counts.double().flip(1).cumsum(dim=1).flip(1)[:, 1:]
    true = counts[0].sum(dim=0)
    if true.sum() < _FEWEST_IN_ALL:
        return None
    sizes = predicted + true
    micro = 2 * right.sum(dim=1) / sizes.sum(dim=1)
    shared = _best(micro[:, None])[0]
    of_micro = (2 * right - micro[shared] * sizes) / sizes[shared].sum()
    of_macro = 2 * right / sizes.clamp(min=1) / (true > 0).sum()
    return (_best(of_micro + of_macro).where(true >= _FEWEST_OF_A_LABEL, shared).double() + 1) / _STEPS


def _best(merits: Tensor) -> Tensor:
    """For each column, its best candidate. Of equals, the nearest to a half."""
    distances = (torch.arange(1, _STEPS) - _STEPS / 2).abs()[:, None]
    return distances.where(merits == merits.amax(dim=0), torch.inf).argmin(dim=0)
