"""The decoder."""

from collections.abc import Sequence
from typing import Any

from sparkseq.nn.cells.stacked import StackedCell
from sparkseq.nn.layers.layer import Layer
from sparkseq.nn.layers.recurrent import Recurrent
from sparkseq.nn.layers.stack import Stack
from sparkseq.nn.registry import register


@register("rnn_decoder.v1")
class RNNDecoder(Stack):
    """Built as an `RNNEncoder` is, or from a `StackedCell`, in one direction. Layer i starts from state i."""

    def __init__(
        self,
        cell: str | Sequence[Layer] | StackedCell,
        *,
        input_size: int | None = None,
        hidden_size: int | None = None,
        **options: Any,
    ) -> None:
        if isinstance(cell, StackedCell):
            cell = [Recurrent(one) for one in cell.cells]  # type: ignore[arg-type]
        super().__init__(cell, input_size=input_size, hidden_size=hidden_size, **options)
        if self.looks_ahead:
            raise ValueError("RNNDecoder: expected layers of one direction, got one that would see the future")
