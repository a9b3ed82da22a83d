"""What reads a history's summaries beside the encoder's output: a few small networks, side by side.

Boosted trees win on such tables for three reasons, and each has its counterpart here. They know only a feature's
order, so each summary is scaled by its rank. They can bend, so its two halves have weights of their own. And they
ignore most features, which a group lasso makes each member do.
"""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional

from sparkseq.config.schema import ModelConfig
from sparkseq.dataset.history.ranks import Ranks
from sparkseq.nn.layers.dropout import Dropout
from sparkseq.tasks.metrics.sums import Metrics

PARTS = 3
"""Of each ranked feature: the positive part of its score, the negative part, and the mark for a missing value."""
_PART_GAINS = (1.5, 1.5, 1.0)
CATEGORY_GAIN = 2.0
"""With these gains, all that the lasso weighs has about the same spread."""
_SMOOTHING = 1e-6
"""It rounds the lasso's corner. At a sharp one, Adam would blow rounding errors up into whole steps."""
_NARROWEST = 64
_ENCODER_SHARES = (0.0, 0.25, 0.5, 0.75, 1.0)
_SHARE_PENALTY = 3.0
"""How much of the summed validation loss a share of 0 or 1 must save over a half: in log loss, odds of 20 to 1."""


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
        # A part that never varied in training has untrained weights.
        has_varied = means != 0
        has_varied[:, 2] &= means[:, 2] != 1
        self.register_buffer("gains", has_varied * torch.tensor(_PART_GAINS), persistent=False)

    def forward(self, values: Tensor) -> Tensor:
        is_missing = values.isnan()
        known = values.nan_to_num().T.clamp(self.knots[:, :1], self.knots[:, -1:]).contiguous()
        above = torch.searchsorted(self.knots, known, right=True).clamp(max=self.knots.shape[1] - 1)
        low, high = self.knots.gather(1, above - 1), self.knots.gather(1, above)
        share = ((known - low) / (high - low)).nan_to_num(0)
        scores = self.scores.gather(1, above - 1).lerp(self.scores.gather(1, above), share).T.masked_fill(is_missing, 0)
        return (torch.stack([scores.clamp(min=0), scores.clamp(max=0), is_missing], dim=2) - self.means) * self.gains


class Members(nn.Module):
    """Each is two hidden layers of `model.hidden` units, or 64 if that is more. They share the heads.

    The first half also read the encoder. On a few thousand labels it may overfit where the summaries do not, or find
    what they cannot show, so the validation split decides how much those members count.
    """

    encoder_share: Tensor

    def __init__(self, ranks: list[Ranks], embedded_width: int, encoder_width: int, config: ModelConfig) -> None:
        super().__init__()
        self.count = config.members or 1
        self.width = max(config.hidden, _NARROWEST)
        self._readers = (self.count + 1) // 2
        self._sparsity = config.sparsity or 0.0
        self._noise = config.noise or 0.0
        self.scale = RankScale(ranks)
        self.ranked = nn.Parameter(torch.randn(len(ranks), PARTS, self.count, self.width) / (10 * len(ranks) ** 0.5))
        self.embedded = nn.Parameter(torch.randn(embedded_width, self.count, self.width) / 100)
        self.bias = nn.Parameter(torch.zeros(self.count * self.width))
        self.pooled = nn.Linear(encoder_width, self._readers * self.width, bias=False)
        bound = self.width**-0.5
        self.second = nn.Parameter(torch.empty(self.count, self.width, self.width).uniform_(-bound, bound))
        self.second_bias = nn.Parameter(torch.zeros(self.count, 1, self.width))
        self.dropout = Dropout(config.dropout)
        self.register_buffer("encoder_share", torch.tensor(self._readers / self.count))

    def forward(self, ranked: Tensor, embedded: Tensor, pooled: Tensor) -> Tensor:
        """`ranked` is what `scale` gave. Returns (members, batch, width) in training, and else (1, batch, width)."""
        if self.training and self._noise:
            ranked = ranked.add(torch.randn_like(ranked), alpha=self._noise)
        hidden = self.bias.addmm(ranked.flatten(1), self.ranked.view(-1, len(self.bias)))
        hidden = hidden.addmm(embedded, self.embedded.flatten(1), alpha=CATEGORY_GAIN)
        from_encoder = self.pooled(self.dropout(pooled))
        hidden = hidden + functional.pad(from_encoder, (0, len(self.bias) - self.pooled.out_features))
        hidden = self.dropout(hidden.relu()).view(len(hidden), self.count, self.width).transpose(0, 1)
        members = self.second_bias.baddbmm(hidden, self.second).relu()
        if self.training or self.count == 1:
            return members
        readers, others = members[: self._readers], members[self._readers :]
        return others.mean(dim=0).lerp(readers.mean(dim=0), self.encoder_share)[None]

    def penalty(self) -> Tensor:
        """A group is all of one member's weights on one feature. The loss is the members' mean, so this is too."""
        squares = torch.cat([self.ranked.square().sum(dim=(1, 3)), self.embedded.square().sum(dim=2)])
        norms = (squares + _SMOOTHING).sqrt() - _SMOOTHING**0.5
        return self._sparsity * norms.sum() / self.count

    def choose_encoder_share(self, validate: Callable[[], Metrics]) -> None:
        shares = _ENCODER_SHARES if self.count > 1 else (1.0,)
        costs = {}
        for share in shares:
            self.encoder_share.fill_(share)
            metrics = validate()
            costs[share] = (metrics["loss"] or 0) * (metrics["sequences"] or 0) + _SHARE_PENALTY * (2 * share - 1) ** 2
        self.encoder_share.fill_(min(costs, key=costs.__getitem__))
