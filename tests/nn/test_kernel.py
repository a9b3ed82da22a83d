"""The compiled kernel, against the plain torch path in float64."""

import copy
import platform
import subprocess
import sys

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.testing import assert_close

from sparkseq import nn
from sparkseq.nn.kernel import build, library, maxima, scan
from sparkseq.nn.layers.embedding import EmbeddedBatch
from sparkseq.nn.state import leaves, map_state
from tests.nn.reference import every_cell


def uses_kernel(layer, x):
    output = layer(x)[0]
    return type(getattr(output, "values", output).grad_fn).__name__ == "_ScanBackward"


def results(layer, x, lengths, state=None, dtype=torch.float32):
    """The outputs, the final state and every gradient, of a loss to which they all matter."""
    layer, x = copy.deepcopy(layer).to(dtype), x.detach().to(dtype).requires_grad_()
    state = map_state(lambda part: part.detach().to(dtype).requires_grad_(), state)
    torch.manual_seed(1)
    outputs, final = layer(nn.Padded(x, lengths), state)
    found = [outputs.values, *leaves(final)]
    loss = sum(part.flatten() @ torch.arange(part.numel(), dtype=dtype).sin() for part in found)
    gradients = torch.autograd.grad(loss, [x, *leaves(state), *layer.parameters()], materialize_grads=True)
    return [tensor.detach().double() for tensor in (*found, *gradients)]


def assert_near(actual, expected, tolerance=2e-5):
    for one, other in zip(actual, expected, strict=True):
        assert_close(one, other, rtol=0, atol=tolerance * max(float(other.abs().max()), 1))


@pytest.fixture
def threads():
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)


def test_every_variant_is_built_and_the_best_is_in_use():
    assert all(build.path_of(variant).exists() for variant in build.VARIANTS)
    assert library.library().variant == library.runnable()[0]


@every_cell
@pytest.mark.parametrize("variant", library.runnable())
@settings(max_examples=15)
@given(
    lengths=st.lists(st.integers(0, 40), min_size=1, max_size=14),
    inputs=st.sampled_from([1, 16, 37, 144]),
    hidden=st.sampled_from([1, 3, 16, 40, 80]),
    options=st.fixed_dictionaries({"mask_zero": st.booleans()}),
    both_ways=st.booleans(),
)
def test_it_equals_the_plain_path(cell, variant, lengths, inputs, hidden, options, both_ways):
    layer = nn.Recurrent(cell(inputs, hidden), **options)
    layer = nn.Bidirectional(layer) if both_ways else layer
    x = torch.randn(len(lengths), max(lengths) + 1, inputs)
    x = nn.Padded(x * (torch.rand(*x.shape[:2], 1) > 0.2), lengths).filled(torch.nan)
    state = map_state(torch.randn_like, layer(nn.Padded(x, lengths))[1])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(library, "library", lambda: library.Library(variant))
        actual = results(layer, x, lengths, state)
    assert_near(actual, results(layer, x, lengths, state, torch.float64))


@every_cell
def test_dropout_drops_what_it_does_in_torch(cell, monkeypatch):
    layer = nn.Recurrent(
        cell(5, 32), input_dropout=0.5, recurrent_dropout=0.4 * (cell is not nn.MinGRUCell), mask_zero=True
    )
    x, lengths = torch.randn(4, 9, 5), [3, 9, 0, 7]
    assert uses_kernel(layer, nn.Padded(x, lengths))
    actual = results(layer, x, lengths)
    monkeypatch.setenv("SPARKSEQ_KERNEL", "off")
    assert not uses_kernel(layer, nn.Padded(x, lengths))
    assert_near(actual, results(layer, x, lengths))


@every_cell
@pytest.mark.parametrize(("count", "rows"), [(1, 300), (3, 500), (8, 5)])
def test_any_number_of_threads_and_rows(cell, count, rows, threads, monkeypatch):
    monkeypatch.setattr(scan, "_WORK_PER_THREAD", 1)
    threads(count)
    layer, x, lengths = nn.Recurrent(cell(4, 16)), torch.randn(rows, 6, 4), torch.randint(7, [rows])
    first, second = results(layer, x, lengths), results(layer, x, lengths)
    assert_near(first, results(layer, x, lengths, dtype=torch.float64))
    assert_close(first, second, rtol=0, atol=0)


@every_cell
@pytest.mark.parametrize(("count", "width", "distinct"), [(1, 16, 600), (3, 5, 700), (4, 5, 2)])
def test_a_table_gives_what_its_rows_would(cell, count, width, distinct, threads, monkeypatch):
    monkeypatch.setattr(scan, "_WORK_PER_THREAD", 1)
    threads(count)
    layer, table = nn.Bidirectional(nn.Recurrent(cell(width, 20))), torch.randn(distinct, width, requires_grad=True)
    looked_up = EmbeddedBatch.at(table, torch.randint(distinct, (9, 50)), torch.randint(51, [9]))
    outputs = [layer(x)[0].values for x in (looked_up, nn.Padded(looked_up.values, looked_up.lengths))]
    assert outputs[0].equal(outputs[1])
    assert torch.autograd.grad(outputs[0].sum(), looked_up.values, retain_graph=True, allow_unused=True) == (None,)
    assert_near(*(torch.autograd.grad(output.square().sum(), [table, *layer.parameters()]) for output in outputs))


@every_cell
@pytest.mark.parametrize(("count", "rows"), [(1, 4), (2, 1), (2, 9), (3, 9), (3, 2), (5, 3), (8, 300)])
@pytest.mark.parametrize("hidden", [5, 16])
def test_both_directions_in_one_call_give_what_each_does_alone(cell, count, rows, hidden, threads, monkeypatch):
    monkeypatch.setattr(scan, "_WORK_PER_THREAD", 1)
    threads(count)
    layer, x, lengths = (
        nn.Bidirectional(nn.Recurrent(cell(4, hidden))),
        torch.randn(rows, 6, 4),
        torch.randint(1, 7, [rows]),
    )
    assert uses_kernel(layer, nn.Padded(x, lengths))
    together = results(layer, x, lengths)
    assert_close(together, results(layer, x, lengths), rtol=0, atol=0)
    assert_near(together, results(layer, x, lengths, dtype=torch.float64))


@pytest.mark.parametrize("hook", ["forward_pre_hook", "forward_hook"])
def test_a_hook_on_one_direction_is_still_called(hook):
    layer, calls = nn.Bidirectional(nn.Recurrent(nn.GRUCell(3, 16))), []
    getattr(layer.backward_layer, f"register_{hook}")(lambda *_: calls.append(hook))
    layer(torch.randn(2, 5, 3))
    assert calls == [hook]


def test_directions_that_differ_or_have_their_own_initial_state_get_what_torch_gives():
    class StartsAtOne(nn.LSTMCell):
        def initial_state(self, x):
            return map_state(torch.ones_like, super().initial_state(x))

    x, lengths = torch.randn(3, 5, 4), [5, 0, 2]
    for other in (nn.GRUCell(4, 16), nn.LSTMCell(4, 32), nn.PeepholeLSTMCell(4, 16), StartsAtOne(4, 16)):
        layer = nn.Bidirectional(nn.Recurrent(nn.LSTMCell(4, 16)), nn.Recurrent(other))
        assert_near(results(layer, x, lengths), results(layer, x, lengths, dtype=torch.float64))
    assert layer(nn.Padded(x, lengths))[1][1][0][1].equal(torch.ones(16))


@pytest.mark.parametrize("create_graph", [False, True])
@pytest.mark.parametrize("result", range(5))
def test_a_loss_may_use_any_one_result(result, create_graph):
    def gradients(layer, x):
        outputs, final = layer(nn.Padded(x.requires_grad_(), [5, 2]))
        loss = [outputs.values, *leaves(final)][result].square().sum()
        found = torch.autograd.grad(loss, [x, *layer.parameters()], create_graph=create_graph, materialize_grads=True)
        return [part.detach().double() for part in found]

    layer, x = nn.Bidirectional(nn.Recurrent(nn.LSTMCell(3, 16))), torch.randn(2, 5, 3)
    assert_near(gradients(layer, x.clone()), gradients(layer.double(), x.double()))


def test_both_directions_share_the_time_of_their_call():
    layer = nn.Bidirectional(nn.Recurrent(nn.LSTMCell(3, 16)))
    layer(torch.randn(2, 5, 3))[0].sum().backward()
    assert layer.forward_layer.times() == layer.backward_layer.times()
    assert min(layer.times()) > 0


@pytest.mark.parametrize("variant", library.runnable())
@pytest.mark.parametrize("create_graph", [False, True])
@settings(max_examples=15)
@given(lengths=st.lists(st.integers(1, 20), min_size=1, max_size=9), width=st.sampled_from([16, 48]))
def test_max_pooling_equals_torchs_with_ties_and_whatever_the_padding_holds(variant, create_graph, lengths, width):
    few_values = torch.randint(-2, 3, (len(lengths), max(lengths) + 1, width)).float()
    x, weights = nn.Padded(few_values, lengths).filled(torch.nan).requires_grad_(), torch.randn(len(lengths), width)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(library, "library", lambda: library.Library(variant))
        patch.setattr(maxima, "_VALUES_PER_THREAD", 1)
        actual = maxima.maxima_in_kernel(nn.Padded(x, lengths))
    expected = torch.stack([row[:length].amax(dim=0) for row, length in zip(x, lengths, strict=True)])
    assert actual.equal(expected)
    assert_close(*(torch.autograd.grad(own, x, weights, create_graph=create_graph) for own in (actual, expected)))


def test_max_pooling_keeps_a_nan_and_an_infinity():
    x = torch.randn(1, 4, 16)
    x[0, 1, 0], x[0, 2, 1], x[0, :, 2] = torch.nan, torch.inf, -torch.inf
    assert_close(maxima.maxima_in_kernel(nn.Padded(x, [4])), x.amax(dim=1), rtol=0, atol=0, equal_nan=True)


@every_cell
@pytest.mark.parametrize("rows", [slice(4, 5), slice(4, 6)])
def test_a_row_gets_the_same_bits_alone_in_a_batch_and_without_a_tape(cell, rows):
    layer, x = nn.Recurrent(cell(150, 144)), torch.randn(9, 30, 150)
    with torch.inference_mode():
        alone = layer(x[rows])[0]
    assert alone.equal(layer(x)[0][rows])


@every_cell
@pytest.mark.parametrize("switch", ["on", "off"])
def test_bfloat16_is_near_float32(cell, switch, monkeypatch):
    monkeypatch.setenv("SPARKSEQ_KERNEL", switch)
    layer, x, lengths = nn.Recurrent(cell(40, 48)), torch.randn(7, 33, 40), [33, 1, 20, 0, 5, 33, 9]

    class Mixed(torch.nn.Sequential):
        forward = torch.autocast("cpu", torch.bfloat16)(lambda self, *arguments: self[0](*arguments))

    mixed, exact = results(Mixed(layer), x, lengths), results(layer, x, lengths)
    assert uses_kernel(Mixed(layer), nn.Padded(x, lengths)) == (switch == "on")
    is_narrowed = library.library(bfloat16=True) if switch == "on" else not layer.cell._is_fused
    assert mixed[0].equal(exact[0]) != bool(is_narrowed)
    assert_near(mixed, exact, 0.02)


def test_tanh_is_right_to_a_few_units_in_the_last_place_and_keeps_a_nan():
    layer = nn.Recurrent(nn.RNNCell(1, 1))
    for name, weight in layer.cell.named_parameters():
        weight.data.fill_(name == "weight_ih")
    sizes = torch.logspace(-30, 30, 20_001)
    x = torch.cat([sizes, -sizes, torch.tensor([0, torch.nan])]).view(-1, 1, 1)
    assert_close(layer(x)[0].double(), x.double().tanh(), rtol=4e-7, atol=0, equal_nan=True)


@every_cell
def test_a_gradient_has_a_gradient_and_a_graph_can_be_used_twice(cell):
    def curvature(layer, x):
        outputs, final = layer(nn.Padded(x.requires_grad_(), [5, 2]))
        loss = outputs.values.square().sum() + leaves(final)[-1].sum()
        once = torch.autograd.grad(loss, x, retain_graph=True)[0]
        again = torch.autograd.grad(loss, x, create_graph=True)[0]
        return [part.double() for part in (once, *torch.autograd.grad(again.square().sum(), layer.parameters()))]

    layer, x = nn.Recurrent(cell(3, 4)), torch.randn(2, 5, 3)
    assert_near(curvature(layer, x.clone()), curvature(layer.double(), x.double()))


@pytest.mark.parametrize("hidden", [4, 16])
def test_results_may_be_changed_in_place(hidden):
    layer = nn.Recurrent(nn.LSTMCell(3, hidden))
    outputs, (h, c) = layer(torch.randn(2, 5, 3))
    h.detach_()
    (outputs.relu_().sum() + c.mul_(2).sum()).backward()
    assert layer.cell.weight_hh.grad.any()


def test_changed_equations_and_weights_that_do_not_fit_never_reach_it():
    class Own(nn.LSTMCell):
        def advance_with_dropout(self, projected, state, mask):
            return self.advance(projected, state)

    x = nn.Padded(torch.randn(2, 5, 3), [5, 2])
    assert not uses_kernel(nn.Recurrent(Own(3, 16)), x)
    assert not uses_kernel(nn.Recurrent(nn.LSTMCell(3, 16, gate_activation="hard_sigmoid")), x)
    layer = nn.Recurrent(nn.LSTMCell(3, 16))
    layer.cell.weight_hh = torch.nn.Parameter(torch.zeros(64, 8))
    with pytest.raises(ValueError, match=r"expected a state and weights of .* got .*\(64, 8\)"):
        layer(x)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="only x86 has several variants")
def test_the_instructions_are_chosen_where_it_runs(monkeypatch):
    monkeypatch.setenv("ATEN_CPU_CAPABILITY", "default")
    ask = "from sparkseq.nn.kernel.library import library; print(library().variant, library(bfloat16=True))"
    assert subprocess.check_output([sys.executable, "-c", ask], text=True).split() == ["portable", "None"]


def test_without_a_compiler_nothing_is_built_and_torch_does_the_work(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(build, "FOLDER", tmp_path)
    monkeypatch.setenv("CXX", str(tmp_path / "absent"))
    assert build.build() == []
    assert "kernel was not built" in capsys.readouterr().out
    monkeypatch.setattr(library, "_best", library._best.__wrapped__)
    assert not uses_kernel(nn.Recurrent(nn.LSTMCell(3, 16)), nn.Padded(torch.randn(2, 5, 3), [5, 2]))
