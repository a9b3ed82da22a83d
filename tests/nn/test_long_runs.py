"""What only many time steps show, on the path that a GPU takes."""

import pytest
import torch
from torch.testing import assert_close

from sparkseq import nn
from sparkseq.nn.layers import torch_path
from tests.nn.long_runs import error_under_bfloat16, every_way_to_run, results_on


@every_way_to_run
@pytest.mark.parametrize("switch", ["on", "off"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_bfloat16_leaves_the_state_in_float32(make, switch, dtype, monkeypatch):
    monkeypatch.setenv("SPARKSEQ_KERNEL", switch)
    assert error_under_bfloat16(make(), "cpu", dtype) < 0.015


def test_bfloat16_leaves_a_convolutional_cells_gates_open():
    """A forget gate of 0.999 would round to 1."""
    cell = nn.ConvLSTMCell(1, 2)
    with torch.no_grad():
        for weight in cell.parameters():
            weight.zero_()
        cell.bias[2:4] = 7
    start = torch.zeros(1, 2, 3, 3), torch.ones(1, 2, 3, 3)
    with torch.autocast("cpu", torch.bfloat16):
        _, (_, c) = nn.Recurrent(cell)(torch.zeros(1, 100, 1, 3, 3), start)
    assert_close(c, start[1] * torch.tensor(7.0).sigmoid() ** 100)


def test_a_layer_converted_to_bfloat16_stays_so():
    layer = nn.Recurrent(nn.GRUCell(3, 5, reset_after=False)).bfloat16()
    assert layer(torch.randn(2, 4, 3).bfloat16())[1].dtype == torch.bfloat16


@pytest.mark.parametrize("cell", ["lstm", "gru", "rnn"])
@pytest.mark.parametrize("lengths", [[13, 0, 4, 5, 8, 1], [13] * 6, [3, 4, 1, 1, 2, 0]])
def test_a_sequence_past_the_fused_kernels_limit_is_read_in_pieces(cell, lengths, monkeypatch):
    layer = nn.RNNEncoder(cell, input_size=3, hidden_size=5, layers=2, bidirectional=True).double()
    x, name = torch.randn(6, 13, 3, dtype=torch.float64), "rnn_tanh" if cell == "rnn" else cell
    whole, kernel, time_steps = results_on("cpu", layer, x, lengths), getattr(torch, name), []
    monkeypatch.setattr(torch, name, lambda values, *rest: time_steps.append(values.shape[1]) or kernel(values, *rest))
    monkeypatch.setattr(torch_path, "MAX_TIME_STEPS", 4)
    assert_close(results_on("cpu", layer, x, lengths), whole, atol=1e-12, rtol=0)
    assert time_steps == [4, 4, 4, 1] * 4
