"""A weighted mean of a sequence's tokens, with weights that are learned."""

from typing import Any

import torch
from torch import Tensor, nn

from sparkseq.nn.cells.precision import upcast
from sparkseq.nn.layers.layer import Layer
from sparkseq.nn.layouts import Padded, Sequences, as_padded
from sparkseq.nn.registry import register
from sparkseq.nn.sizes import Shape
from sparkseq.nn.state import State, checked_state

_HIDDEN = 64
HIGHEST_SCORE = 15.0
"""Bounded scores need no running maximum, so the sums over the pieces of a sequence simply add up."""


@register("attention_pooling.v1")
class AttentionPooling(Layer):
    """Each output is the weighted mean of the tokens up to it, so the last one pools the whole sequence.

    The weights are the softmax of a small network's score for each token, and start out equal. The state is the
    weighted sum so far, and the sum of the weights.
    """

    def __init__(self, size: int) -> None:
        super().__init__()
        self.output_size = size
        self.hidden = nn.Linear(size, _HIDDEN)
        self.query = nn.Parameter(torch.zeros(_HIDDEN))

    def reset_parameters(self) -> None:
        self.hidden.reset_parameters()
        nn.init.zeros_(self.query)

    def weights(self, x: Padded) -> Tensor:
        """(batch, total_length, 1), before they are divided by their sum. They are 0 at the padding."""
        if x.values.shape[2:] != (self.output_size,):
            expected = f"(batch, time, {self.output_size})"
            raise ValueError(f"{self.name}: expected input of shape {expected}, got {tuple(x.values.shape)}")
        scores = (upcast(self.hidden(x.filled(0))).tanh() * self.query).sum(dim=2, keepdim=True)
        return Padded((HIGHEST_SCORE * (scores / HIGHEST_SCORE).tanh()).exp(), x.lengths).filled(0)

    def forward(self, x: Sequences, state: State = None) -> tuple[Any, State]:
        batch, restore = as_padded(x, self.name)
        weights = self.weights(batch)
        weighted = weights * batch.filled(0)
        initial = tuple(weights.new_zeros(weights.shape[0], width) for width in self.state_widths())
        total, mass = checked_state(state, initial, self.name)
        totals, masses = total[:, None] + weighted.cumsum(dim=1), mass[:, None] + weights.cumsum(dim=1)
        means = Padded(totals / Padded(masses, batch.lengths).filled(1), batch.lengths).filled(0)
        return restore(Padded(means, batch.lengths)), (total + weighted.sum(dim=1), mass + weights.sum(dim=1))

    def shapes(self, shape: Shape) -> tuple[Shape, Any]:
        return shape, ((shape[0], self.output_size), (shape[0], 1))

    def state_widths(self) -> Any:
        return self.output_size, 1
