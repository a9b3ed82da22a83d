"""From an encoder's final states to a decoder's first."""

from typing import Any

import torch
from torch import nn

from sparkseq.nn.layers.linear import Linear
from sparkseq.nn.registry import register
from sparkseq.nn.sizes import token_output_shape
from sparkseq.nn.state import State, leaves, map_state

_KINDS = ("identity", "dense", "dense_tanh")


@register("bridge.v1")
class Bridge(nn.Module):
    """`identity` passes each state on as it is. The other kinds see all the states side by side, and their result
    is cut into the decoder's: `dense`, `dense_tanh`, or a module from the one total width to the other.
    """

    def __init__(self, kind: str | nn.Module = "identity") -> None:
        super().__init__()
        if not isinstance(kind, nn.Module) and kind not in _KINDS:
            raise ValueError(f"Bridge: expected {', '.join(_KINDS)} or a module, got {kind!r}")
        self.kind = kind
        self.dense: Linear | None = None
        self._widths: Any = None

    def connect(self, encoder: Any, decoder: Any) -> None:
        """Fit the bridge between states of these widths, as `state_widths` gives them."""
        given, needed = sum(leaves(encoder)), sum(leaves(decoder))
        if isinstance(self.kind, nn.Module):
            if (made := token_output_shape(self.kind, (given,))) != (needed,):
                raise ValueError(f"Bridge: expected its module to map {given} features to {needed}, got {made}")
        elif self.kind != "identity":
            if self.dense is None:
                self.dense = Linear(given, needed)
        elif encoder != decoder:
            raise ValueError(
                f"Bridge: the decoder expects states of the sizes {decoder}, and the encoder gives {encoder}. "
                'Make them alike, or use Bridge("dense").'
            )
        self._widths = decoder

    def forward(self, state: State) -> State:
        if self.kind == "identity":
            return state
        if self._widths is None:
            raise ValueError("Bridge: its sizes are not set. Put it in a Seq2seq, or call connect.")
        layer = self.kind if isinstance(self.kind, nn.Module) else self.dense
        assert layer is not None
        # Channels go last, so that a convolutional state is mapped at each position.
        mapped = layer(torch.cat(leaves(state), dim=1).movedim(1, -1)).movedim(-1, 1)
        if self.kind == "dense_tanh":
            mapped = mapped.tanh()
        pieces = iter(mapped.split(leaves(self._widths), dim=1))
        return map_state(lambda _: next(pieces), self._widths)
