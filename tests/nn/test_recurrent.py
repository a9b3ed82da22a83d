import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn.utils import rnn
from torch.testing import assert_close
from torch.utils._pytree import tree_leaves, tree_map

from sparkseq.nn import Bidirectional, Cell, GRUCell, LSTMCell, Padded, Ragged, Recurrent, RNNCell, RNNEncoder


class RunningSum(Cell):
    """A user's own cell."""

    def __init__(self):
        super().__init__(3, 3)
        self.decay = torch.nn.Parameter(torch.tensor(0.5))

    def advance(self, projected, state):
        total = self.decay * state + projected
        return total, total


ONE_WAY = {
    "lstm": lambda: Recurrent(LSTMCell(3, 4)),
    "gru": lambda: Recurrent(GRUCell(3, 4)),
    "rnn": lambda: Recurrent(RNNCell(3, 4)),
    "relu": lambda: Recurrent(RNNCell(3, 4, activation=torch.relu)),
    "own": lambda: Recurrent(RunningSum()),
}
LAYERS = ONE_WAY | {
    "both ways": lambda: Bidirectional(Recurrent(LSTMCell(3, 4))),
    "summed": lambda: Bidirectional(Recurrent(GRUCell(3, 4)), merge="sum"),
    "encoder": lambda: RNNEncoder("LSTM", input_size=3, hidden_size=4, layers=2, bidirectional=True),
}


def gradients(results, wrt):
    loss = sum(leaf.sin().sum() for leaf in tree_leaves(results))
    return torch.autograd.grad(loss, wrt, materialize_grads=True)


def random_state(layer, rows):
    _, state = layer(torch.zeros(rows, 1, 3))
    return tree_map(lambda part: torch.randn_like(part).requires_grad_(), state)


@pytest.mark.parametrize("name", LAYERS)
@settings(max_examples=12)
@given(lengths=st.lists(st.integers(0, 6), min_size=1, max_size=4), extra=st.integers(0, 3))
def test_padding_changes_no_output_state_or_gradient(name, lengths, extra):
    layer = LAYERS[name]()
    rows = [torch.randn(length, 3, requires_grad=True) for length in lengths]
    start = random_state(layer, len(rows))
    wrt = [*rows, *tree_leaves(start), *layer.parameters()]

    padded = Ragged(torch.cat(rows), lengths).to_padded(max(lengths) + extra, padding_value=float("nan"))
    output, state = layer(padded, start)
    batched = output.to_ragged().values, state

    each = [layer(row[None], tree_map(lambda part, i=i: part[i : i + 1], start)) for i, row in enumerate(rows)]
    alone = torch.cat([y[0] for y, _ in each]), tree_map(lambda *parts: torch.cat(parts), *(s for _, s in each))

    assert_close(batched, alone)
    assert_close(gradients(batched, wrt), gradients(alone, wrt), atol=1e-4, rtol=1e-4)
    assert not output.values[~output.mask].any()


@pytest.mark.parametrize("name", ONE_WAY)
def test_pieces_and_single_steps_equal_the_whole(name):
    layer, x = ONE_WAY[name](), torch.randn(2, 7, 3)
    whole = layer(x)

    first, state = layer(x[:, :3])
    rest, state = layer(x[:, 3:], state)
    assert_close((torch.cat([first, rest], dim=1), state), whole)

    outputs, state = [], None
    for token in x.unbind(1):
        output, state = layer.step(token, state)
        outputs.append(output)
    assert_close((torch.stack(outputs, dim=1), state), whole)


@pytest.mark.parametrize("bidirectional", [False, True])
@pytest.mark.parametrize(("cell", "stock"), [("lstm", torch.nn.LSTM), ("gru", torch.nn.GRU), ("rnn", torch.nn.RNN)])
def test_the_encoder_equals_torch_on_packed_input(cell, stock, bidirectional):
    ours = RNNEncoder(cell, input_size=3, hidden_size=5, layers=2, bidirectional=bidirectional)
    theirs = stock(3, 5, num_layers=2, bidirectional=bidirectional)
    for mine, reference in zip(ours.parameters(), theirs.parameters(), strict=True):
        mine.data.copy_(reference.data)
    packed = rnn.pack_sequence([torch.randn(length, 3) for length in (4, 1, 30, 4)], enforce_sorted=False)

    output, state = ours(packed)
    expected, expected_state = theirs(packed)
    parts = 2 if cell == "lstm" else 1
    state = [torch.stack(tree_leaves(state)[part::parts]) for part in range(parts)]

    assert_close([output.data, *state], [expected.data, *tree_leaves(expected_state)], atol=1e-5, rtol=0)
    assert_close(
        gradients((output.data, state), list(ours.parameters())),
        gradients((expected.data, expected_state), list(theirs.parameters())),
        atol=1e-4,
        rtol=1e-4,
    )


def test_the_lstms_memory_crosses_long_padding_unchanged():
    layer, x = ONE_WAY["lstm"](), torch.randn(1, 2000, 3)
    assert_close(layer(Padded(x, [3]))[1], layer(x[:, :3])[1], atol=1e-6, rtol=0)


def test_the_output_has_the_layout_of_the_input():
    layer, rows = LAYERS["encoder"](), [torch.randn(2, 3), torch.randn(5, 3)]
    as_list, _ = layer(rows)
    as_ragged, _ = layer(Ragged(torch.cat(rows), [2, 5]))
    as_packed, _ = layer(rnn.pack_sequence(rows, enforce_sorted=False))
    assert [tuple(row.shape) for row in as_list] == [(2, 8), (5, 8)]
    assert_close(as_ragged.to_list(), as_list)
    assert_close(rnn.unpack_sequence(as_packed), as_list)


def test_an_embedding_never_sees_what_lies_in_the_padding():
    encoder = RNNEncoder("gru", input_size=3, hidden_size=4, embedding=torch.nn.Embedding(5, 3))
    output, _ = encoder(Padded(torch.tensor([[4, 2, -100]]), [2]))
    assert_close(output.values[:, :2], encoder(torch.tensor([[4, 2]]))[0])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ONE_WAY["gru"]()(torch.zeros(2, 5, 9)), r"Recurrent\(GRUCell\): expected .*3\), got \(2, 5, 9\)"),
        (lambda: ONE_WAY["lstm"]()(torch.zeros(2, 5, 3), torch.zeros(2, 4)), r"\[\(2, 4\), \(2, 4\)\], got"),
        (lambda: LAYERS["encoder"]()(torch.zeros(2, 5, 3), (None,)), "expected 2 states"),
        (lambda: RNNEncoder("lsmt", input_size=1, hidden_size=1), 'Did you mean "lstm"'),
    ],
)
def test_a_wrong_shape_or_name_is_explained(call, message):
    with pytest.raises(ValueError, match=message):
        call()
