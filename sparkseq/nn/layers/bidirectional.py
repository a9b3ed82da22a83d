"""A recurrent layer in each direction."""

import copy
from collections.abc import Callable, Sequence
from itertools import chain
from typing import Any

import torch
from torch import Tensor

from sparkseq.nn.layers.kernel_path import run_in_kernel
from sparkseq.nn.layers.layer import Layer
from sparkseq.nn.layers.recurrent import Recurrent
from sparkseq.nn.layouts import Padded, Sequences, as_padded
from sparkseq.nn.registry import register
from sparkseq.nn.sizes import Shape, expect_output
from sparkseq.nn.state import State, leaves, split_state
from sparkseq.nn.transforms import recomputation_context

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
        self.forward_layer = forward_layer
        self.backward_layer = backward_layer
        self.merge = merge

    @property
    def looks_ahead(self) -> bool:
        return True

    @property
    def output_size(self) -> int | None:
        forward_size = getattr(self.forward_layer, "output_size", None)
        backward_size = getattr(self.backward_layer, "output_size", None)
        if forward_size and backward_size and self.merge == "concat":
            return forward_size + backward_size
        return forward_size

    def forward(self, x: Sequences, state: State = None) -> tuple[Any, State]:
        batch, restore = as_padded(x, self.name)
        starts = split_state(state, 2, self.name, "direction")
        if found := self._in_one_call(batch, starts):
            outputs, finals = found
            return restore(outputs), tuple(finals)
        forward_output, forward_state = self.forward_layer(batch, starts[0])
        if type(self.backward_layer) is Recurrent:  # It reads backward in place, which saves four copies.
            backward_output, backward_state = self.backward_layer(batch, starts[1], _reverse=True)
        else:
            backward_output, backward_state = self.backward_layer(batch.reversed(), starts[1])
            backward_output = backward_output.reversed()
        self._merged_shape(forward_output.values.shape, backward_output.values.shape)
        merged = _MERGES[self.merge](forward_output.values, backward_output.values)
        return restore(batch._with(merged)), (forward_state, backward_state)

    def _in_one_call(self, batch: Padded, starts: Sequence[State]) -> tuple[Padded, list[State]] | None:
        """Where it can, the kernel writes both directions' outputs side by side, with a thread for each."""
        layers = [own for own in (self.forward_layer, self.backward_layer) if type(own) is Recurrent]
        if torch.compiler.is_compiling() or self.merge != "concat" or len(layers) < 2:
            return None
        if not all(layer._is_bare for layer in layers):
            return None
        with recomputation_context(chain([batch.values, batch.lengths], self.parameters(), leaves(starts))):
            runs = [layers[0]._bare_run(batch, starts[0], False), layers[1]._bare_run(batch, starts[1], True)]
            return run_in_kernel(runs, batch)

    def shapes(self, shape: Shape) -> tuple[Shape, Any]:
        forward_shape, forward_state = self.forward_layer.shapes(shape)
        backward_shape, backward_state = self.backward_layer.shapes(shape)
        return self._merged_shape(forward_shape, backward_shape), (forward_state, backward_state)

    def _merged_shape(self, forward: Shape, backward: Shape) -> Shape:
        if self.merge == "concat":
            return (*forward[:2], forward[2] + backward[2], *forward[3:])
        if forward != backward:
            raise ValueError(f"{self.name}: expected equal widths to {self.merge}, got {forward[2]} and {backward[2]}")
        return forward

    def state_widths(self) -> Any:
        return self.forward_layer.state_widths(), self.backward_layer.state_widths()

    def _expect_output(self, width: int) -> None:
        for layer in (self.forward_layer, self.backward_layer):
            expect_output(layer, width // 2 if self.merge == "concat" else width)
