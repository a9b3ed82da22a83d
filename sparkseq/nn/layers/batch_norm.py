"""Batch normalisation over tokens, whose statistics may span ranks."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from sparkseq.nn.cells.activations import identity

_Initial = float | Sequence[float]


class BatchNorm(nn.Module):
    """Normalises each channel of (tokens, channels, ...), as torch's does, but from sums that ranks can add."""

    running_mean: Tensor
    running_var: Tensor

    def __init__(
        self, width: int, *, eps: float = 1e-5, momentum: float = 0.1, weight: _Initial = 1.0, bias: _Initial = 0.0
    ) -> None:
        super().__init__()
        self.eps, self.momentum = eps, momentum
        self._initial = [torch.as_tensor(value, dtype=torch.float64) for value in (weight, bias)]
        if any(value.shape not in ((), (width,)) for value in self._initial):
            got = [tuple(value.shape) for value in self._initial]
            raise ValueError(f"batch_norm: expected an initial weight and bias of 1 or {width} numbers, got {got}")
        self.weight, self.bias = nn.Parameter(torch.empty(width)), nn.Parameter(torch.empty(width))
        self.register_buffer("running_mean", torch.empty(width))
        self.register_buffer("running_var", torch.empty(width))
        self.sum_across: Callable[[Tensor], Tensor] = identity
        self.reset_parameters()

    @torch.no_grad()
    def reset_parameters(self) -> None:
        self.weight.copy_(self._initial[0])
        self.bias.copy_(self._initial[1])
        self.running_mean.zero_()
        self.running_var.fill_(1)

    def forward(self, x: Tensor, is_token: Tensor | None = None) -> Tensor:
        """With `is_token`, only the rows that it marks count in the statistics."""
        x = x.movedim(1, -1)
        mean, variance = self._statistics(x, is_token) if self.training else (self.running_mean, self.running_var)
        return ((x - mean) * (self.weight * (variance + self.eps).rsqrt()) + self.bias).movedim(-1, 1)

    def _statistics(self, x: Tensor, is_token: Tensor | None) -> tuple[Tensor, Tensor]:
        """The mean and variance, from one sum across the ranks. In float64, E[x²] - E[x]² keeps enough digits."""
        values = x.flatten(0, -2).double()
        if is_token is None:
            count = values.new_full(values.shape[1:], len(values))
        else:
            counts = is_token.view(-1, *[1] * (x.dim() - 1)).expand_as(x).flatten(0, -2)
            values = values.where(counts, 0)
            count = counts.double().sum(0)
        count, total, squares = self.sum_across(torch.stack([count, values.sum(0), values.square().sum(0)]))
        count = count.detach()
        mean = total / count.clamp(min=1)
        variance = (squares / count.clamp(min=1) - mean.square()).clamp(min=0)
        with torch.no_grad():
            rate = self.momentum * (count > 1).to(self.running_mean)  # Fewer than two tokens have no variance.
            self.running_mean.lerp_(mean.detach().to(rate), rate)
            self.running_var.lerp_((variance.detach() * count / (count - 1).clamp(min=1)).to(rate), rate)
        return mean.to(x), variance.to(x)


def share_batch_statistics(module: nn.Module, sum_across: Callable[[Tensor], Tensor]) -> None:
    """Make all batch normalisation in `module` span the ranks, given a differentiable sum across them.

    Every rank must then run each forward and backward pass, on an empty batch if it has nothing.
    """
    for part in module.modules():
        if isinstance(part, BatchNorm):
            part.sum_across = sum_across
