"""The LSTM with peephole connections from its cell state to its gates."""

import torch
from torch import Tensor, nn

from sparkseq.nn.cells.activations import is_function
from sparkseq.nn.cells.lstm import LSTMCell, lstm_update
from sparkseq.nn.kernel.library import Equations, KernelSpec
from sparkseq.nn.registry import register
from sparkseq.nn.state import State


@register("peephole_lstm_cell.v1")
class PeepholeLSTMCell(LSTMCell):
    """The input and forget gates see the old `c`, and the output gate the new: the rows of `weight_peephole`."""

    def build(self) -> None:
        self.weight_peephole = nn.Parameter(torch.empty(3, self.hidden_size))
        super().build()

    def advance(self, projected: Tensor, state: State) -> tuple[Tensor, State]:
        h, c = state
        return lstm_update(projected + self._project_hidden(h), c, self.gate_activation, self.weight_peephole)

    @property
    def _kernel_spec(self) -> KernelSpec | None:
        is_stock = self._has_equations_of(PeepholeLSTMCell) and is_function(self.gate_activation, "sigmoid")
        return KernelSpec(Equations.PEEPHOLE_LSTM, [*self._weights, self.weight_peephole]) if is_stock else None
