"""What torch can do to its own recurrent modules, it can do to our layers, with the same numbers."""

import copy
import io

import onnxruntime
import pytest
import torch
from torch import func
from torch.autograd import forward_ad, functional
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn.utils import parametrize, prune, rnn, spectral_norm, weight_norm
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint, create_selective_checkpoint_contexts

from sparkseq import nn
from sparkseq.nn.state import leaves
from tests.nn.reference import CELLS, by_reference

pytestmark = pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning", "ignore::DeprecationWarning")

X, OTHER = torch.linspace(0, 40, 24).sin().view(2, 4, 3), torch.linspace(0, 90, 54).cos().view(3, 6, 3)
GIVEN = torch.linspace(-1, 2, 24).view(2, 4, 3)


class Outputs(torch.nn.Module):
    """A module of tensors alone, as tracing needs. With lengths, it gives the final state too."""

    def __init__(self, layer):
        super().__init__()
        self.layer = layer

    def forward(self, x, lengths=None):
        if lengths is None:
            return self.layer(x)[0]
        outputs, final = self.layer(nn.Padded(x, lengths))
        return torch.cat([part.flatten(1) for part in (outputs.values, *leaves(final))], dim=1)


class ByReference(Outputs):
    def forward(self, x, lengths=None):
        outputs, final = by_reference(self.layer, nn.Padded.of(x) if lengths is None else nn.Padded(x, lengths))
        parts = (outputs.values, *leaves(final))
        return outputs.values if lengths is None else torch.cat([part.flatten(1) for part in parts], dim=1)


def like_torch(kind, wrap=lambda layer: layer, **options):
    theirs = kind(3, 5, batch_first=True, **options)
    return Outputs(wrap(nn.Recurrent.from_torch(theirs))), Outputs(theirs)


def like_equations(cell, **options):
    layer = nn.Bidirectional(nn.Recurrent(CELLS[cell](3, 5), **options))
    return Outputs(layer), ByReference(copy.deepcopy(layer))


FUSED = {
    "gru": lambda: like_torch(torch.nn.GRU),
    "lstm stack": lambda: like_torch(torch.nn.LSTM, num_layers=2, bidirectional=True),
    "sequential rnn": lambda: like_torch(
        torch.nn.RNN, lambda layer: nn.RecurrentSequential(torch.nn.Identity(), layer)
    ),
}
PAIRS = FUSED | {
    "relu": lambda: like_torch(torch.nn.RNN, nonlinearity="relu"),
    "peephole": lambda: like_equations("peephole"),
    "reset before, mask_zero": lambda: like_equations("gru, reset before", mask_zero=True),
}
every_pair = pytest.mark.parametrize("pair", PAIRS.values(), ids=PAIRS)
every_fused_pair = pytest.mark.parametrize("pair", FUSED.values(), ids=FUSED)


def assert_agree(actual, expected):
    assert_close(actual, expected, atol=5e-5, rtol=1e-4)


def loss_of(module):
    return lambda x: module(x).sin().sum()


def weights_of(module):
    return {name: weight.detach() for name, weight in module.named_parameters()}


def by_weights(module, x):
    return list(func.grad(lambda w: func.functional_call(module, w, x).sin().sum())(weights_of(module)).values())


def gradients(module, call=None, x=X, **options):
    x = x.clone().requires_grad_()
    return torch.autograd.grad(loss_of(module if call is None else call)(x), [x, *module.parameters()], **options)


def jacobian(module):
    return functional.jacobian(module, X)


def hessian(module):
    return functional.hessian(loss_of(module), X)


def tangent(module):
    return torch.tensordot(jacobian(module), GIVEN, 3)


def dual(function, x, direction):
    with forward_ad.dual_level():
        return forward_ad.unpack_dual(function(forward_ad.make_dual(x, direction))).tangent


def pull_back(module):
    """The backward pass of an ordinary call, as a function, and three gradients to give it."""
    x = X.clone().requires_grad_()
    outputs = module(x)
    given = torch.arange(3.0 * outputs.numel()).sin().view(3, *outputs.shape)
    return lambda v, **options: torch.autograd.grad(outputs, x, v, retain_graph=True, **options)[0], given


def one_by_one(module):
    backward, given = pull_back(module)
    return torch.stack([backward(v) for v in given])


def backward_under(transform):
    return lambda module: transform(*pull_back(module))


def checkpointed(module, **options):
    return lambda x: checkpoint(module, x, **{"use_reentrant": False} | options)


def selectively():
    return create_selective_checkpoint_contexts([torch.ops.aten.addmm.default])


def reentrant(module):
    x = X.clone().requires_grad_()
    loss_of(checkpointed(module, use_reentrant=True))(x).backward()
    return tuple(source.grad for source in (x, *module.parameters()))


def ensemble(module):
    stacked = {name: torch.stack([weight, weight]) for name, weight in weights_of(module).items()}
    return func.vmap(lambda weights: func.functional_call(module, weights, X))(stacked)[1]


def of_signs(module):
    """The gradient that `sgn` passes back is a zero with no memory."""
    x = X.clone().requires_grad_()
    return torch.autograd.grad(module(x).sgn().sum(), x)[0].clone()


def vmap_of_a_checkpoint(module):
    backward, given = pull_back(checkpointed(module))
    return func.vmap(backward)(given)


# Each is done to our layer, and then found from the reference by ordinary calls and ordinary backward passes.
CALLS = {
    "grad": (lambda m: func.grad(loss_of(m))(X), lambda m: gradients(m)[0]),
    "grad by functional_call": (lambda m: by_weights(m, X), lambda m: gradients(m)[1:]),
    "jacrev": (lambda m: func.jacrev(m)(X), jacobian),
    "jacfwd": (lambda m: func.jacfwd(m)(X), jacobian),
    "jvp": (lambda m: func.jvp(m, (X,), (GIVEN,))[1], tangent),
    "hessian": (lambda m: func.hessian(loss_of(m))(X), hessian),
    "vmap": (lambda m: func.vmap(m)(X[:, None])[:, 0], lambda m: m(X)),
    "vmap over weights": (ensemble, lambda m: m(X)),
    "per-sample gradients": (
        lambda m: [each[1] for each in func.vmap(lambda x: by_weights(m, x))(X[:, None])],
        lambda m: gradients(m, x=X[1:])[1:],
    ),
    "forward mode": (lambda m: dual(m, X, GIVEN), tangent),
    "vectorized jacobian": (lambda m: functional.jacobian(m, X, vectorize=True), jacobian),
    "forward jacobian": (lambda m: functional.jacobian(m, X, vectorize=True, strategy="forward-mode"), jacobian),
    "vectorized hessian": (lambda m: functional.hessian(loss_of(m), X, vectorize=True), hessian),
    "retain_graph": (one_by_one, one_by_one),
    "is_grads_batched": (backward_under(lambda f, given: f(given, is_grads_batched=True)), one_by_one),
    "vmap of backward": (backward_under(lambda f, given: func.vmap(f)(given)), one_by_one),
    "vmap of a checkpoint's backward": (vmap_of_a_checkpoint, one_by_one),
    "forward mode of backward": (backward_under(lambda f, v: dual(f, v[0], v[1])), lambda m: one_by_one(m)[1]),
    "checkpoint": (lambda m: gradients(m, checkpointed(m)), gradients),
    "reentrant checkpoint": (reentrant, gradients),
    "selective checkpoint": (lambda m: gradients(m, checkpointed(m, context_fn=selectively)), gradients),
    "a zero gradient": (of_signs, lambda m: torch.zeros_like(X)),
    "make_fx": (lambda m: make_fx(m)(GIVEN)(X), lambda m: m(X)),
}


@every_pair
@pytest.mark.parametrize("name", CALLS)
def test_it_gives_torchs_numbers(pair, name):
    assert_agree(*(call(module) for call, module in zip(CALLS[name], pair(), strict=True)))


@pytest.mark.parametrize("cell", CELLS)
def test_gradcheck_and_gradgradcheck_pass(cell):
    module, x = like_equations(cell)[0].double(), X.double().requires_grad_()
    options = {"fast_mode": True, "check_batched_grad": True}
    assert torch.autograd.gradcheck(lambda x: module(x, [4, 2]), x, check_forward_ad=True, **options)
    assert torch.autograd.gradgradcheck(lambda x: module(x, [4, 2]), x, check_fwd_over_rev=True, **options)


@pytest.mark.parametrize("cell", CELLS)
@pytest.mark.parametrize("mask_zero", [False, True])
def test_per_sample_gradients_of_sequences_of_different_lengths(cell, mask_zero):
    (ours, reference), lengths = like_equations(cell, mask_zero=mask_zero), torch.tensor([6, 0, 3])
    x = nn.Padded(OTHER * torch.tensor([1, 0, 1, 1, 1, 1])[:, None], lengths).filled(torch.nan)
    found = func.vmap(lambda *sample: by_weights(ours, sample))(x[:, None], lengths[:, None])
    assert not any(each[1].any() for each in found)
    for row in (0, 2):
        expected = gradients(reference, lambda x, row=row: reference(x, lengths[row, None]), x[row, None])[1:]
        assert_agree([each[row] for each in found], expected)


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize(
    "derive",
    [
        lambda module, name: parametrize.register_parametrization(module, name, torch.nn.Tanh()),
        lambda module, name: prune.l1_unstructured(module, name, 0.3),
        weight_norm,
        spectral_norm,
    ],
    ids=["parametrize", "prune", "weight_norm", "spectral_norm"],
)
def test_a_derived_weight_follows_training(derive):
    ours, theirs = FUSED["gru"]()
    for module, owner, name in ((ours, ours.layer.cell, "weight_hh"), (theirs, theirs.layer, "weight_hh_l0")):
        torch.manual_seed(1)
        derive(owner, name)
        for _ in range(2):
            for weight, gradient in zip(module.parameters(), gradients(module)[1:], strict=True):
                weight.data -= 0.1 * gradient
    assert_agree(ours.layer.step(X[:, 0])[0], theirs(X)[:, 0])


@pytest.mark.parametrize("name", ["lstm stack", "peephole"])
def test_compile(name):
    ours, theirs = PAIRS[name]()
    torch.compiler.reset()
    compiled = torch.compile(ours, backend="aot_eager")
    assert_agree([gradients(ours, compiled, x) for x in (X, OTHER)], [gradients(theirs, x=x) for x in (X, OTHER)])


@every_pair
def test_a_trace_can_be_saved_and_trained_on_any_number_of_rows(pair):
    (ours, theirs), saved = pair(), io.BytesIO()
    torch.jit.save(torch.jit.trace(ours, X), saved)
    loaded = torch.jit.load(io.BytesIO(saved.getvalue()))
    assert_agree(gradients(loaded, x=OTHER[:, :4]), gradients(theirs, x=OTHER[:, :4]))


@every_pair
def test_a_trace_of_another_total_length_is_right_or_refuses(pair):
    ours, theirs = pair()
    traced = torch.jit.trace(ours, X)
    for x in (OTHER, OTHER[:, :2]):
        if pair in FUSED.values():
            assert_agree(traced(x), theirs(x))
        else:
            with pytest.raises(RuntimeError, match="Expected 4 elements in a list"):
                traced(x)


def batch_norm_encoder():
    return Outputs(nn.RNNEncoder("gru", input_size=3, hidden_size=5, batch_norm=True)), None


@pytest.mark.parametrize("pair", [*PAIRS.values(), batch_norm_encoder], ids=[*PAIRS, "batch_norm"])
@pytest.mark.parametrize("record", ["trace", "export"])
def test_a_recorded_graph_keeps_no_lengths(pair, record):
    ours, example, lengths = pair()[0], (X, torch.tensor([4, 4])), torch.tensor([0, 3])
    graph = torch.jit.trace(ours, example) if record == "trace" else torch.export.export(ours, example).module()
    x = nn.Padded(GIVEN, lengths).filled(torch.nan)
    assert_agree(graph(x, lengths), ours(x, lengths))


@pytest.mark.parametrize("layout", ["packed", "ragged", "list"])
def test_a_trace_of_any_layout_serves_other_lengths(layout):
    ours, theirs = (module.layer.requires_grad_(False) for module in FUSED["lstm stack"]())
    calls = {
        "packed": lambda a, b: nn.Ragged.of(ours(nn.pack_sequence([a, b], enforce_sorted=False))[0]).values,
        "ragged": lambda a, b: ours(nn.Ragged.of([a, b]))[0].values,
        "list": lambda a, b: torch.cat(ours([a, b])[0]),
    }
    rows = [OTHER[0, :2], OTHER[1]]
    expected = torch.cat(rnn.unpack_sequence(theirs(rnn.pack_sequence(rows, enforce_sorted=False))[0]))
    assert_agree(torch.jit.trace(calls[layout], (X[0], X[1]))(*rows), expected)


@pytest.mark.parametrize(("name", "strict"), [("gru", False), ("gru", True), ("sequential rnn", True), ("relu", False)])
def test_export_with_any_number_of_rows(name, strict):
    ours, theirs = PAIRS[name]()
    exported = torch.export.export(ours, (X,), dynamic_shapes=({0: torch.export.Dim.DYNAMIC},), strict=strict)
    assert_agree(exported.module()(OTHER[:, :4]), theirs(OTHER[:, :4]))


@every_fused_pair
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_onnx_by_tracing_runs_any_batch(pair):
    (ours, theirs), saved = pair(), io.BytesIO()
    torch.onnx.export(ours, (X,), saved, dynamo=False, input_names=["x"], dynamic_axes={"x": [0, 1]})
    session = onnxruntime.InferenceSession(saved.getvalue(), providers=["CPUExecutionProvider"])
    assert_agree(torch.tensor(session.run(None, {"x": OTHER.numpy()})[0]), theirs(OTHER))
