"""A recurrent layer in each direction."""

import copy
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from sparkseq.nn.layers.layer import Layer
from sparkseq.nn.layers.recurrent import Recurrent
from sparkseq.nn.layouts import Padded, Sequences, as_padded
from sparkseq.nn.registry import register
from sparkseq.nn.sizes import Shape, expect_output
from sparkseq.nn.state import State, one_for_each

_MERGES: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "concat": lambda a, b: torch.cat([a, b], dim=2),
    "sum": torch.add,
    "product": torch.mul,
    "mean": lambda a, b: (a + b) / 2,
}


@register("bidirectional.v1")
class Bidirectional(Layer):
    """Runs one layer forward and another over each sequence reversed within its own length.

    Without `backward_layer`, a copy of `forward_layer` with fresh weights is used. The state is the pair
    of the two layers' states.
    """

    def __init__(self, forward_layer: Layer, backward_layer: Layer | None = None, *, merge: str = "concat") -> None:
        super().__init__()
        if merge not in _MERGES:
            raise ValueError(f'Bidirectional: unknown merge "{merge}". The merges: {", ".join(_MERGES)}')
        for layer in (forward_layer, backward_layer or forward_layer):
            if not isinstance(layer, Layer):
                raise TypeError(f"Bidirectional: expected a layer such as Recurrent(cell), got {type(layer).__name__}")
        if backward_layer is None:
            backward_layer = copy.deepcopy(forward_layer)
            backward_layer.reset_parameters()
        self.forward_layer, self.backward_layer, self.merge = forward_layer, backward_layer, merge

    @property
    def looks_ahead(self) -> bool:
        return True

    @property
    def output_size(self) -> int | None:
        ahead, back = (getattr(layer, "output_size", None) for layer in (self.forward_layer, self.backward_layer))
        return ahead + back if ahead and back and self.merge == "concat" else ahead

    def forward(self, x: Sequences, state: State = None) -> tuple[Any, State]:
        batch, restore = as_padded(x, self.name)
        starts = one_for_each(state, 2, self.name, "direction")
        ahead, ahead_state = self.forward_layer(batch, starts[0])
        if type(self.backward_layer) is Recurrent:  # It reads backward in place, which saves four copies.
            back, back_state = self.backward_layer(batch, starts[1], _reverse=True)
        else:
            back, back_state = self.backward_layer(batch.reversed(), starts[1])
            back = back.reversed()
        self._merged_shape(ahead.values.shape, back.values.shape)
        merged = _MERGES[self.merge](ahead.values, back.values)
        return restore(Padded(merged, batch.lengths)), (ahead_state, back_state)

    def shapes(self, shape: Shape) -> tuple[Shape, Any]:
        (ahead, ahead_state), (back, back_state) = self.forward_layer.shapes(shape), self.backward_layer.shapes(shape)
        return self._merged_shape(ahead, back), (ahead_state, back_state)

    def _merged_shape(self, ahead: Shape, back: Shape) -> Shape:
        if self.merge == "concat":
            return (*ahead[:2], ahead[2] + back[2], *ahead[3:])
        if ahead != back:
            raise ValueError(f"{self.name}: expected equal widths to {self.merge}, got {ahead[2]} and {back[2]}")
        return ahead

    def state_widths(self) -> Any:
        return self.forward_layer.state_widths(), self.backward_layer.state_widths()

    def _expect_output(self, width: int) -> None:
        for layer in (self.forward_layer, self.backward_layer):
            expect_output(layer, width // 2 if self.merge == "concat" else width)
