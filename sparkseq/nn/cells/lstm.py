"""The long short-term memory cell."""

import torch
from torch import Tensor, nn

from sparkseq.nn.cells.activations import FunctionLike, as_module, is_function
from sparkseq.nn.cells.cell import GatedCell
from sparkseq.nn.kernel.library import Equations, KernelSpec
from sparkseq.nn.layouts import Padded
from sparkseq.nn.registry import register
from sparkseq.nn.state import State

# Saturates a sigmoid to exactly 0 or 1 in every float type, and is finite in float16.
_SATURATE = 1e4


def lstm_update(
    gates: Tensor, c: Tensor, activation: nn.Module, peepholes: Tensor | None = None
) -> tuple[Tensor, State]:
    """The LSTM's update, from its four gates' pre-activations. `peepholes` is (3, channels)."""
    input, forget, candidate, output = gates.chunk(4, dim=1)
    if peepholes is not None:
        peepholes = peepholes.view(3, -1, *[1] * (c.dim() - 2))
        input = input + peepholes[0] * c
        forget = forget + peepholes[1] * c
    c = activation(forget) * c + activation(input) * candidate.tanh()
    if peepholes is not None:
        output = output + peepholes[2] * c
    h = activation(output) * c.tanh()
    return h, (h, c)


@register("lstm_cell.v1")
class LSTMCell(GatedCell):
    """An LSTM. Its state is `(h, c)`, and its gates lie in the order input, forget, candidate, output."""

    gates = 4

    def __init__(
        self,
        input_size: int | None = None,
        hidden_size: int | None = None,
        *,
        gate_activation: FunctionLike = "sigmoid",
    ) -> None:
        super().__init__(input_size, hidden_size)
        self.gate_activation = as_module(gate_activation)

    def initial_state(self, x: Tensor) -> State:
        return super().initial_state(x), super().initial_state(x)

    def advance(self, projected: Tensor, state: State) -> tuple[Tensor, State]:
        h, c = state
        return lstm_update(projected + self._project_hidden(h), c, self.gate_activation)

    @property
    def _starts_at_zero(self) -> bool:
        return type(self).initial_state is LSTMCell.initial_state

    @property
    def _is_fused(self) -> bool:
        return self._has_equations_of(LSTMCell) and is_function(self.gate_activation, "sigmoid")

    def _run_fused(self, x: Padded, is_token: Tensor, state: State) -> tuple[Tensor, State]:
        """Exact results from torch's fused kernel, the only one that reaches oneDNN.

        That kernel runs on through the padding. Each row's `h` can be read from the outputs, but `c` is
        returned only at the end. So one more input feature marks the padding, with fixed weights that close
        the input gate and open the forget gate: `c` then crosses the padding unchanged.
        """
        marked = torch.cat([x.values, (~is_token).to(x.values.dtype)], dim=-1)
        by_gate = [self.weight_ih.new_full((self.hidden_size, 1), own) for own in (-_SATURATE, _SATURATE, 0, 0)]
        weight_ih = torch.cat([self.weight_ih, torch.cat(by_gate)], dim=1)
        start = [part.unsqueeze(0).contiguous() for part in state]
        outputs, _, c = torch.lstm(marked, start, *self._fused_arguments(marked, weight_ih))
        return outputs, (x._with(outputs).last(), c.squeeze(0))

    @property
    def _kernel_spec(self) -> KernelSpec | None:
        return KernelSpec(Equations.LSTM, self._weights) if self._is_fused else None
