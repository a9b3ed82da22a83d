"""Infinities and NaNs go where they go in torch's cells: into no other row, and never out of the padding."""

import itertools

import pytest
import torch
from torch.testing import assert_close

from sparkseq import nn
from sparkseq.nn.kernel import library
from sparkseq.nn.layers.embedding import EmbeddedBatch
from sparkseq.nn.state import leaves, map_state
from tests.nn.reference import by_layer, by_reference, every_cell

INF, NAN = torch.inf, torch.nan
LENGTHS = [3, 5, 0, 4]


@pytest.fixture(params=[*library.runnable(), "torch"])
def path(request, monkeypatch):
    """Each build of the kernel, and then none."""
    chosen = None if request.param == "torch" else library.Library(request.param)
    monkeypatch.setattr(library, "library", lambda: chosen)


def results(run, layer, batch, source, state=None):
    outputs, final = run(layer, batch, state)
    found = [outputs.values, *leaves(final)]
    sources = [source, *leaves(state), *layer.parameters()]
    return found, torch.autograd.grad(found, sources, [torch.ones_like(part) for part in found], retain_graph=True)


def assert_as_in_torch(layer, batch, source, state=None):
    both = [results(run, layer, batch, source, state) for run in (by_layer, by_reference)]
    assert_close(*both, atol=1e-4, rtol=1e-4, equal_nan=True)


def random_state(layer, x):
    return map_state(lambda part: torch.randn_like(part).requires_grad_(), layer.cell.initial_state(x[:, 0]))


@every_cell
@pytest.mark.parametrize("hidden", [1, 5, 16, 21])
def test_in_a_token(cell, hidden, path):
    layer = nn.Bidirectional(nn.Recurrent(cell(3, hidden)))
    for time, token in itertools.product([0, 2], [[INF, 0, 1], [1, 0, -INF], [INF, -INF, 1], [0, NAN, 1]]):
        x = nn.Padded(torch.randn(4, 5, 3), LENGTHS).filled(NAN)
        x[0, time] = torch.tensor(token)
        assert_as_in_torch(layer, nn.Padded(x.requires_grad_(), LENGTHS), x)


@every_cell
@pytest.mark.parametrize(("row", "value"), [(0, NAN), (2, NAN), (2, INF)])
def test_in_a_state_even_that_of_an_empty_sequence(cell, row, value, path):
    layer, x = nn.Recurrent(cell(3, 5)), torch.randn(4, 5, 3, requires_grad=True)
    state = random_state(layer, x)
    leaves(state)[-1].data[row, 1] = value
    assert_as_in_torch(layer, nn.Padded(x, LENGTHS), x, state)


@pytest.mark.parametrize("cell", [nn.RNNCell, nn.LSTMCell, nn.PeepholeLSTMCell])
@pytest.mark.parametrize("part", [0, -1])
def test_an_infinite_state(cell, part, path):
    layer, x = nn.Recurrent(cell(3, 5)), torch.randn(4, 5, 3, requires_grad=True)
    state = random_state(layer, x)
    leaves(state)[part].data[:, 1] = torch.tensor([INF, -INF, INF, 0])
    assert_as_in_torch(layer, nn.Padded(x, LENGTHS), x, state)


@every_cell
@pytest.mark.parametrize("value", [INF, NAN])
@pytest.mark.parametrize("is_read", [False, True])
def test_in_a_row_of_a_table(cell, value, is_read, path):
    layer, table, ids = nn.Recurrent(cell(3, 5)), torch.randn(6, 3), torch.randint(1, 5, (4, 5))
    table[[0, 5], 1] = value  # The padding's row, and one that is never looked up.
    ids[1, 2] *= not is_read
    ids = nn.Padded(ids, LENGTHS).filled(0)
    assert_as_in_torch(layer, EmbeddedBatch.at(table.requires_grad_(), ids, LENGTHS), table)


@every_cell
@pytest.mark.parametrize("value", [INF, NAN])
def test_in_a_gradient(cell, value, path):
    layer, x, given = nn.Recurrent(cell(3, 5)), torch.randn(4, 5, 3, requires_grad=True), torch.randn(4, 5, 5)
    given = nn.Padded(given, LENGTHS).filled(value)
    given[1, 2, 0] = value
    outputs = [run(layer, nn.Padded(x, LENGTHS))[0].values for run in (by_layer, by_reference)]
    gradients = [torch.autograd.grad(output, x, given)[0].nan_to_num(9, 9, 9) for output in outputs]
    assert_close(*gradients)


@every_cell
def test_a_nan_changes_no_type_under_autocast(cell, monkeypatch):
    monkeypatch.setenv("SPARKSEQ_KERNEL", "off")
    layer, types = nn.Recurrent(cell(3, 5)), []
    for value in (1.0, NAN):
        with torch.autocast("cpu", torch.bfloat16):
            outputs, final = layer(nn.Padded(torch.full((4, 5, 3), value), LENGTHS))
        types.append([part.dtype for part in (outputs.values, *leaves(final))])
    assert types[0] == types[1]


@every_cell
@pytest.mark.parametrize("mixed", [False, True])
@pytest.mark.parametrize("value", [INF, NAN])
def test_other_rows_keep_their_bits_under_dropout_and_bfloat16(cell, mixed, value):
    if not library.library(bfloat16=mixed):
        pytest.skip("this processor has no such kernel")
    is_linear = cell is nn.MinGRUCell  # It has no recurrent product, and nothing bounds its candidate.
    layer = nn.Recurrent(cell(3, 5), recurrent_dropout=0 if is_linear else 0.3, mask_zero=True)
    x, found = torch.randn(4, 5, 3), []
    for x[0, 1, 0] in (1, value):
        torch.manual_seed(1)
        source = x.clone().requires_grad_()
        with torch.autocast("cpu", torch.bfloat16, enabled=mixed):
            outputs, gradients = results(by_layer, layer, nn.Padded(source, LENGTHS), source)
        found.append(nn.select_rows((*outputs, gradients[0]), [1, 2, 3]))
    assert_close(*found, atol=0, rtol=0)
    assert outputs[0].isfinite().all() == gradients[0].isfinite().all() == (value == INF and not is_linear)
