"""The options of `Recurrent`, and every layer's errors."""

import pytest
import torch
from torch.testing import assert_close

from sparkseq import nn
from sparkseq.nn.layers import timing
from sparkseq.nn.layers.recurrent import stop_timing


class Spy(nn.Cell):
    """Outputs what it is given, and keeps a state of ones."""

    calls = 0

    def initial_state(self, x):
        return torch.ones_like(x)

    def project(self, x):
        self.calls += 1
        return x

    def advance(self, projected, state):
        return projected * state, torch.ones_like(state)


class Bare(nn.Cell):
    def advance(self, projected, state):
        return projected, state


def test_the_input_part_runs_once_for_all_time_steps():
    cell = Spy(3, 3)
    nn.Recurrent(cell)(torch.randn(2, 9, 3))
    assert cell.calls == 1


def test_batch_norm_equals_torchs_on_the_real_unmasked_tokens():
    layer = nn.Recurrent(Spy(3, 3), batch_norm={"weight": [1, 2, 3], "bias": 0.5}, mask_zero=True)
    reference = torch.nn.BatchNorm1d(3)
    reference.weight.data, reference.bias.data = torch.tensor([1.0, 2, 3]), torch.full((3,), 0.5)
    x = nn.Padded(100 + torch.randn(3, 6, 3), [6, 0, 3])
    x.values[0, 2] = 0
    kept = x.mask & x.values.any(dim=2)
    for training in (True, True, False):
        assert_close(
            layer.train(training)(x)[0].values[kept], reference.train(training)(x.values[kept]), atol=1e-4, rtol=1e-4
        )
    assert_close((layer.norm.running_mean, layer.norm.running_var), (reference.running_mean, reference.running_var))


@pytest.mark.parametrize("cell", [nn.LSTMCell, nn.PeepholeLSTMCell])
def test_a_zero_token_gives_zero_and_carries_the_state_through(cell):
    masked, x = nn.Recurrent(cell(3, 4), mask_zero=True), torch.randn(1, 6, 3)
    x[0, [0, 3, 5]] = 0
    output, state = masked(x.requires_grad_())
    assert_close((output[:, [1, 2, 4]], state), nn.Recurrent(masked.cell)(x[:, [1, 2, 4]]))
    state[1].sum().backward()
    assert output[0].any(dim=1).tolist() == x.grad[0].any(dim=1).tolist() == [False, True, True, False, True, False]


@pytest.mark.parametrize("where", ["input_dropout", "recurrent_dropout"])
def test_dropout_has_one_mask_for_each_sequence(where):
    layer, x = nn.Recurrent(Spy(50, 50), **{where: 0.5}), torch.ones(2, 7, 50)
    output, _ = layer(x)
    assert (output == output[:, :1]).all()
    assert not output[0].equal(output[1])
    assert set(output.flatten().tolist()) == {0, 2}
    assert layer.eval()(x)[0].equal(x)


def test_a_grus_state_does_not_grow_under_recurrent_dropout():
    layer = nn.Recurrent(nn.GRUCell(3, 16), recurrent_dropout=0.7)
    assert layer(torch.randn(4, 200, 3))[0].abs().max() <= 1


def test_penalties_count_once_whatever_was_run():
    rates = {"input": {"l1": 0.1}, "recurrent": {"l2": 0.2}, "bias": {"l1": 0.3, "l2": 0.4}}
    layer = nn.RecurrentSequential(nn.Linear(3, 3), nn.Bidirectional(nn.Recurrent(nn.GRUCell(3, 4), penalties=rates)))
    layer(torch.randn(2, 9, 3))
    expected = 0
    for cell in (part for part in layer.modules() if isinstance(part, nn.Cell)):
        biases = torch.cat([cell.bias_ih, cell.bias_hh])
        expected += 0.1 * cell.weight_ih.abs().sum() + 0.2 * cell.weight_hh.square().sum()
        expected += 0.3 * biases.abs().sum() + 0.4 * biases.square().sum()
    assert_close(layer.penalty(), expected)
    assert_close(torch.autograd.grad(layer.penalty(), cell.weight_hh)[0], 0.4 * cell.weight_hh)


def test_each_layer_is_charged_its_own_time(monkeypatch):
    now = [1.0]
    monkeypatch.setattr(timing.time, "perf_counter", lambda: now[0])

    def spend(seconds):
        now[0] += seconds

    class Slow(nn.GRUCell):
        def advance(self, projected, state):
            spend(self.hidden_size)
            output, state = super().advance(projected, state)
            output.register_hook(lambda _: spend(100 * self.hidden_size))
            return output, state

    first, second = nn.Recurrent(Slow(3, 2)), nn.Recurrent(Slow(2, 7))
    both = nn.RNNEncoder([first, second])
    both(torch.randn(2, 5, 3))[0].sum().backward()
    assert (first.times(), second.times(), both.times()) == ((10, 1000), (35, 3500), (45, 4500))
    both.reset_times()
    assert first.times() == (0, 0)

    stop_timing(both)
    both(torch.randn(2, 5, 3))[0].sum().backward()
    assert both.times() == (0, 0)


def test_reset_parameters_initialises_everything_again():
    layer = nn.RNNEncoder("peephole_lstm", hidden_size=4, embedding=torch.nn.Embedding(5, 3), batch_norm=True)
    for tensor in layer.state_dict().values():
        tensor.fill_(9)
    layer.reset_parameters()
    assert all((tensor != 9).all() for tensor in layer.state_dict().values())


@pytest.mark.parametrize(
    ("merge", "expected"), [("sum", torch.add), ("product", torch.mul), ("mean", lambda a, b: (a + b) / 2)]
)
def test_the_directions_merge(merge, expected):
    layer, x = nn.Bidirectional(nn.Recurrent(nn.GRUCell(3, 4)), merge=merge), torch.randn(2, 5, 3)
    assert_close(layer(x)[0], expected(layer.forward_layer(x)[0], layer.backward_layer(x.flip(1))[0].flip(1)))


def gru():
    return nn.Recurrent(nn.GRUCell(3, 4))


X = torch.zeros(2, 5, 3)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: gru()(torch.zeros(2, 5, 9)), r"Recurrent\(GRUCell\): expected .*3\), got \(2, 5, 9\)"),
        (
            lambda: gru()(torch.zeros(2, 5, 3, 3, 3)),
            r"Recurrent\(GRUCell\): expected input of rank 3, .*got \(2, 5, 3, 3, 3\)",
        ),
        (lambda: nn.Recurrent(Bare(3, 3))(torch.zeros(2, 5, 3, 3)), "expected input of rank 3 or 5 or 6"),
        (lambda: nn.Recurrent(nn.ConvLSTMCell(3, 3))(X), r"rank 5, \(batch, time, channels, height, width\)"),
        (lambda: gru().step(X), r"expected input of rank 2, \(batch, features\)"),
        (lambda: gru()("text"), r"Recurrent\(GRUCell\): expected a Padded.*got str"),
        (lambda: gru()([torch.zeros(2, 3), torch.zeros(2, 4)]), "tokens have one shape"),
        (lambda: gru()(X, torch.zeros(1, 2, 4)), r"expected a state of the shapes \[2, 4\], got \[1, 2, 4\]"),
        (lambda: nn.Recurrent(nn.LSTMCell(3, 4))(X, torch.zeros(2, 4)), r"\(\[2, 4\], \[2, 4\]\), got \[2, 4\]"),
        (lambda: nn.RNNEncoder([gru(), gru()])(X, (None,)), "RNNEncoder: expected 2 states, one for each layer, got 1"),
        (lambda: nn.RecurrentSequential(gru(), torch.relu)(X, (None, None)), "expected 1 states, .* got 2"),
        (lambda: nn.Bidirectional(gru())(X, torch.zeros(2, 4)), "Bidirectional: expected 2 states.*got a Tensor"),
        (lambda: nn.Bidirectional(gru()).step(X[:, 0]), "expected one direction"),
        (
            lambda: nn.Bidirectional(gru(), nn.Recurrent(nn.GRUCell(3, 1)), merge="sum")(X),
            "equal widths to sum, got 4 and 1",
        ),
        (
            lambda: nn.RNNEncoder("lsmt", hidden_size=1),
            'Did you mean "lstm".*The cells: lstm, gru, mingru, rnn, simplernn',
        ),
        (lambda: nn.RNNDecoder("gru", hidden_size=1, bidirectional=True), "expected layers of one direction"),
        (lambda: nn.Recurrent(Bare(3, 3), batch_norm=True), "Add a `project` method"),
        (lambda: nn.Recurrent(nn.StackedCell(nn.GRUCell(3, 4))), "Stack layers instead"),
        (lambda: nn.Recurrent(nn.GRUCell(3, 4), penalties={"kernel": {"l2": 1}}), "expected penalties as"),
        (lambda: nn.Recurrent.from_torch(torch.nn.LSTM(3, 4, proj_size=2)), "no projection"),
        (lambda: nn.RecurrentSequential(nn.GRUCell(3, 4)), "Wrap a cell in Recurrent"),
        (lambda: nn.RecurrentSequential(gru())((X, X)), "expected one input, got a tuple of 2"),
        (lambda: nn.with_reshape(nn.Linear(4, 2))(X), "Linear: expected 4 features, got 3"),
        (lambda: nn.with_reshape(torch.nn.Linear(4, 2))(X), r"with_reshape\(Linear\): .*Linear.*\(10, 3\)"),
        (lambda: nn.Recurrent(nn.GRUCell(hidden_size=4))(X), "input size is not set.*call initialize"),
        (lambda: nn.Recurrent(nn.GRUCell()).initialize(X), "output size is not set"),
        (lambda: gru().initialize(X, X), "as wide as the sample's 3, got 4"),
    ],
)
def test_a_mistake_names_the_layer_what_it_expected_and_what_it_got(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()
