"""A recurrent layer in each direction."""

import copy
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from sparkseq.nn.cell import State
from sparkseq.nn.layouts import Padded, Sequences, as_padded
from sparkseq.nn.recurrent import Recurrent

_MERGES: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "concat": lambda a, b: torch.cat([a, b], dim=2),
    "sum": torch.add,
    "product": torch.mul,
    "mean": lambda a, b: (a + b) / 2,
}


class Bidirectional(nn.Module):
    """Runs one layer forward and another over each sequence reversed within its own length.

    Without `backward_layer`, a copy of `forward_layer` with fresh weights is used. The state is the pair
    of the two layers' states.
    """

    def __init__(
        self, forward_layer: Recurrent, backward_layer: Recurrent | None = None, *, merge: str = "concat"
    ) -> None:
        super().__init__()
        if merge not in _MERGES:
            raise ValueError(f'Bidirectional: unknown merge "{merge}". The merges: {", ".join(_MERGES)}')
        if backward_layer is None:
            backward_layer = copy.deepcopy(forward_layer)
            for module in backward_layer.modules():
                if reset := getattr(module, "reset_parameters", None):
                    reset()
        self.forward_layer, self.backward_layer, self.merge = forward_layer, backward_layer, merge

    @property
    def output_size(self) -> int:
        ahead = self.forward_layer.output_size
        return ahead + self.backward_layer.output_size if self.merge == "concat" else ahead

    def forward(self, x: Sequences, state: Any = None) -> tuple[Any, tuple[State, State]]:
        batch, restore = as_padded(x, "Bidirectional")
        state = (None, None) if state is None else state
        if len(state) != 2:
            raise ValueError(f"Bidirectional: expected 2 states, one per direction, got {len(state)}")
        ahead, ahead_state = self.forward_layer(batch, state[0])
        back, back_state = self.backward_layer(batch.reversed(), state[1])
        merged = _MERGES[self.merge](ahead.values, back.reversed().values)
        return restore(Padded(merged, batch.lengths)), (ahead_state, back_state)
