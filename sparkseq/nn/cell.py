"""What a cell is: one time step of a recurrence."""

from abc import ABC, abstractmethod
from typing import ClassVar

import torch
from torch import Tensor, nn
from torch.nn import functional

from sparkseq.nn.layouts import Padded

State = Tensor | tuple[Tensor, ...]
"""A cell's state, batch first: `h`, or `(h, c)` for an LSTM."""


def parts(state: State) -> tuple[Tensor, ...]:
    return (state,) if isinstance(state, Tensor) else tuple(state)


def choose(rows: Tensor, chosen: State, otherwise: State) -> State:
    """`chosen` in the rows where `rows` is true, and `otherwise` in the rest."""
    if isinstance(chosen, Tensor):
        return chosen.where(rows.view(-1, *[1] * (chosen.dim() - 1)), parts(otherwise)[0])
    return tuple(parts(choose(rows, a, b))[0] for a, b in zip(chosen, otherwise, strict=True))


class Cell(nn.Module, ABC):
    """One time step, in two parts: `project` needs only the input, and `advance` needs the state too."""

    def __init__(self, input_size: int, hidden_size: int) -> None:
        super().__init__()
        self.input_size = input_size
        self.hidden_size = hidden_size

    def initial_state(self, x: Tensor) -> State:
        """The state before the first token, for the batch `x`."""
        return x.new_zeros(len(x), self.hidden_size)

    def project(self, x: Tensor) -> Tensor:
        """The work that depends on the input alone. It runs once, over all time steps."""
        return x

    @abstractmethod
    def advance(self, projected: Tensor, state: State) -> tuple[Tensor, State]:
        """One time step's output and the next state."""

    def forward(self, x: Tensor, state: State | None = None) -> tuple[Tensor, State]:
        return self.advance(self.project(x), self.initial_state(x) if state is None else state)

    def _scan(self, x: Padded, state: State) -> tuple[Tensor, State]:
        """The outputs and final state of a batch padded with zeros. Cells with a fused kernel override it."""
        outputs = []
        # `unbind` keeps the backward pass linear in the length, which indexing each time step would not.
        for projected, real in zip(self.project(x.values).unbind(1), x.mask.unbind(1), strict=True):
            output, advanced = self.advance(projected, state)
            state = choose(real, advanced, state)
            outputs.append(output)
        return torch.stack(outputs, dim=1), state

    def extra_repr(self) -> str:
        return f"{self.input_size}, {self.hidden_size}"


class GatedCell(Cell):
    """A cell whose gates are affine in the input and in `h`, with torch's weight layout."""

    gates: ClassVar[int]

    def __init__(self, input_size: int, hidden_size: int) -> None:
        super().__init__(input_size, hidden_size)
        width = self.gates * hidden_size
        self.weight_ih = nn.Parameter(torch.empty(width, input_size))
        self.weight_hh = nn.Parameter(torch.empty(width, hidden_size))
        self.bias_ih = nn.Parameter(torch.empty(width))
        self.bias_hh = nn.Parameter(torch.empty(width))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        for parameter in self.parameters(recurse=False):
            nn.init.uniform_(parameter, -(self.hidden_size**-0.5), self.hidden_size**-0.5)

    def project(self, x: Tensor) -> Tensor:
        return functional.linear(x, self.weight_ih, self.bias_ih)

    def _recur(self, h: Tensor) -> Tensor:
        return functional.linear(h, self.weight_hh, self.bias_hh)

    def _kernel_arguments(self, weight_ih: Tensor) -> tuple[list[Tensor], bool, int, float, bool, bool, bool]:
        """For torch's dense kernels: weights, biases, depth, dropout, train, bidirectional, batch first."""
        weights = [weight_ih, self.weight_hh, self.bias_ih, self.bias_hh]
        return weights, True, 1, 0.0, torch.is_grad_enabled(), False, True
