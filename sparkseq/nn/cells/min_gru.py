"""The minimal GRU (Feng et al. 2024), whose state changes linearly."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from sparkseq.nn.cells.precision import upcast
from sparkseq.nn.cells.scan_cell import ScanCell, linear_scan
from sparkseq.nn.kernel.library import Equations, KernelSpec
from sparkseq.nn.layouts import Padded
from sparkseq.nn.registry import register
from sparkseq.nn.state import State


@register("min_gru_cell.v1")
class MinGRUCell(ScanCell):
    """`h = update * h + (1 - update) * candidate`, where the update gate and the candidate read the input alone.

    So it has no recurrent product, and a quarter of the arithmetic of an LSTM whose input is as wide as its state.
    """

    dims = 0

    def __init__(self, input_size: int | None = None, hidden_size: int | None = None) -> None:
        super().__init__(input_size, hidden_size)

    def build(self) -> None:
        self.weight_ih = nn.Parameter(torch.empty(2 * self.hidden_size, self.input_size))
        self.bias_ih = nn.Parameter(torch.empty(2 * self.hidden_size))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        for parameter in self.parameters(recurse=False):
            nn.init.uniform_(parameter, -(self.input_size**-0.5), self.input_size**-0.5)

    def project(self, x: Tensor) -> Tensor:
        return functional.linear(x, self.weight_ih, self.bias_ih)

    def advance(self, projected: Tensor, state: State) -> tuple[Tensor, State]:
        update, candidate = upcast(projected).chunk(2, dim=1)
        update = update.sigmoid()
        h = update * upcast(state) + (1 - update) * candidate
        return h, h

    def scan(self, projected: Padded, state: State) -> tuple[Tensor, State]:
        update, candidate = upcast(projected.values).chunk(2, dim=2)
        update = update.sigmoid()
        outputs = linear_scan(update, (1 - update) * candidate, upcast(state))
        return outputs, projected._with(outputs).last()

    @property
    def _kernel_spec(self) -> KernelSpec | None:
        is_stock = all(
            getattr(type(self), name) is getattr(MinGRUCell, name) for name in ("project", "advance", "scan")
        )
        return KernelSpec(Equations.MIN_GRU, [self.weight_ih, self.bias_ih]) if is_stock else None
