"""What reads a history's summaries beside the encoder's output: a few small networks, side by side.

Boosted trees win on such tables for three reasons, and each has its counterpart here. They know only a feature's
order, so each summary is scaled by its rank. They can bend, so its two halves have weights of their own. And they
ignore most features, which a group lasso makes each member do.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from sparkseq.config.schema import ModelConfig
from sparkseq.dataset.history.ranks import Ranks
from sparkseq.nn.layers.dropout import Dropout

X = {}
PARTS = 3
"""Of each ranked feature: the positive part of its score, the negative part, and the mark for a missing value."""
_GAINS = (1.5, 1.5, 1.0)
_SMOOTHING = float(__import__("os").environ.get("SM", 1e-6))
"""It rounds the lasso's corner. At a sharp one, Adam would blow rounding errors up into whole steps."""


class RankScale(nn.Module):
    """(batch, features) to (batch, features, `PARTS`), each part with a mean of 0 in training."""

    knots: Tensor
    scores: Tensor
    means: Tensor
    gains: Tensor

    def __init__(self, ranks: list[Ranks]) -> None:
        super().__init__()
        most = max(len(own.knots) for own in ranks) + 1
        for name in ("knots", "scores"):
            lists = [getattr(own, name) for own in ranks]
            padded = [values + values[-1:] * (most - len(values)) for values in lists]
            self.register_buffer(name, torch.tensor(padded), persistent=False)
        means = torch.tensor([own.means for own in ranks])
        self.register_buffer("means", means, persistent=False)
        # A part that never varied in training has weights that nothing has taught.
        has_varied = means != 0
        has_varied[:, 2] &= means[:, 2] != 1
        self.register_buffer("gains", has_varied * torch.tensor(_GAINS), persistent=False)

    def forward(self, values: Tensor) -> Tensor:
        is_missing = values.isnan()
        known = values.nan_to_num().T.clamp(self.knots[:, :1], self.knots[:, -1:]).contiguous()
        above = torch.searchsorted(self.knots, known, right=True).clamp(max=self.knots.shape[1] - 1)
        low, high = self.knots.gather(1, above - 1), self.knots.gather(1, above)
        share = ((known - low) / (high - low)).nan_to_num(0)
        scores = self.scores.gather(1, above - 1).lerp(self.scores.gather(1, above), share).T.masked_fill(is_missing, 0)
        return (torch.stack([scores.clamp(min=0), scores.clamp(max=0), is_missing], dim=2) - self.means) * self.gains


class Members(nn.Module):
    """Each is one hidden layer of `model.hidden` units. They share the heads."""

    def __init__(self, ranks: list[Ranks], others: int, config: ModelConfig) -> None:
        """`others` is the width of all else that they read: embeddings of the example, and the encoder's output."""
        super().__init__()
        self.count, self.width, self._sparsity = config.members or 1, max(config.hidden, 64), config.sparsity or 0.0
        self.scale = RankScale(ranks)
        self.ranked = nn.Parameter(torch.randn(len(ranks), PARTS, self.count, self.width) / (10 * len(ranks) ** 0.5))
        self.others = nn.Linear(others, self.count * self.width)
        self.dropout = Dropout(config.dropout)

    def forward(self, ranked: Tensor, embedded: Tensor, pooled: Tensor) -> Tensor:
        """`ranked` is what `scale` gave. Returns (members, batch, width)."""
        if self.training:
            ranked = ranked * self.dropout(ranked.new_ones(*ranked.shape[:2], 1))
        if self.training and X.get("pd"):
            pooled = pooled * functional.dropout(pooled.new_ones(len(pooled), 1), X["pd"])
        pooled = pooled * X.get("pg", 1)
        hidden = self.others(torch.cat([embedded, self.dropout(pooled)], dim=1))
        hidden = hidden.addmm(ranked.flatten(1), self.ranked.view(-1, self.count * self.width))
        return functional.relu(hidden).view(len(hidden), self.count, self.width).transpose(0, 1)

    def penalty(self) -> Tensor:
        """A group is all of one member's weights on one feature. The loss is the members' mean, so this is too."""
        norms = (self.ranked.square().sum(dim=(1, 3)) + _SMOOTHING).sqrt() - _SMOOTHING**0.5
        e = (self.others.weight.view(self.count, self.width, -1).square().sum(dim=1) + _SMOOTHING).sqrt()
        return self._sparsity * (norms.sum() + X.get("el", 0) * e.sum()) / self.count
