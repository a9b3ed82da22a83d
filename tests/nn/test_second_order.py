"""Gradients taken with `create_graph`, and their own gradients, where the kernel's inputs depend on each other."""

import gc
import weakref
from functools import partial

import pytest
import torch
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

from sparkseq import nn
from sparkseq.nn.layers.embedding import EmbeddedBatch
from sparkseq.nn.state import leaves, map_state
from tests.nn.reference import by_layer, by_reference, every_cell

LENGTHS = torch.tensor([4, 0, 2])
IDS = torch.tensor([[0, 1, 1, 2], [3, 3, 3, 3], [2, 0, 3, 3]])


def carried_state(run, layer, x):
    return run(layer, nn.Padded(x.flip(1), LENGTHS), run(layer, nn.Padded(x, LENGTHS))[1])


def applied_twice(run, layer, x):
    return run(layer, run(layer, nn.Padded(x, LENGTHS))[0])


def state_from_the_input(run, layer, x):
    return run(layer, nn.Padded(x, LENGTHS), map_state(lambda _: x[:, 1], layer.cell.initial_state(x[:, 0])))


def tied_weights(run, layer, x):
    layer.cell.weight_hh, layer.cell.bias_hh = layer.cell.weight_ih, layer.cell.bias_ih
    return run(layer, nn.Padded(x, LENGTHS))


def both_ways_with_one_layer(run, layer, x):
    return carried_state(run, nn.Bidirectional(layer, layer), x)


def masked_zeros(run, layer, x):
    layer.mask_zero = True
    return both_ways_with_one_layer(run, layer, x * torch.tensor([1, 0, 1, 1])[:, None])


def weights_as_the_table(run, layer, x):
    return run(layer, EmbeddedBatch.at(layer.cell.weight_ih, IDS, LENGTHS), run(layer, nn.Padded(x, LENGTHS))[1])


def fed_back(run, layer, x):
    batch, state = nn.Padded(x[:, :1], [1, 1, 1]), None
    for _ in range(3):
        batch, state = run(layer, batch, state)
    return batch, state


def frozen_in_part(run, layer, x):
    layer.cell.weight_ih.requires_grad_(False)
    return carried_state(run, layer, x)


def checkpointed(run, layer, x):
    return carried_state(partial(checkpoint, run, use_reentrant=False), layer, x)


USES = [
    carried_state,
    applied_twice,
    state_from_the_input,
    tied_weights,
    both_ways_with_one_layer,
    masked_zeros,
    weights_as_the_table,
    fed_back,
    frozen_in_part,
    checkpointed,
]


def two_orders(results, sources):
    sources = [source for source in sources if source.requires_grad]
    loss = sum(part.sin().sum() for part in (results[0].values, *leaves(results[1])))
    first = torch.autograd.grad(loss, sources, create_graph=True)
    return first, torch.autograd.grad(sum(gradient.sin().sum() for gradient in first), sources)


def assert_agree(actual, expected):
    assert_close(actual, expected, atol=2e-4, rtol=2e-4)


@every_cell
@pytest.mark.parametrize("use", USES)
def test_both_orders_equal_torchs(cell, use):
    layer, x = nn.Recurrent(cell(4, 4)), torch.randn(3, 4, 4, requires_grad=True)
    assert_agree(*(two_orders(use(run, layer, x), [x, *layer.parameters()]) for run in (by_layer, by_reference)))


@every_cell
def test_dropout_keeps_its_masks(cell, monkeypatch):
    layer, found = nn.Recurrent(cell(4, 4), input_dropout=0.3, recurrent_dropout=0.3 * (cell is not nn.MinGRUCell)), []
    x = torch.randn(3, 4, 4, requires_grad=True)
    for switch in ("on", "off"):
        monkeypatch.setenv("SPARKSEQ_KERNEL", switch)
        torch.manual_seed(1)
        found.append(two_orders(carried_state(by_layer, layer, x), [x, *layer.parameters()]))
    assert_agree(*found)


def test_a_decoder_that_shares_the_encoders_weights_equals_torchs():
    theirs, x = torch.nn.LSTM(4, 4, batch_first=True), torch.randn(3, 4, 4, requires_grad=True)
    ours = nn.Recurrent.from_torch(theirs)
    model = nn.Seq2seq(nn.RNNEncoder([ours]), nn.RNNDecoder([ours]))
    assert_agree(
        two_orders((nn.Padded.of(model(x, x)[0]), ()), ours.parameters()),
        two_orders((nn.Padded.of(theirs(x, theirs(x)[1])[0]), ()), theirs.parameters()),
    )


def test_the_weights_are_those_of_the_forward_pass():
    layer, other, x = nn.Recurrent(nn.GRUCell(4, 4)), nn.Recurrent(nn.GRUCell(4, 4)), torch.randn(3, 4, 4)
    borrowed = torch.func.functional_call(layer, dict(other.named_parameters()), nn.Padded(x, LENGTHS))
    expected = by_reference(other, nn.Padded(x, LENGTHS))
    assert_agree(two_orders(borrowed, other.parameters()), two_orders(expected, other.parameters()))


def test_a_hook_sees_a_gradient_once():
    layer, seen = nn.Recurrent(nn.GRUCell(4, 4)), []
    layer.cell.weight_hh.register_hook(seen.append)
    torch.autograd.grad(layer(torch.randn(3, 4, 4))[0].sum(), layer.cell.weight_hh, create_graph=True)
    assert len(seen) == 1


def test_a_graph_that_was_used_lets_go_of_its_input():
    x = torch.randn(3, 4, 4)
    loss, held = nn.Recurrent(nn.GRUCell(4, 4))(x)[0].sum(), weakref.ref(x)
    loss.backward()
    del x
    gc.collect()
    assert held() is None
