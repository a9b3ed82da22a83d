"""A stack of recurrent layers."""

from collections.abc import Callable
from typing import Any

from torch import nn

from sparkseq.errors import suggest
from sparkseq.nn.bidirectional import Bidirectional
from sparkseq.nn.cell import Cell
from sparkseq.nn.gru import GRUCell
from sparkseq.nn.layouts import Padded, Sequences, as_padded
from sparkseq.nn.lstm import LSTMCell
from sparkseq.nn.recurrent import Recurrent
from sparkseq.nn.rnn import RNNCell

CELLS: dict[str, Callable[[int, int], Cell]] = {
    "lstm": LSTMCell,
    "gru": GRUCell,
    "rnn": RNNCell,
    "simplernn": RNNCell,
}


def cell_named(name: str) -> Callable[[int, int], Cell]:
    if name.lower() not in CELLS:
        raise ValueError(f'unknown cell "{name}".\n{suggest(name, CELLS, "The cells")}')
    return CELLS[name.lower()]


class RNNEncoder(nn.Module):
    """An optional embedding, then `layers` recurrent layers of the named cell, with dropout between them.

    It returns the last layer's outputs, and a tuple of every layer's final state.
    """

    def __init__(
        self,
        cell: str,
        *,
        input_size: int,
        hidden_size: int,
        layers: int = 1,
        bidirectional: bool = False,
        dropout: float = 0.0,
        embedding: nn.Module | None = None,
    ) -> None:
        super().__init__()
        if layers < 1:
            raise ValueError(f"RNNEncoder: expected at least 1 layer, got {layers}")
        self.embedding = embedding
        self.dropout = nn.Dropout(dropout)
        self.layers = nn.ModuleList()
        self.output_size = input_size
        for _ in range(layers):
            one_way = Recurrent(cell_named(cell)(self.output_size, hidden_size))
            layer = Bidirectional(one_way) if bidirectional else one_way
            self.layers.append(layer)
            self.output_size = layer.output_size

    def forward(self, x: Sequences, state: Any = None) -> tuple[Any, tuple[Any, ...]]:
        batch, restore = as_padded(x, "RNNEncoder")
        state = (None,) * len(self.layers) if state is None else state
        if len(state) != len(self.layers):
            raise ValueError(f"RNNEncoder: expected {len(self.layers)} states, one a layer, got {len(state)}")
        if self.embedding is not None:
            batch = Padded(self.embedding(batch.filled(0)), batch.lengths)
        finals: list[Any] = []
        for layer, start in zip(self.layers, state, strict=True):
            if finals:
                batch = Padded(self.dropout(batch.values), batch.lengths)
            batch, final = layer(batch, start)
            finals.append(final)
        return restore(batch), tuple(finals)
