import pytest
import torch
from torch.nn.utils import rnn
from torch.testing import assert_close

from sparkseq import nn

ROWS = [torch.randn(length, 3, generator=torch.Generator().manual_seed(length)) for length in (2, 5, 1)]


def test_torchs_layers_run_exactly_and_train_their_own_weights():
    linear, lstm, gru = torch.nn.Linear(3, 4), torch.nn.LSTM(4, 5), torch.nn.GRU(5, 2, bidirectional=True)
    layer = nn.RecurrentSequential(linear, lstm, nn.RecurrentSequential(torch.relu), nn.RecurrentSequential(gru))
    outputs, state = layer(ROWS)
    assert_close(outputs, [gru(lstm(linear(row))[0].relu())[0] for row in ROWS])
    assert len(state) == 2
    assert_close(state[0][1], lstm(rnn.pack_sequence([linear(row) for row in ROWS], enforce_sorted=False))[1][1][0])
    torch.cat(outputs).sum().backward()
    assert lstm.weight_hh_l0.grad.any()


def test_plain_layers_see_all_real_tokens_once_with_no_copy_between_them():
    seen = []

    def record(x):
        seen.append(x)
        return x

    nn.RecurrentSequential(record, record)(nn.Padded.of(ROWS, total_length=9))
    assert (len(seen), seen[0].shape, seen[0] is seen[1]) == (2, (8, 3), True)


def test_tuples_are_spread_and_the_caller_picks_the_output():
    gru = nn.Recurrent(nn.GRUCell(3, 4))
    layer = nn.RecurrentSequential(lambda a, b: (a, 2 * b), torch.add, gru, lambda h: h.chunk(2, dim=1))
    pairs = [(row, row) for row in ROWS]
    expected = [h.chunk(2, dim=1) for h in gru([3 * row for row in ROWS])[0]]

    assert_close(layer(pairs)[0], expected)
    assert_close(layer((nn.Padded.of(ROWS), nn.Ragged.of(ROWS)), output="split")[0], expected)
    assert_close(layer(pairs, output="concat")[0], tuple(map(torch.cat, zip(*expected, strict=True))))
    firsts = torch.stack([row[0] for row in ROWS])
    assert_close(layer.step((firsts, firsts))[0][1], torch.stack([second[0] for _, second in expected]))


def test_state_helpers_reach_through_any_nesting():
    h = torch.arange(1.0, 7.0).view(3, 2).requires_grad_()
    state = (h, ((h * 10,), None))
    assert nn.zero_rows(state, [1])[1][0][0].tolist() == [[10, 20], [0, 0], [50, 60]]
    assert nn.zero_rows(state, torch.tensor([True, False, True]))[0].tolist() == [[0, 0], [3, 4], [0, 0]]
    assert nn.select_rows(state, [2, 0])[0].tolist() == [[5, 6], [1, 2]]
    assert not nn.detach_state(state)[1][0][0].requires_grad

    joined = nn.concat_states([None, state, (h[:2], (None, None))])
    assert (joined[0][:, 0].tolist(), joined[1][0][0][:, 0].tolist()) == ([0, 1, 3, 5, 1, 3], [0, 10, 30, 50, 0, 0])
    assert nn.concat_states([None, h], rows=[4, 3]).shape == (7, 2)
    assert nn.concat_states([None, None]) is joined[1][1] is None


def test_with_reshape_changes_the_width_forward_and_backward():
    inner, x = torch.nn.Linear(3, 7), torch.randn(2, 5, 3, requires_grad=True)
    layer = nn.with_reshape(inner)
    output, state = layer(x)
    assert (layer.name, layer.input_size, layer.output_size, state) == ("with_reshape(Linear)", 3, 7, ())
    assert_close((output, *torch.autograd.grad(output.sum(), x)), (inner(x), *torch.autograd.grad(inner(x).sum(), x)))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_sizes_are_inferred_through_wrappers_and_containers_and_are_saved(dtype, tmp_path):
    cell, last = nn.LSTMCell(hidden_size=4), nn.with_reshape(nn.Linear())
    encoder = nn.RNNEncoder("gru", hidden_size=6, layers=2)
    layer = nn.RecurrentSequential(nn.Bidirectional(nn.Recurrent(cell, batch_norm=True)), encoder, last, torch.tanh)
    x = torch.randn(2, 5, 3, dtype=dtype)
    layer.to(dtype).initialize(x, torch.zeros(2, 5, 7))
    assert (cell.input_size, encoder.input_size, last.input_size, layer.output_size) == (3, 8, 6, 7)
    assert all(part.training for part in layer.modules())
    nn.save(layer, tmp_path)
    assert_close(nn.load(tmp_path)(x), layer(x))


def test_a_hidden_size_is_inferred_from_the_sample_output():
    layer = nn.Bidirectional(nn.Recurrent(nn.GRUCell())).initialize(ROWS, [torch.zeros(2, 10)])
    assert (layer.backward_layer.cell.input_size, layer.backward_layer.cell.hidden_size) == (3, 5)
