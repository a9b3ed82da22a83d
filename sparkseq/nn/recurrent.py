"""A cell, run over time."""

from typing import Any

from torch import Tensor, nn

from sparkseq.nn.cell import Cell, State, choose, parts
from sparkseq.nn.layouts import Padded, Sequences, as_padded


class Recurrent(nn.Module):
    """Runs `cell` over each sequence, and returns the outputs and the state after its last token.

    Outputs at the padding are zero. A sequence of length 0 returns the state it was given.
    """

    def __init__(self, cell: Cell) -> None:
        super().__init__()
        self.cell = cell

    @property
    def output_size(self) -> int:
        return self.cell.hidden_size

    def forward(self, x: Sequences, state: State | None = None) -> tuple[Any, State]:
        batch, restore = as_padded(x, self._name)
        values, lengths = batch.values, batch.lengths
        start = self._start(values, state, ("batch", "time"))
        if not lengths.any():
            return restore(Padded(values.new_zeros(*values.shape[:2], self.output_size), lengths)), start
        # Zeroed first: a NaN in the padding would otherwise reach the weights' gradients.
        outputs, final = self.cell._scan(Padded(batch.filled(0), lengths), start)
        if not lengths.all():
            final = choose((lengths > 0).to(values.device), final, start)
        return restore(Padded(Padded(outputs, lengths).filled(0), lengths)), final

    def step(self, x: Tensor, state: State | None = None) -> tuple[Tensor, State]:
        """Advance by one time step. `x` is (batch, features)."""
        return self.cell(x, self._start(x, state, ("batch",)))

    @property
    def _name(self) -> str:
        return f"Recurrent({type(self.cell).__name__})"

    def _start(self, x: Tensor, state: State | None, axes: tuple[str, ...]) -> State:
        """The state to start from, once the shapes of `x` and `state` are known to fit."""
        if x.dim() != len(axes) + 1 or x.shape[-1] != self.cell.input_size:
            expected = f"({', '.join(axes)}, {self.cell.input_size})"
            raise ValueError(f"{self._name}: expected input of shape {expected}, got {tuple(x.shape)}")
        initial = self.cell.initial_state(x)
        if state is None:
            return initial
        wanted, got = ([tuple(getattr(part, "shape", ())) for part in parts(s)] for s in (initial, state))
        if wanted != got:
            raise ValueError(f"{self._name}: expected a state of the shapes {wanted}, got {got}")
        return state
