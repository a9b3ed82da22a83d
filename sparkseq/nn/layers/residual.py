"""A residual, normalised block around a layer."""

from typing import Any

import torch
from torch import Tensor, nn

from sparkseq.nn.layers.bidirectional import Bidirectional
from sparkseq.nn.layers.dropout import Dropout
from sparkseq.nn.layers.layer import Layer
from sparkseq.nn.layers.recurrent import Recurrent
from sparkseq.nn.layouts import Padded, Sequences, as_padded
from sparkseq.nn.registry import register
from sparkseq.nn.sizes import Shape, Sized, expect_output
from sparkseq.nn.state import State


@register("residual.v1")
class Residual(Layer):
    """`h = norm(x + layer(x))`, and then `norm(h + feedforward(h))`. Its state is the layer's.

    Where the layer changes the width, `x` is first mapped to the new one. Each token is normalised by itself.

    feedforward: that network's hidden width, in multiples of the block's. 0 leaves it out.
    dropout: on what is added to `x`, and to `h`.
    """

    def __init__(
        self, layer: Layer, *, input_size: int | None = None, feedforward: int = 2, dropout: float = 0.0
    ) -> None:
        super().__init__()
        if not isinstance(layer, Layer):
            raise TypeError(f"Residual: expected a layer such as Recurrent(cell), got {type(layer).__name__}")
        if not (isinstance(feedforward, int) and feedforward >= 0):
            raise ValueError(f"Residual: expected a whole, non-negative feedforward, got {feedforward!r}")
        self.layer = layer
        first = layer.forward_layer if isinstance(layer, Bidirectional) else layer
        input_size = input_size or (first.cell.input_size if isinstance(first, Recurrent) else None)
        self.merge = _Merge(input_size, getattr(layer, "output_size", None), feedforward, dropout)

    @property
    def input_size(self) -> int | None:
        return self.merge.input_size

    @property
    def output_size(self) -> int | None:
        return self.merge.output_size

    def forward(self, x: Sequences, state: State = None) -> tuple[Any, State]:
        batch, restore = as_padded(x, self.name)
        outputs, state = self.layer(batch, state)
        both = Padded(torch.cat([batch.values, outputs.values], dim=2), batch.lengths)
        self.merge._expect_output(outputs.values.shape[2])
        self.merge._infer_input_size(batch.values, batch.values.shape[2])
        return restore(both._map_each_token(self.merge)), state

    def step(self, x: Tensor, state: State = None) -> tuple[Tensor, State]:
        output, state = self.layer.step(x, state)
        self.merge._infer_input_size(x, x.shape[1])
        return self.merge(torch.cat([x, output], dim=1)), state

    def shapes(self, shape: Shape) -> tuple[Shape, Any]:
        return self.layer.shapes(shape)

    def state_widths(self) -> Any:
        return self.layer.state_widths()

    def _expect_output(self, width: int) -> None:
        expect_output(self.layer, width)
        if size := getattr(self.layer, "output_size", None):
            self.merge._expect_output(size)


class _Merge(Sized):
    """All of the block but its layer. A token holds the layer's input and then its output, as channels."""

    def __init__(self, input_size: int | None, output_size: int | None, feedforward: int, dropout: float) -> None:
        super().__init__(input_size, output_size)
        self._multiple = feedforward
        self.dropout = Dropout(dropout)

    def build(self) -> None:
        width = self.output_size
        inner = self._multiple * self.output_size
        self.shortcut = nn.Identity() if self.input_size == width else nn.Linear(self.input_size, width, bias=False)
        self.norm = nn.LayerNorm(width)
        if inner:
            self.feedforward = nn.Sequential(nn.Linear(width, inner), nn.GELU(), nn.Linear(inner, width))
            self.second_norm = nn.LayerNorm(width)

    def forward(self, tokens: Tensor) -> Tensor:
        x, output = tokens.movedim(1, -1).split([self.input_size, self.output_size], dim=-1)
        h = self.norm(self.shortcut(x) + self.dropout(output))
        if self._multiple:
            h = self.second_norm(h + self.dropout(self.feedforward(h)))
        return h.movedim(-1, 1)
