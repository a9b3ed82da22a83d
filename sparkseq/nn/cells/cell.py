"""What a cell is: one time step of a recurrence."""

from abc import abstractmethod
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.prune import BasePruningMethod
from torch.nn.utils.spectral_norm import SpectralNorm
from torch.nn.utils.weight_norm import WeightNorm

from sparkseq.nn.cells.precision import upcast
from sparkseq.nn.kernel.library import KernelSpec
from sparkseq.nn.layouts import Padded
from sparkseq.nn.sizes import Sized
from sparkseq.nn.state import State, checked_state
from sparkseq.nn.transforms import is_recorded


class Cell(Sized):
    """One time step, in two parts: `project` needs only the input, and `advance` needs the state too.

    A token is (features,), or (channels, *grid) for a frame or a volume. A cell that makes its weights in
    `build` may have its sizes inferred.
    """

    dims: int | None = None
    """The axes of a token's grid: 0 for vectors, 2 for frames, 3 for volumes, or None for any of these."""

    def __init__(self, input_size: int | None = None, hidden_size: int | None = None) -> None:
        super().__init__(input_size, hidden_size)

    @property
    def hidden_size(self) -> int:
        return self.output_size

    def initial_state(self, x: Tensor) -> State:
        """The state before the first token, given one time step `x` of the batch."""
        return x.new_zeros(x.shape[0], self.hidden_size, *x.shape[2:])

    def project(self, x: Tensor) -> Tensor:
        """The work that depends on the input alone. It runs once, on all the tokens together."""
        return x

    @abstractmethod
    def advance(self, projected: Tensor, state: State) -> tuple[Tensor, State]:
        """One time step's output and the next state."""

    def advance_with_dropout(self, projected: Tensor, state: State, mask: Tensor) -> tuple[Tensor, State]:
        """`advance`, with the first tensor of the state seen through a dropout mask.

        A cell that carries that tensor forward must override this, or the mask's scale compounds.
        """
        if isinstance(state, Tensor):
            return self.advance(projected, state * mask)
        return self.advance(projected, (state[0] * mask, *state[1:]))

    def forward(self, x: Tensor, state: State = None) -> tuple[Tensor, State]:
        state = self._prepare_state(x, state, type(self).__name__, ("batch",))
        return self.advance(self.project(x), state)

    step = forward

    def _run_weight_hooks(self) -> None:
        """Run the pre-hooks of torch's pruning and older norms, because a layer bypasses the cell's `__call__`."""
        for hook in self._forward_pre_hooks.values():
            if isinstance(hook, (BasePruningMethod, SpectralNorm, WeightNorm)):
                hook(self, ())

    def _prepare_state(self, x: Tensor, state: State, layer: str, axes: tuple[str, ...]) -> State:
        """The state to start from, once `x`, whose leading axes are `axes`, and `state` are known to fit."""
        self._check_input(x, layer, axes)
        return checked_state(state, self._initial_state_for(x, axes), layer)

    def _initial_state_for(self, x: Tensor, axes: tuple[str, ...]) -> State:
        return self.initial_state(x.new_zeros(()).expand(x.shape[0], *x.shape[len(axes) :]))

    def _check_input(self, x: Tensor, layer: str, axes: tuple[str, ...]) -> None:
        shape = tuple(x.shape)
        self._check_rank(shape, layer, axes)
        self._infer_input_size(x, shape[len(axes)])
        self._check_width(shape, layer, axes)

    def _check_rank(self, shape: tuple[Any, ...], layer: str, axes: tuple[str, ...]) -> None:
        ranks = [len(axes) + 1 + dims for dims in ((0, 2, 3) if self.dims is None else (self.dims,))]
        if len(shape) not in ranks:
            token = {0: "features", 2: "channels, height, width", 3: "channels, depth, height, width", None: "..."}
            expected = f"rank {' or '.join(map(str, ranks))}, ({', '.join(axes)}, {token[self.dims]})"
            raise ValueError(f"{layer}: expected input of {expected}, got {shape}")

    def _check_width(self, shape: tuple[Any, ...], layer: str, axes: tuple[str, ...]) -> None:
        if shape[len(axes)] != self.input_size:
            expected = f"({', '.join(axes)}, {self.input_size}{', ...' if len(shape) > len(axes) + 1 else ''})"
            raise ValueError(f"{layer}: expected input of shape {expected}, got {shape}")

    @property
    def _starts_at_zero(self) -> bool:
        return type(self).initial_state is Cell.initial_state

    @property
    def _is_fused(self) -> bool:
        """Whether `_run_fused` computes what this cell does."""
        return False

    def _run_fused(self, x: Padded, is_token: Tensor, state: State) -> tuple[Tensor, State]:
        """The outputs and final states of a batch padded with zeros, by one call of torch's fused kernel.

        `is_token` is the batch's mask, as (batch, total_length, 1).
        """
        raise NotImplementedError

    @property
    def _kernel_spec(self) -> KernelSpec | None:
        """This cell's equations and weights, if our own kernel has them."""
        return None


class GatedCell(Cell):
    """A cell whose gates are affine in the input and in `h`, with torch's weight layout."""

    dims = 0
    gates: ClassVar[int]

    def build(self) -> None:
        width = self.gates * self.hidden_size
        self.weight_ih = nn.Parameter(torch.empty(width, self.input_size))
        self.weight_hh = nn.Parameter(torch.empty(width, self.hidden_size))
        self.bias_ih = nn.Parameter(torch.empty(width))
        self.bias_hh = nn.Parameter(torch.empty(width))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        for parameter in self.parameters(recurse=False):
            nn.init.uniform_(parameter, -(self.hidden_size**-0.5), self.hidden_size**-0.5)

    def project(self, x: Tensor) -> Tensor:
        return functional.linear(x, self.weight_ih, self.bias_ih)

    def _project_hidden(self, h: Tensor) -> Tensor:
        return upcast(functional.linear(h, self.weight_hh, self.bias_hh))

    def _has_equations_of(self, stock: type[Cell]) -> bool:
        """Whether this cell has the equations of `stock`. A kernel would ignore a subclass's changes to them."""
        methods = ("project", "advance", "advance_with_dropout")
        return all(getattr(type(self), name) is getattr(stock, name) for name in methods)

    @property
    def _weights(self) -> list[Tensor]:
        return [self.weight_ih, self.weight_hh, self.bias_ih, self.bias_hh]

    def _fused_arguments(self, x: Tensor, weight_ih: Tensor) -> tuple[list[Tensor], bool, int, float, bool, bool, bool]:
        """Arguments of torch's fused kernels: weights, biases, depth, dropout, train, bidirectional, batch first."""
        weights = [weight_ih, self.weight_hh, self.bias_ih, self.bias_hh]
        weights = [weight if weight.dtype == x.dtype else weight.to(x.dtype) for weight in weights]
        if x.is_cuda:  # cuDNN wants them end to end in one buffer, and warns if it has to make that itself.
            flat = torch.cat([weight.flatten() for weight in weights]).split([weight.numel() for weight in weights])
            weights = [part.view_as(weight) for part, weight in zip(flat, weights, strict=True)]
        return weights, True, 1, 0.0, is_recorded() or torch.is_grad_enabled(), False, True
