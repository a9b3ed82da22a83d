"""The simple recurrent cell."""

from collections.abc import Callable

import torch
from torch import Tensor

from sparkseq.nn.cell import GatedCell, State, parts
from sparkseq.nn.layouts import Padded


class RNNCell(GatedCell):
    """An Elman cell: `h = activation(W x + U h + b)`."""

    gates = 1

    def __init__(
        self, input_size: int, hidden_size: int, *, activation: Callable[[Tensor], Tensor] = torch.tanh
    ) -> None:
        super().__init__(input_size, hidden_size)
        self.activation = activation

    def advance(self, projected: Tensor, state: State) -> tuple[Tensor, State]:
        h = self.activation(projected + self._recur(parts(state)[0]))
        return h, h

    def _scan(self, x: Padded, state: State) -> tuple[Tensor, State]:
        """The dense kernel runs on through the padding, where an unbounded activation could overflow."""
        if self.activation is not torch.tanh:
            return super()._scan(x, state)
        start = parts(state)[0].unsqueeze(0).contiguous()
        outputs, _ = torch.rnn_tanh(x.values, start, *self._kernel_arguments(self.weight_ih))
        return outputs, Padded(outputs, x.lengths).last()
