"""The sums that metrics are made of.

Their shapes depend on the model alone, so the sums of any batches, ranks or partitions add up to the
sums of one process. Nothing is averaged before that sum.
"""

import torch
from torch import Tensor

from sparkseq.tasks.metrics.names import BASELINE

MetricSums = dict[str, Tensor]
Metrics = dict[str, float | None]
"""None where a metric has no value, such as the AUC of data with one class."""
PREFIXES = ("", BASELINE)
"""Of the names of the model's sums and metrics, and of the trivial baseline's."""


def add(total: MetricSums, more: MetricSums) -> MetricSums:
    return {name: count.double() + more[name].double().to(count.device) for name, count in total.items()}


def under(prefix: str, sums: MetricSums) -> MetricSums:
    return {name.removeprefix(prefix): count for name, count in sums.items() if name.startswith(prefix)}


def flatten(sums: MetricSums) -> Tensor:
    return torch.cat([count.double().flatten().cpu() for count in sums.values()])


def unflatten(flat: Tensor, like: MetricSums) -> MetricSums:
    pieces = flat.split([count.numel() for count in like.values()])
    return {name: piece.view(count.shape) for (name, count), piece in zip(like.items(), pieces, strict=True)}


def ratio(part: Tensor, whole: Tensor) -> float | None:
    return float(part) / float(whole) if whole else None


def macro_f1(right: Tensor, predicted: Tensor, true: Tensor) -> float | None:
    """From each label's counts. A label that is neither predicted nor true is left out."""
    f1 = 2 * right / (predicted + true).clamp(min=1)
    return ratio(f1.sum(), (predicted + true > 0).sum())


def root(square: float | None) -> float | None:
    return None if square is None else square**0.5
