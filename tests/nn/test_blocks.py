"""The scan, the residual block and attention pooling, each beside its definition."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional
from torch.testing import assert_close

from sparkseq import nn
from sparkseq.nn.layers.pooling import by_attention


@given(length=st.integers(1, 70), dtype=st.sampled_from([torch.float64, torch.complex128]))
def test_the_scan_equals_a_loop(length, dtype):
    decay, added = 0.7 * torch.randn(2, 3, length, 2, dtype=dtype)
    steps = [start := torch.randn(3, 2, dtype=dtype)]
    for time in range(length):
        steps.append(decay[:, time] * steps[-1] + added[:, time])
    assert_close(nn.linear_scan(decay, added, start), torch.stack(steps[1:], dim=1))


@pytest.mark.parametrize("shape", [(), (2,), (1, 1, 2), (3, 1, 1)])
def test_a_decay_broadcasts(shape):
    decay, added, start = torch.rand(shape), torch.randn(3, 7, 2), torch.randn(3, 2)
    assert_close(nn.linear_scan(decay, added, start), nn.linear_scan(decay.expand_as(added), added, start))


@pytest.mark.parametrize("result", [lambda x, h: (x, h), lambda x, h: x.values, lambda x, h: (h, x.values)])
def test_a_scan_that_returns_something_else_is_told_what_to_return(result):
    class Mistaken(nn.ScanCell):
        def scan(self, projected, state):
            return result(projected, state)

    with pytest.raises(TypeError, match=r"Mistaken.scan: expected .* begins with \(2, 5\), and the final state"):
        nn.Recurrent(Mistaken(3, 3))(torch.randn(2, 5, 3))


def test_a_scan_cell_is_called_once_for_a_whole_batch():
    class Sums(nn.ScanCell):
        calls = 0

        def scan(self, projected, state):
            self.calls += 1
            totals = state[:, None] + projected.values.cumsum(dim=1)
            return totals, totals[:, -1]

    cell, x = Sums(2, 2), torch.randn(3, 9, 2)
    outputs, state = nn.Recurrent(cell)(nn.Padded(x, [9, 0, 4]))
    assert cell.calls == 1
    assert_close(state, torch.stack([x[0].sum(dim=0), torch.zeros(2), x[2, :4].sum(dim=0)]))
    assert not outputs.values[2, 4:].any()


@pytest.mark.parametrize("inputs", [4, 3])
def test_a_residual_block_equals_its_equations(inputs):
    theirs, x = torch.nn.GRU(inputs, 4, batch_first=True), torch.randn(2, 5, inputs)
    block = nn.Residual(nn.Recurrent.from_torch(theirs))
    outputs, _ = block(x)
    own = block.merge.state_dict()
    h = functional.layer_norm((x if inputs == 4 else x @ own["shortcut.weight"].T) + theirs(x)[0], [4])
    inner = functional.gelu(h @ own["feedforward.0.weight"].T + own["feedforward.0.bias"])
    assert_close(
        outputs, functional.layer_norm(h + inner @ own["feedforward.2.weight"].T + own["feedforward.2.bias"], [4])
    )


def test_attention_pooling_is_a_softmax_over_each_sequences_own_tokens():
    layer, lengths = nn.AttentionPooling(3), [5, 1, 3]
    torch.nn.init.normal_(layer.query)
    x = nn.Padded(nn.Padded(torch.randn(3, 6, 3), lengths).filled(torch.nan), lengths)
    expected = []
    for row in x.to_list():
        scores = 15 * (layer.hidden(row).tanh() @ layer.query / 15).tanh()
        expected.append(scores.softmax(dim=0) @ row)
    assert_close(layer(x)[0].last(), torch.stack(expected))
    assert_close(by_attention(layer).pool(x, False), torch.stack(expected))


@pytest.mark.parametrize("state", [(torch.ones(1, 3), torch.ones(1, 1)), (torch.ones(2, 3),) * 2, torch.ones(2, 3)])
def test_attention_pooling_refuses_a_state_of_other_shapes(state):
    with pytest.raises(ValueError, match="AttentionPooling: expected a state of the shapes"):
        nn.AttentionPooling(3)(torch.randn(2, 4, 3), state)
