"""The stock cells run a row and a token at a time: by torch's own cells, or by the equations where torch has none."""

import pytest
import torch
from torch.nn.functional import linear

from sparkseq import nn

CELLS = {
    "rnn": nn.RNNCell,
    "lstm": nn.LSTMCell,
    "peephole": nn.PeepholeLSTMCell,
    "gru": nn.GRUCell,
    "gru, reset before": lambda *sizes: nn.GRUCell(*sizes, reset_after=False),
    "mingru": nn.MinGRUCell,
}
every_cell = pytest.mark.parametrize("cell", CELLS.values(), ids=CELLS)


def advance(cell, x, state):
    if type(cell) is nn.MinGRUCell:
        z, n = linear(x, cell.weight_ih, cell.bias_ih).chunk(2, 1)
        return (z.sigmoid() * state[0] + (1 - z.sigmoid()) * n,)
    weights = cell.weight_ih, cell.weight_hh, cell.bias_ih, cell.bias_hh
    if type(cell) is nn.RNNCell:
        return (torch.rnn_tanh_cell(x, state[0], *weights),)
    if type(cell) is nn.LSTMCell:
        return torch.lstm_cell(x, state, *weights)
    if type(cell) is nn.GRUCell and cell.reset_after:
        return (torch.gru_cell(x, state[0], *weights),)
    h, given = state[0], linear(x, cell.weight_ih, cell.bias_ih)
    if type(cell) is nn.GRUCell:
        (r, z, n), (u_r, u_z, u_n), (b_r, b_z, b_n) = given.chunk(3, 1), cell.weight_hh.chunk(3), cell.bias_hh.chunk(3)
        r, z = (r + linear(h, u_r, b_r)).sigmoid(), (z + linear(h, u_z, b_z)).sigmoid()
        return (z * h + (1 - z) * (n + linear(r * h, u_n, b_n)).tanh(),)
    (i, f, g, o), (p_i, p_f, p_o) = (given + linear(h, cell.weight_hh, cell.bias_hh)).chunk(4, 1), cell.weight_peephole
    c = (f + p_f * state[1]).sigmoid() * state[1] + (i + p_i * state[1]).sigmoid() * g.tanh()
    return (o + p_o * c).sigmoid() * c.tanh(), c


def by_reference(layer, batch, state=None, reverse=False):
    """What `layer(batch, state)` should give, as a function of the layer's own weights."""
    if isinstance(layer, nn.Bidirectional):
        ahead, back = state or (None, None)
        ahead, back = (
            by_reference(layer.forward_layer, batch, ahead),
            by_reference(layer.backward_layer, batch, back, True),
        )
        return nn.Padded(torch.cat([ahead[0].values, back[0].values], 2), batch.lengths), (ahead[1], back[1])
    zero = batch.values.new_zeros(1, layer.output_size)
    state = layer.cell.initial_state(batch.values[:, 0]) if state is None else state
    rows, finals = [], []
    for row, length in enumerate(batch.lengths.tolist()):
        parts = tuple(part[row, None] for part in (state if isinstance(state, tuple) else [state]))
        outputs = [zero] * batch.total_length
        for time in sorted(range(length), reverse=reverse):
            if batch.values[row, time].any() or not layer.mask_zero:
                parts = advance(layer.cell, batch.values[row, time, None], parts)
                outputs[time] = parts[0]
        rows.append(torch.cat(outputs))
        finals.append(parts)
    final = tuple(torch.cat(parts) for parts in zip(*finals, strict=True))
    return nn.Padded(torch.stack(rows), batch.lengths), final if isinstance(state, tuple) else final[0]


def by_layer(layer, batch, state=None):
    return layer(batch, state)
