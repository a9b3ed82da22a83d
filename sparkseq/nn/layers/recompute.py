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
from sparkseq.nn.kernel.scan import Operands, Scan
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


def recompute(scan: Scan, x: Tensor, operands: Sequence[Operands]) -> list[Tensor]:
    """What `scan(x, operands)` gives. It does not read the layer, whose weights may have been replaced."""
    values = x if scan.lookup is None else functional.embedding(scan.lookup, x)
    outputs, finals = [], []
    for (reverse, dropout_mask), (state, weights) in zip(scan.directions, operands, strict=True):
        cell = _CELLS[scan.equations]()  # Without sizes, it makes no weights of its own.
        cell.input_size, cell.output_size = x.shape[-1], scan.hidden
        for name, weight in zip(scan.equations.weights, weights, strict=True):
            setattr(cell, "weight_peephole" if name == "peepholes" else name, weight)
        parts = tuple(x.new_zeros(len(values), scan.hidden) if part is None else part for part in state)
        start = parts if len(parts) > 1 else parts[0]
        output, final = over_positions(cell, None, values, scan.is_token, start, dropout_mask, reverse)
        outputs.append(output)
        finals += leaves(final)
    return [torch.cat(outputs, dim=2), *finals]
