"""The gated recurrent unit."""

import torch
from torch import Tensor
from torch.nn import functional

from sparkseq.nn.cells.cell import GatedCell
from sparkseq.nn.cells.precision import upcast
from sparkseq.nn.kernel.library import Equations, KernelSpec
from sparkseq.nn.layouts import Padded
from sparkseq.nn.registry import register
from sparkseq.nn.state import State


@register("gru_cell.v1")
class GRUCell(GatedCell):
    """A GRU, with its gates in the order reset, update, candidate.

    The reset gate acts after the recurrent product, as in torch, or with `reset_after=False` before it. No
    mapping of the weights turns one into the other.
    """

    gates = 3

    def __init__(
        self, input_size: int | None = None, hidden_size: int | None = None, *, reset_after: bool = True
    ) -> None:
        super().__init__(input_size, hidden_size)
        self.reset_after = reset_after

    def advance(self, projected: Tensor, state: State) -> tuple[Tensor, State]:
        return self._next_state(projected, state, masked_h=state)

    def advance_with_dropout(self, projected: Tensor, state: State, mask: Tensor) -> tuple[Tensor, State]:
        return self._next_state(projected, state, masked_h=state * mask)

    def _next_state(self, projected: Tensor, h: Tensor, masked_h: Tensor) -> tuple[Tensor, State]:
        sizes = [2 * self.hidden_size, self.hidden_size]
        x_gates, x_candidate = upcast(projected).split(sizes, dim=1)
        w_gates, w_candidate = self.weight_hh.split(sizes)
        b_gates, b_candidate = self.bias_hh.split(sizes)
        reset, update = (x_gates + functional.linear(masked_h, w_gates, b_gates)).sigmoid().chunk(2, dim=1)
        if self.reset_after:
            h_candidate = reset * functional.linear(masked_h, w_candidate, b_candidate)
        else:
            h_candidate = functional.linear(reset * masked_h, w_candidate, b_candidate)
        h = (x_candidate + h_candidate).tanh().lerp(upcast(h), update)
        return h, h

    @property
    def _is_fused(self) -> bool:
        return self._has_equations_of(GRUCell) and self.reset_after

    def _run_fused(self, x: Padded, is_token: Tensor, state: State) -> tuple[Tensor, State]:
        """torch's fused kernel runs on through the padding, so the final state is read from the outputs."""
        start = state.unsqueeze(0).contiguous()
        outputs, _ = torch.gru(x.values, start, *self._fused_arguments(x.values, self.weight_ih))
        return outputs, x._with(outputs).last()

    @property
    def _kernel_spec(self) -> KernelSpec | None:
        equations = Equations.GRU if self.reset_after else Equations.GRU_RESET_BEFORE
        return KernelSpec(equations, self._weights) if self._has_equations_of(GRUCell) else None
