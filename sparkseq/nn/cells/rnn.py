"""The simple recurrent cell."""

import torch
from torch import Tensor

from sparkseq.nn.cells.activations import FunctionLike, as_module, is_function
from sparkseq.nn.cells.cell import GatedCell
from sparkseq.nn.kernel.library import Equations, KernelSpec
from sparkseq.nn.layouts import Padded
from sparkseq.nn.registry import register
from sparkseq.nn.state import State


@register("rnn_cell.v1")
class RNNCell(GatedCell):
    """An Elman cell: `h = activation(W x + U h + b)`."""

    gates = 1

    def __init__(
        self, input_size: int | None = None, hidden_size: int | None = None, *, activation: FunctionLike = "tanh"
    ) -> None:
        super().__init__(input_size, hidden_size)
        self.activation = as_module(activation)

    def advance(self, projected: Tensor, state: State) -> tuple[Tensor, State]:
        h = self.activation(projected + self._project_hidden(state))
        return h, h

    @property
    def _is_fused(self) -> bool:
        """torch's fused kernel runs on through the padding, where an unbounded activation could overflow."""
        return self._has_equations_of(RNNCell) and is_function(self.activation, "tanh")

    def _run_fused(self, x: Padded, is_token: Tensor, state: State) -> tuple[Tensor, State]:
        start = state.unsqueeze(0).contiguous()
        outputs, _ = torch.rnn_tanh(x.values, start, *self._fused_arguments(x.values, self.weight_ih))
        return outputs, x._with(outputs).last()

    @property
    def _kernel_spec(self) -> KernelSpec | None:
        return KernelSpec(Equations.RNN, self._weights) if self._is_fused else None
