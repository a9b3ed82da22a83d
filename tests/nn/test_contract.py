"""The one contract, over every registered layer and every layout: outputs, states and gradients."""

import itertools
from dataclasses import dataclass
from functools import partial

import numpy as np
import pytest
import torch
from torch.nn.utils import rnn
from torch.testing import assert_close

from sparkseq import nn
from sparkseq.nn import registry
from sparkseq.nn.state import leaves, map_state


@nn.register("running_sum.v1")
class RunningSum(nn.Cell):
    """A user's own cell, with no input part."""

    def build(self):
        self.decay = torch.nn.Parameter(torch.rand(self.hidden_size))

    def advance(self, projected, state):
        total = self.decay * state + projected
        return total, total


@nn.register("fading_sum.v1")
class FadingSum(nn.ScanCell):
    """A user's own whole-sequence cell. It runs on through the padding."""

    def build(self):
        self.decay = torch.nn.Parameter(torch.rand(self.hidden_size))

    def scan(self, projected, state):
        totals = nn.linear_scan(self.decay.expand_as(projected.values), projected.values + 1, state)
        return totals, nn.Padded(totals, projected.lengths).last()


@dataclass
class Case:
    make: object
    token: tuple = (3,)
    draw_state: object = torch.randn_like


def attention_pooling():
    layer = nn.AttentionPooling(3)
    torch.nn.init.normal_(layer.query, std=0.3)
    return layer


def seq2seq():
    encoder = nn.RNNEncoder("gru", input_size=3, hidden_size=2, bidirectional=True)
    decoder = nn.RNNDecoder(nn.StackedCell(nn.LSTMCell(3, 4), nn.GRUCell(4, 5)))
    generator = torch.nn.Sequential(nn.Linear(5, 2), torch.nn.Sigmoid())
    return nn.Seq2seq(encoder, decoder, bridge=nn.Bridge("dense_tanh"), generator=generator, attention=True)


@nn.register("echo.v1")
class Echo(nn.Layer):
    """Puts a `Seq2seq` under the contract, with one batch as its source and its target."""

    looks_ahead = True

    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, x, state=None):
        return self.model(x, x)[0], ()


CASES = {
    "lstm": Case(lambda: nn.Recurrent(nn.LSTMCell(3, 4))),
    "hard lstm": Case(lambda: nn.Recurrent(nn.LSTMCell(3, 4, gate_activation="hard_sigmoid"))),
    "peephole": Case(lambda: nn.Recurrent(nn.PeepholeLSTMCell(3, 4), penalties={"input": {"l2": 0.1}})),
    "gru": Case(lambda: nn.Recurrent(nn.GRUCell(3, 4))),
    "gru, reset before": Case(lambda: nn.Recurrent(nn.GRUCell(3, 4, reset_after=False), recurrent_dropout=0.5)),
    "rnn": Case(lambda: nn.Recurrent(nn.RNNCell(3, 4), input_dropout=0.5)),
    "relu": Case(lambda: nn.Recurrent(nn.RNNCell(3, 4, activation=torch.relu))),
    "own cell": Case(lambda: nn.Recurrent(RunningSum(3, 3))),
    "mingru": Case(lambda: nn.Recurrent(nn.MinGRUCell(3, 4), input_dropout=0.5)),
    "mingru, scanned": Case(lambda: nn.Bidirectional(nn.Recurrent(nn.MinGRUCell(3, 4), batch_norm=True))),
    "own scan": Case(lambda: nn.Recurrent(FadingSum(3, 3), mask_zero=True)),
    "residual": Case(lambda: nn.Residual(nn.Recurrent(nn.GRUCell(3, 3)), input_size=3, feedforward=0, dropout=0.5)),
    "residual encoder": Case(
        lambda: nn.RNNEncoder("mingru", hidden_size=4, layers=2, bidirectional=True, residual=True).initialize(
            torch.ones(1, 1, 3)
        )
    ),
    "residual frames": Case(lambda: nn.Residual(nn.Recurrent(nn.ConvLSTMCell(2, 5)), input_size=2), (2, 3, 4)),
    "attention pooling": Case(attention_pooling, draw_state=torch.rand_like),
    "frames": Case(lambda: nn.Recurrent(nn.ConvLSTMCell(2, 3, peepholes=True), batch_norm=True), (2, 3, 4)),
    "volumes": Case(
        lambda: nn.Recurrent(nn.ConvLSTMCell(1, 2, dims=3, state_kernel_size=1), mask_zero=True), (1, 2, 3, 2)
    ),
    "mask_zero": Case(lambda: nn.Recurrent(nn.LSTMCell(3, 4), mask_zero=True)),
    "batch_norm": Case(lambda: nn.Recurrent(nn.GRUCell(3, 4), batch_norm={"weight": 0.1, "bias": 0.3})),
    "both ways": Case(lambda: nn.Bidirectional(nn.Recurrent(nn.LSTMCell(3, 4), mask_zero=True))),
    "product": Case(
        lambda: nn.Bidirectional(nn.Recurrent(nn.GRUCell(3, 4)), nn.Recurrent(nn.RNNCell(3, 4)), merge="product")
    ),
    "encoder": Case(
        lambda: nn.RNNEncoder("LSTM", input_size=3, hidden_size=4, layers=2, bidirectional=True, dropout=0.5)
    ),
    "embedding": Case(lambda: nn.RNNEncoder("SimpleRNN", hidden_size=4, embedding=torch.nn.Embedding(9, 3)), ()),
    "decoder": Case(
        lambda: nn.RNNDecoder("gru", hidden_size=4, layers=2, batch_norm=True).initialize(torch.ones(1, 1, 3))
    ),
    "with_reshape": Case(lambda: nn.with_reshape(nn.Linear(3, 5))),
    "sequential": Case(
        lambda: nn.RecurrentSequential(
            torch.nn.Linear(3, 4),
            torch.nn.ReLU(),
            torch.nn.LSTM(4, 5, 2),
            torch.nn.Dropout(),
            torch.tanh,
            torch.nn.Sequential(torch.nn.GRU(5, 4, bias=False), torch.nn.LayerNorm(4), torch.nn.Tanh()),
        )
    ),
    "seq2seq": Case(lambda: Echo(seq2seq())),
}

LAYOUTS = {
    "padded": lambda rows: nn.Padded.of(rows, 9, float("nan") if rows[0].is_floating_point() else -1),
    "ragged": nn.Ragged.of,
    "list": list,
    "packed": lambda rows: rnn.pack_sequence(rows, enforce_sorted=False),
    "dense": torch.stack,
}


class Trial:
    """A layer, seeded rows for a layout, and a state to start from."""

    def __init__(self, name, layout="padded"):
        case, random = CASES[name], np.random.default_rng(list(f"{name} {layout}".encode()))
        self.layer, self.pack = case.make().eval(), LAYOUTS[layout]
        lengths = random.permutation([0, 1, *random.integers(2, 8, size=2)])
        lengths = {"packed": lengths[lengths > 0], "dense": [lengths.max()] * 3}.get(layout, lengths)
        self.rows = [torch.randn(n, *case.token) if case.token else torch.randint(9, (n,)) for n in lengths]
        for row in self.rows:
            row[2:3] = 0
            row.requires_grad_(row.is_floating_point())
        _, like = self.layer(self.pack(self.rows))
        self.start = map_state(lambda part: case.draw_state(part).requires_grad_(), like)

    def whole(self, layer=None, pack=None):
        x = (pack or self.pack)(self.rows)
        output, state = (layer or self.layer)(x, self.start)
        assert type(output) is type(x)
        return nn.Ragged.of(output).to_list(), state

    def with_gradients(self, results, layer=None):
        sources = [*self.rows, *leaves(self.start), *(layer or self.layer).parameters()]
        loss = sum(part.sin().sum() for part in leaves(results))
        return results, torch.autograd.grad(loss, [s for s in sources if s.requires_grad], materialize_grads=True)

    def agrees(self, results, layer=None):
        assert_close(self.with_gradients(results, layer), self.with_gradients(self.whole()), atol=2e-5, rtol=1e-4)


everywhere = pytest.mark.parametrize(("name", "layout"), list(itertools.product(CASES, LAYOUTS)))
ONE_WAY = [name for name, case in CASES.items() if not case.make().looks_ahead]
one_way = pytest.mark.parametrize(("name", "layout"), list(itertools.product(ONE_WAY, LAYOUTS)))


def test_the_table_has_every_registered_layer():
    def names(tree):
        branches = tree.values() if isinstance(tree, dict) else tree if isinstance(tree, list) else ()
        return {tree.get("type") if isinstance(tree, dict) else None}.union(*map(names, branches))

    ours = {name for name, cls in registry.CLASSES.items() if cls.__module__.startswith(("sparkseq.", "torch."))}
    assert ours <= names([nn.describe(case.make()) for case in CASES.values()])


@everywhere
def test_alone_equals_batched(name, layout):
    trial = Trial(name, layout)
    each = [trial.layer(row[None], nn.select_rows(trial.start, [i])) for i, row in enumerate(trial.rows)]
    trial.agrees(([output[0] for output, _ in each], nn.concat_states([state for _, state in each])))


@one_way
def test_pieces_equal_the_whole(name, layout):
    trial = Trial(name, layout)
    first, state = trial.layer(trial.pack([row[:2] for row in trial.rows]), trial.start)
    rest, state = trial.layer([row[2:] for row in trial.rows], state)
    trial.agrees(([torch.cat(pair) for pair in zip(nn.Ragged.of(first).to_list(), rest, strict=True)], state))


@one_way
def test_steps_equal_the_whole(name, layout):
    trial, outputs, states = Trial(name, layout), [], []
    for i, (row, like) in enumerate(zip(trial.rows, trial.whole()[0], strict=True)):
        tokens, state = [like[:0].detach()], nn.select_rows(trial.start, [i])
        for token in row:
            output, state = trial.layer.step(token[None], state)
            tokens.append(output)
        outputs.append(torch.cat(tokens))
        states.append(state)
    trial.agrees((outputs, nn.concat_states(states)))


@everywhere
def test_total_length_and_the_layout_change_nothing_even_while_training(name, layout):
    trial, found = Trial(name, layout), []
    trial.layer.train()
    for pack in (trial.pack, nn.Padded.of, lambda rows: nn.Padded.of(rows, 20, 1)):
        torch.manual_seed(1)
        found.append(trial.with_gradients(trial.whole(pack=pack)))
    assert_close(found[1:], found[:1] * 2, atol=1e-4, rtol=1e-4)


@everywhere
def test_saving_and_loading_changes_nothing(name, layout, tmp_path):
    trial = Trial(name, layout)
    trial.whole(trial.layer.train())  # Moves any running statistics.
    nn.save(trial.layer.eval(), tmp_path)
    loaded = nn.load(tmp_path)
    assert (nn.describe(loaded), loaded.penalty()) == (nn.describe(trial.layer), trial.layer.penalty())
    trial.agrees(trial.whole(loaded), loaded)


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning", "ignore::DeprecationWarning", "ignore:There is a perf")
@pytest.mark.parametrize("name", CASES)
def test_torchs_transforms_and_a_trace_change_nothing(name):
    trial = Trial(name)
    layer, batch = trial.layer.requires_grad_(), nn.Padded.of([row.detach() for row in trial.rows])
    x, lengths, weights = batch.values, batch.lengths, dict(layer.named_parameters())

    def run(weights, x=x, lengths=lengths):
        return torch.func.functional_call(layer, weights, nn.Padded(x, lengths))[0].values

    output = run(weights)
    given = torch.randn_like(output)
    gradients = partial(torch.autograd.grad, output, [*weights.values()], retain_graph=True)
    expected, near = gradients(given), partial(assert_close, atol=1e-4, rtol=1e-4)
    near(gradients(given, create_graph=True), expected)
    near([each[0] for each in gradients(given[None], is_grads_batched=True)], expected)
    near([*torch.func.vjp(run, weights)[1](given)[0].values()], expected)
    along_weights = sum((gradient * weight).sum() for gradient, weight in zip(expected, weights.values(), strict=True))
    near((torch.func.jvp(run, (weights,), (weights,))[1] * given).sum(), along_weights)
    near(torch.func.vmap(partial(run, weights))(x[None])[0], output)
    layer.requires_grad_(False)
    example = torch.ones_like(x[:2]), torch.full((2,), batch.total_length)
    near(torch.jit.trace(lambda *batch: layer(nn.Padded(*batch))[0].values, example)(x, lengths), output)


@pytest.mark.parametrize("name", CASES)
def test_padding_comes_out_as_zeros_and_an_empty_sequence_keeps_its_state(name):
    trial = Trial(name)
    output, state = trial.layer(trial.pack(trial.rows), trial.start)
    assert (output.total_length, output.values[~output.mask].any()) == (9, False)
    assert_close(*(nn.select_rows(s, output.lengths == 0) for s in (state, trial.start)), atol=0, rtol=0)


@pytest.mark.parametrize("name", [name for name in CASES if name != "seq2seq"])
def test_shapes_are_known_without_running(name):
    trial = Trial(name)
    x = trial.pack(trial.rows)
    output, state = trial.layer(x)
    assert trial.layer.shapes(x.values.shape) == (output.values.shape, map_state(lambda part: part.shape, state))
    assert trial.layer.state_widths() == map_state(lambda part: part.shape[1], state)


@pytest.mark.parametrize("name", CASES)
def test_a_batch_of_no_sequences_runs_forward_and_backward(name):
    trial = Trial(name)
    values = trial.pack(trial.rows).values[:0]
    output, _ = trial.layer.train()(nn.Padded(values, []))
    output.values.sum().backward()
    assert not any(weight.grad.any() for weight in trial.layer.parameters() if weight.grad is not None)
