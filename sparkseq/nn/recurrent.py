"""A cell, run over time."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from sparkseq.nn.batch_norm import BatchNorm
from sparkseq.nn.cell import Cell
from sparkseq.nn.clock import Clock, Lap
from sparkseq.nn.kernel.scan import Scan, library_for
from sparkseq.nn.layer import Layer, Times
from sparkseq.nn.layouts import Padded, Ragged, Sequences, as_padded
from sparkseq.nn.penalties import Penalties, check_penalties, penalty_of
from sparkseq.nn.registry import register
from sparkseq.nn.sizes import Shape
from sparkseq.nn.stacked import StackedCell
from sparkseq.nn.state import State, choose, leaves, map_state
from sparkseq.nn.table import LookedUp
from sparkseq.nn.transfer import send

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
        check_penalties(penalties or {}, self.name)
        self.batch_norm, self.mask_zero, self.penalties = batch_norm, mask_zero, penalties
        self.input_dropout, self.recurrent_dropout = input_dropout, recurrent_dropout
        self.norm: BatchNorm | None = None
        self._clock = Clock()
        self._build_norm()

    @staticmethod
    def from_torch(module: nn.RNNBase) -> Layer:
        """A layer equal to a `torch.nn.RNN`, `LSTM` or `GRU`, with a copy of its weights. It is batch first."""
        from sparkseq.nn.from_torch import from_torch  # It builds the containers, which are made of this class.

        return from_torch(module, share=False)

    @property
    def name(self) -> str:
        return f"Recurrent({type(self.cell).__name__})"

    @property
    def output_size(self) -> int:
        return self.cell.hidden_size

    def forward(self, x: Sequences, state: State = None, *, _reverse: bool = False) -> tuple[Any, State]:
        lap = Lap(self._clock)
        batch, restore = as_padded(x, self.name)
        start = self.cell._start(batch.values, state, self.name, _AXES)
        self._build_norm()
        start = lap.open(start, [batch.values, *self.parameters()])
        outputs, final = self._scan(batch, start, _reverse)
        lap.close((outputs.values, final))
        return restore(outputs), final

    def step(self, x: Tensor, state: State = None) -> tuple[Tensor, State]:
        if self.batch_norm or self.mask_zero or (self.training and (self.input_dropout or self.recurrent_dropout)):
            return super().step(x, state)
        lap = Lap(self._clock)
        start = lap.open(self.cell._start(x, state, self.name, _AXES[:1]), [x, *self.parameters()])
        results = self.cell.advance(self.cell.project(x), start)
        lap.close(results)
        return results

    def _scan(self, batch: Padded, start: State, reverse: bool) -> tuple[Padded, State]:
        """By our own kernel where it applies, and else by torch."""
        values, parts = batch.values, leaves(start)
        kept = batch.mask & values.detach().flatten(2).bool().any(dim=2) if self.mask_zero else None
        if self.training and self.input_dropout:
            values = values * functional.dropout(values.new_ones(len(values), 1, *values.shape[2:]), self.input_dropout)
            batch = Padded(values, batch.lengths)
        drops_state = self.training and self.recurrent_dropout
        mask = functional.dropout(torch.ones_like(parts[0]), self.recurrent_dropout) if drops_state else None

        compiled = None if self.norm else self.cell._compiled
        if not (compiled and (library := library_for(values, parts, compiled[1]))):
            return self._in_torch(batch, start, kept, mask, reverse)
        stacked = torch.stack(parts, dim=1)

        def as_state(parts: Tensor) -> State:
            return parts[:, 0] if isinstance(start, Tensor) else (parts[:, 0], parts[:, 1])

        def in_torch() -> tuple[Tensor, Tensor]:
            outputs, final = self._in_torch(batch, as_state(stacked), kept, mask, reverse)
            return outputs.values, torch.stack(leaves(final), dim=1)

        x, lookup = (batch.table, batch.lookup) if isinstance(batch, LookedUp) else (values, None)
        scan = Scan(library, compiled[0], batch.mask if kept is None else kept, lookup, reverse, mask, in_torch)
        outputs, final = scan(x, stacked, compiled[1])
        return Padded(outputs, batch.lengths), map_state(Tensor.clone, as_state(final))

    def _in_torch(
        self, batch: Padded, start: State, kept: Tensor | None, mask: Tensor | None, reverse: bool
    ) -> tuple[Padded, State]:
        """Tokens that are not `kept` are taken out first, so the fused kernels and batch_norm need not know."""
        x = batch if kept is None else Ragged(batch.values[kept], kept.sum(dim=1)).to_padded()
        outputs, final = self._run(x.reversed() if reverse else x, start, mask)
        outputs = outputs.reversed() if reverse else outputs
        if kept is None:
            return outputs, final
        spread = outputs.values.new_zeros(*kept.shape, *outputs.values.shape[2:])
        return Padded(spread.index_put((kept,), outputs.to_ragged().values), batch.lengths), final

    def _run(self, batch: Padded, start: State, mask: Tensor | None) -> tuple[Padded, State]:
        lengths = batch.lengths
        if self.cell._is_fused and lengths.any() and mask is None and not self.norm:
            # Zeroed first: a NaN in the padding would otherwise reach the weights' gradients.
            outputs, final = self._fused(Padded(batch.filled(0), lengths), start)
            if not lengths.all():
                final = choose(send(lengths > 0, batch.values.device), final, start)
            return Padded(Padded(outputs, lengths).filled(0), lengths), final
        tokens, final = self._loop(batch.to_ragged(), start, mask)
        return tokens.to_padded(batch.total_length), final

    def _fused(self, x: Padded, start: State) -> tuple[Tensor, State]:
        """Left to autocast, the dense kernels would pick a type of their own, or one that the processor lacks."""
        kind = x.values.device.type
        if not (torch.amp.is_autocast_available(kind) and torch.is_autocast_enabled(kind)):
            return self.cell._fused(x, start)
        low, usual = torch.get_autocast_dtype(kind), leaves(start)[0].dtype
        with torch.autocast(kind, enabled=False):
            outputs, final = self.cell._fused(
                Padded(x.values.to(low), x.lengths), map_state(lambda s: s.to(low), start)
            )
        return outputs.to(usual), map_state(lambda part: part.to(usual), final)

    def _loop(self, x: Ragged, state: State, mask: Tensor | None) -> tuple[Ragged, State]:
        """Takes one time step even with no tokens, so that an idle rank's graph has the same sums as the others'."""
        projected = self.cell.project(x.values)
        steps = Ragged(self.norm(projected) if self.norm else projected, x.lengths).to_padded(max(x.longest, 1))
        everyone = int(x.lengths.min()) if len(x.lengths) else 0
        outputs = []
        # `unbind` keeps the backward pass linear in the length, which indexing each time step would not.
        for time, (token, real) in enumerate(zip(steps.values.unbind(1), steps.mask.unbind(1), strict=True)):
            if mask is None:
                output, advanced = self.cell.advance(token, state)
            else:
                output, advanced = self.cell.advance_with_dropout(token, state, mask)
            state = advanced if time < everyone else choose(real, advanced, state)
            outputs.append(output)
        return Padded(torch.stack(outputs, dim=1), x.lengths).to_ragged(), state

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
        return Times(self._clock.forward, self._clock.backward)

    def reset_times(self) -> None:
        self._clock.forward = self._clock.backward = 0.0
