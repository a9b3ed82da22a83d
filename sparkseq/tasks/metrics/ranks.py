"""Hit rate, NDCG and MRR, for lists that should each hold one true label."""

import torch
from torch import Tensor

from sparkseq.tasks.metrics.sums import Metrics, ratio

NAMES = ("hit", "ndcg", "mrr")


def rank_counts(lists: Tensor, classes: Tensor) -> Tensor:
    """For each place in the lists, how many have their true class there. The class -1 is in none."""
    return ((lists == classes[:, None]) & (lists >= 0)).sum(dim=0)


def rank_metrics(counts: Tensor, targets: Tensor, cutoff: int) -> Metrics:
    counts = counts[:cutoff].double().cpu()
    ranks = torch.arange(1, len(counts) + 1, dtype=torch.float64)
    gains = (torch.ones_like(ranks), 1 / (1 + ranks).log2(), 1 / ranks)
    return {f"{name}_at_{cutoff}": ratio(counts @ gain, targets) for name, gain in zip(NAMES, gains, strict=True)}
