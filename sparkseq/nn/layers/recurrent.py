"""A cell, run over time."""

from collections.abc import Mapping
from itertools import chain
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from sparkseq.nn.cells.cell import Cell
from sparkseq.nn.cells.min_gru import MinGRUCell
from sparkseq.nn.cells.stacked import StackedCell
from sparkseq.nn.kernel.scan import Direction
from sparkseq.nn.layers.batch_norm import BatchNorm
from sparkseq.nn.layers.from_torch import from_torch
from sparkseq.nn.layers.kernel_path import CellRun, run_in_kernel
from sparkseq.nn.layers.layer import Layer, Times
from sparkseq.nn.layers.penalties import Penalties, check_penalties, penalty_of
from sparkseq.nn.layers.timing import CallTimer, TimeTotals
from sparkseq.nn.layers.torch_path import TorchPath
from sparkseq.nn.layouts import Padded, Sequences, as_padded
from sparkseq.nn.registry import register
from sparkseq.nn.sizes import Shape
from sparkseq.nn.state import State, leaves, map_state
from sparkseq.nn.transforms import has_hooks, recomputation_context

_AXES = ("batch", "time")


@register("recurrent.v1")
class Recurrent(Layer):
    """Runs `cell` over each sequence, and returns the outputs and the state after its last token.

    batch_norm: normalise the cell's projected input over the real tokens. True, or options from among `eps`,
        `momentum`, and the initial `weight` and `bias`.
    mask_zero: a token of all zeros gives a zero output, and leaves the state as it was.
    input_dropout, recurrent_dropout: on the input and on the state, with one mask for all of a sequence.
    penalties: L1 and L2 rates, which `penalty()` applies.
    """

    def __init__(
        self,
        cell: Cell,
        *,
        batch_norm: bool | Mapping[str, Any] = False,
        mask_zero: bool = False,
        input_dropout: float = 0.0,
        recurrent_dropout: float = 0.0,
        penalties: Penalties | None = None,
    ) -> None:
        super().__init__()
        if isinstance(cell, StackedCell):
            raise TypeError(
                "Recurrent: expected one cell, got a StackedCell, which is for decoding. Stack layers instead, as in "
                "RNNEncoder([Recurrent(a), Recurrent(b)]), so that each runs over all time steps at once."
            )
        if not isinstance(cell, Cell):
            got = (
                f"the class {cell.__name__}"
                if isinstance(cell, type)
                else f"{type(cell).__module__}.{type(cell).__name__}"
            )
            raise TypeError(f"Recurrent: expected an instance of sparkseq.nn.Cell, got {got}")
        self.cell = cell
        if batch_norm and type(cell).project is Cell.project:
            raise ValueError(
                f"{self.name}: batch_norm normalises the work that depends on the input alone, and this cell declares "
                "none. Add a `project` method to it."
            )
        if not (0 <= input_dropout < 1 and 0 <= recurrent_dropout < 1):
            raise ValueError(f"{self.name}: expected dropouts in [0, 1), got {input_dropout} and {recurrent_dropout}")
        if recurrent_dropout and isinstance(cell, MinGRUCell):
            raise ValueError(f"{self.name}: this cell has no recurrent product to drop out of. Use input_dropout.")
        check_penalties(penalties or {}, self.name)
        if penalties and any(penalties.get("recurrent", {}).values()) and isinstance(cell, MinGRUCell):
            raise ValueError(f"{self.name}: this cell has no recurrent weights to penalise. Use the penalty `input`.")
        self.batch_norm = batch_norm
        self.mask_zero = mask_zero
        self.penalties = penalties
        self.input_dropout = input_dropout
        self.recurrent_dropout = recurrent_dropout
        self.norm: BatchNorm | None = None
        self._totals = TimeTotals()
        self._build_norm()

    @staticmethod
    def from_torch(module: nn.RNNBase) -> Layer:
        """A layer equal to a `torch.nn.RNN`, `LSTM` or `GRU`, with a copy of its weights. It is batch first."""
        return from_torch(module, share=False)

    @property
    def name(self) -> str:
        return f"Recurrent({type(self.cell).__name__})"

    @property
    def output_size(self) -> int:
        return self.cell.hidden_size

    def forward(self, x: Sequences, state: State = None, *, _reverse: bool = False) -> tuple[Any, State]:
        if torch.compiler.is_dynamo_compiling() and not torch.compiler.is_exporting():
            # As for torch's own recurrent modules: a compiled graph would hold every time step, for each length anew.
            return torch.compiler.disable(self._forward)(x, state, _reverse)
        return self._forward(x, state, _reverse)

    def _forward(self, x: Sequences, state: State, reverse: bool) -> tuple[Any, State]:
        batch, restore = as_padded(x, self.name)
        start = self._start(batch, state)
        self._build_norm()
        with recomputation_context(chain([batch.values, batch.lengths], self.parameters(), leaves(start))):
            self.cell._run_weight_hooks()
            outputs, final = self._scan(batch, start, reverse)
        return restore(outputs), final

    def _start(self, batch: Padded, state: State) -> State:
        """The checked state to start from. It stays None if it is zeros, which the kernel needs no tensor for."""
        if state is None and self.cell._starts_at_zero and not self.recurrent_dropout:
            self.cell._check_input(batch.values, self.name, _AXES)
            return None
        return self.cell._prepare_state(batch.values, state, self.name, _AXES)

    @property
    def _has_active_options(self) -> bool:
        has_dropout = self.training and (self.input_dropout or self.recurrent_dropout)
        return bool(self.batch_norm or self.mask_zero or has_dropout)

    @property
    def _is_bare(self) -> bool:
        """Whether a call does nothing but run the cell, so that its caller may do that in its place."""
        return not (self._has_active_options or has_hooks(self) or self.cell._forward_pre_hooks)

    def _bare_run(self, batch: Padded, state: State, reverse: bool) -> CellRun:
        return CellRun(self.cell, self._start(batch, state), Direction(reverse, None), self._totals)

    def step(self, x: Tensor, state: State = None) -> tuple[Tensor, State]:
        if self._has_active_options:
            return super().step(x, state)
        timer = CallTimer(self._totals)
        start = timer.start(self.cell._prepare_state(x, state, self.name, _AXES[:1]), [x, *self.parameters()])
        self.cell._run_weight_hooks()
        results = self.cell.advance(self.cell.project(x), start)
        timer.stop(results)
        return results

    def _scan(self, batch: Padded, start: State, reverse: bool) -> tuple[Padded, State]:
        """Run the cell over the batch: in the compiled kernel where that applies, and else on the torch path."""
        values = batch.values
        kept = None
        if self.mask_zero:
            kept = batch.mask & values.detach().flatten(2).bool().any(dim=2)
        if self.training and self.input_dropout:
            ones = values.new_ones(values.shape[0], 1, *values.shape[2:])
            batch = batch._with(values * functional.dropout(ones, self.input_dropout))
        dropout_mask = None
        if self.training and self.recurrent_dropout:
            dropout_mask = functional.dropout(torch.ones_like(leaves(start)[0]), self.recurrent_dropout)

        run = CellRun(self.cell, start, Direction(reverse, dropout_mask), self._totals)
        if not self.norm and (found := run_in_kernel([run], batch, kept)):
            outputs, (final,) = found
            return outputs, final
        if start is None:
            start = self.cell._initial_state_for(values, _AXES)
        timer = CallTimer(self._totals)
        start = timer.start(start, chain([values], self.parameters()))
        outputs, final = TorchPath(self.cell, self.norm, dropout_mask, reverse)(batch, start, kept)
        timer.stop((outputs.values, final))
        return outputs, final

    def _build_norm(self) -> None:
        if self.batch_norm and self.norm is None and self.cell.is_built:
            like = next(self.cell.parameters(), torch.zeros(()))
            with torch.no_grad():
                width = self.cell.project(like.new_zeros(self._token_shape(self.cell.input_size))).shape[1]
            options = self.batch_norm if isinstance(self.batch_norm, Mapping) else {}
            self.norm = BatchNorm(width, **options).to(like).train(self.training)

    def _token_shape(self, width: int) -> Shape:
        return (1, width, *[1] * (self.cell.dims or 0))

    def shapes(self, shape: Shape) -> tuple[Shape, Any]:
        self.cell._check_rank(tuple(shape), self.name, _AXES)
        if self.cell.input_size:
            self.cell._check_width(tuple(shape), self.name, _AXES)
        state = self.cell.initial_state(torch.empty(1, *shape[2:], device="meta"))
        return (*shape[:2], self.output_size, *shape[3:]), map_state(lambda part: (shape[0], *part.shape[1:]), state)

    def state_widths(self) -> Any:
        token = torch.empty(self._token_shape(self.cell.input_size or 1), device="meta")
        return map_state(lambda part: part.shape[1], self.cell.initial_state(token))

    def _expect_output(self, width: int) -> None:
        self.cell._expect_output(width)

    def penalty(self) -> Tensor:
        return penalty_of(self.cell, self.penalties or {})

    def times(self) -> Times:
        return Times(self._totals.forward, self._totals.backward)

    def reset_times(self) -> None:
        self._totals.forward = self._totals.backward = 0.0


def stop_timing(module: nn.Module) -> None:
    """For a module whose `times` nobody reads. Off the kernel, timing adds a dozen operations to each call."""
    for part in module.modules():
        if isinstance(part, Recurrent):
            part._totals.is_wanted = False
