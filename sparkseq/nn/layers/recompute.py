"""Recomputing the kernel's forward pass with torch's operations, for the backward passes that the kernel cannot do."""

from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

from sparkseq.nn.cells.cell import Cell
from sparkseq.nn.cells.gru import GRUCell
from sparkseq.nn.cells.lstm import LSTMCell
from sparkseq.nn.cells.min_gru import MinGRUCell
from sparkseq.nn.cells.peephole_lstm import PeepholeLSTMCell
from sparkseq.nn.cells.rnn import RNNCell
from sparkseq.nn.kernel.library import Equations
from sparkseq.nn.kernel.scan import Scan
from sparkseq.nn.layers.loops import over_positions
from sparkseq.nn.state import leaves

_CELLS: dict[Equations, Callable[[], Cell]] = {
    Equations.RNN: RNNCell,
    Equations.LSTM: LSTMCell,
    Equations.PEEPHOLE_LSTM: PeepholeLSTMCell,
    Equations.GRU: GRUCell,
    Equations.GRU_RESET_BEFORE: partial(GRUCell, reset_after=False),
    Equations.MIN_GRU: MinGRUCell,
}


def recompute(scan: Scan, x: Tensor, state: Tensor, weights: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
    """What `scan(x, state, weights)` gives. It does not read the layer, whose weights may have been replaced."""
    cell = _CELLS[scan.equations]()  # Without sizes, it makes no weights of its own.
    cell.input_size = x.shape[-1]
    cell.output_size = state.shape[2]
    for name, weight in zip(scan.equations.weights, weights, strict=True):
        setattr(cell, "weight_peephole" if name == "peepholes" else name, weight)
    values = x if scan.lookup is None else functional.embedding(scan.lookup, x)
    start = state[:, 0] if state.shape[1] == 1 else state.unbind(1)
    outputs, final = over_positions(cell, None, values, scan.is_token, start, scan.dropout_mask, scan.reverse)
    return outputs, torch.stack(leaves(final), dim=1)
