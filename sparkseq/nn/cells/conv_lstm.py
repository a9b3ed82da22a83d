"""The convolutional LSTM, over frames or volumes."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from sparkseq.nn.cells.activations import FunctionLike, as_module
from sparkseq.nn.cells.cell import Cell
from sparkseq.nn.cells.lstm import lstm_update
from sparkseq.nn.cells.precision import upcast
from sparkseq.nn.registry import register
from sparkseq.nn.state import State


@register("conv_lstm_cell.v1")
class ConvLSTMCell(Cell):
    """An LSTM whose products are convolutions with "same" padding. Its sizes count channels.

    The state's kernel is the input's unless it is given. Peepholes have one weight for each channel.
    """

    dims: int

    def __init__(
        self,
        input_size: int | None = None,
        hidden_size: int | None = None,
        *,
        kernel_size: int | Sequence[int] = 3,
        state_kernel_size: int | Sequence[int] | None = None,
        dims: int = 2,
        peepholes: bool = False,
        gate_activation: FunctionLike = "sigmoid",
    ) -> None:
        super().__init__(input_size, hidden_size)
        if dims not in (2, 3):
            raise ValueError(f"ConvLSTMCell: expected dims of 2 (frames) or 3 (volumes), got {dims}")
        self.dims = dims
        self.peepholes = peepholes
        self.gate_activation = as_module(gate_activation)
        sizes = (kernel_size, kernel_size if state_kernel_size is None else state_kernel_size)
        self._kernels = [(size,) * dims if isinstance(size, int) else tuple(size) for size in sizes]
        if any(len(kernel) != dims or min(kernel) < 1 for kernel in self._kernels):
            raise ValueError(f"ConvLSTMCell: expected kernels of {dims} positive sizes, got {self._kernels}")

    def build(self) -> None:
        width = 4 * self.hidden_size
        self.weight_ih = nn.Parameter(torch.empty(width, self.input_size, *self._kernels[0]))
        self.weight_hh = nn.Parameter(torch.empty(width, self.hidden_size, *self._kernels[1]))
        self.bias = nn.Parameter(torch.empty(width))
        self.weight_peephole = nn.Parameter(torch.empty(3, self.hidden_size)) if self.peepholes else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        for weight in self.parameters(recurse=False):
            inputs = weight[0].numel() if weight.dim() > 2 else self.hidden_size
            nn.init.uniform_(weight, -(inputs**-0.5), inputs**-0.5)

    def initial_state(self, x: Tensor) -> State:
        return super().initial_state(x), super().initial_state(x)

    def project(self, x: Tensor) -> Tensor:
        return self._convolve(x, self.weight_ih, self.bias)

    def advance(self, projected: Tensor, state: State) -> tuple[Tensor, State]:
        h, c = state
        gates = projected + upcast(self._convolve(h, self.weight_hh, None))
        return lstm_update(gates, c, self.gate_activation, self.weight_peephole)

    def _convolve(self, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        return (functional.conv2d if self.dims == 2 else functional.conv3d)(x, weight, bias, padding="same")
