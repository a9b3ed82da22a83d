"""Each cell against references: torch's layers, ONNX Runtime's operators, and its equations written out here."""

import numpy as np
import onnxruntime
import pytest
import torch
from onnx import TensorProto, helper
from scipy.signal import correlate
from scipy.special import expit
from torch.nn.utils import rnn
from torch.testing import assert_close

from sparkseq import nn
from sparkseq.nn.state import leaves

LENGTHS = [4, 1, 30, 4]


@pytest.mark.parametrize("bidirectional", [False, True])
@pytest.mark.parametrize("depth", [1, 3])
@pytest.mark.parametrize(
    ("stock", "options"),
    [
        (torch.nn.LSTM, {}),
        (torch.nn.GRU, {}),
        (torch.nn.RNN, {}),
        (torch.nn.RNN, {"nonlinearity": "relu", "bias": False}),
    ],
)
def test_stock_cells_equal_torch_on_packed_input(stock, options, depth, bidirectional):
    theirs = stock(3, 5, depth, bidirectional=bidirectional, **options)
    ours = nn.Recurrent.from_torch(theirs)
    packed = rnn.pack_sequence([torch.randn(length, 3) for length in LENGTHS], enforce_sorted=False)

    (output, state), (expected, expected_state) = ours(packed), theirs(packed)
    parts = len(leaves(expected_state))
    found = [output.data, *(torch.stack(leaves(state)[part::parts]) for part in range(parts))]
    expected = [expected.data, *leaves(expected_state)]
    assert_close(found, expected, atol=1e-5, rtol=0)

    def gradients(results, layer):
        weights = [weight for weight in layer.parameters() if weight.requires_grad]
        return torch.autograd.grad(sum(result.sin().sum() for result in results), weights)

    assert_close(gradients(found, ours), gradients(expected, theirs), atol=1e-5, rtol=1e-5)
    assert not {id(weight) for weight in ours.parameters()} & {id(weight) for weight in theirs.parameters()}


def test_the_lstms_memory_crosses_long_padding_unchanged():
    layer, x = nn.Recurrent(nn.LSTMCell(3, 4)), torch.randn(1, 2000, 3)
    assert_close(layer(nn.Padded(x, [3]))[1], layer(x[:, :3])[1], atol=1e-6, rtol=0)


def test_a_subclass_that_changes_the_equations_does_not_get_the_fused_kernel():
    class Halved(nn.GRUCell):
        def advance(self, projected, state):
            output, state = super().advance(projected, state)
            return output / 2, state

    output, state = nn.Recurrent(Halved(3, 4))(torch.randn(2, 5, 3))
    assert_close(output[:, -1], state / 2)


@pytest.mark.parametrize(
    ("cell", "options", "operator", "attributes"),
    [
        (nn.LSTMCell, {}, "LSTM", {}),
        (nn.PeepholeLSTMCell, {}, "LSTM", {}),
        (
            nn.LSTMCell,
            {"gate_activation": "hard_sigmoid"},
            "LSTM",
            {
                "activations": ["HardSigmoid", "Tanh", "Tanh"] * 2,
                "activation_alpha": [0.2] * 2,
                "activation_beta": [0.5] * 2,
            },
        ),
        (nn.GRUCell, {}, "GRU", {"linear_before_reset": 1}),
        (nn.GRUCell, {"reset_after": False}, "GRU", {"linear_before_reset": 0}),
    ],
)
def test_cells_equal_onnx_runtime_in_both_directions(cell, options, operator, attributes):
    layer = nn.Bidirectional(nn.Recurrent(cell(3, 5, **options)))
    cells, x = (layer.forward_layer.cell, layer.backward_layer.cell), 3 * torch.randn(4, 30, 3)
    order = {"LSTM": [0, 3, 1, 2], "GRU": [1, 0, 2]}[operator]  # ONNX has i, o, f, c and z, r, h.

    def theirs(name, order=order):
        return np.stack([getattr(c, name).detach().unflatten(0, (len(order), -1))[order].flatten(0, 1) for c in cells])

    feeds = {"X": x.transpose(0, 1).numpy(), "W": theirs("weight_ih"), "R": theirs("weight_hh")}
    feeds |= {"B": np.hstack([theirs("bias_ih"), theirs("bias_hh")]), "lengths": np.array(LENGTHS, np.int32)}
    inputs, outputs = list(feeds), ["Y", "h", "c"][: 2 + (operator == "LSTM")]
    if cell is nn.PeepholeLSTMCell:
        feeds["P"] = theirs("weight_peephole", [0, 2, 1]).reshape(2, -1)
        inputs += ["", "", "P"]
    graph = helper.make_graph(
        [helper.make_node(operator, inputs, outputs, hidden_size=5, direction="bidirectional", **attributes)],
        operator,
        [helper.make_tensor_value_info(n, helper.np_dtype_to_tensor_dtype(v.dtype), v.shape) for n, v in feeds.items()],
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in outputs],
    )
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 14)])
    expected, *states = map(torch.tensor, onnxruntime.InferenceSession(model.SerializeToString()).run(None, feeds))

    output, state = layer(nn.Padded(x, LENGTHS))
    assert_close(output.values, expected.permute(2, 0, 1, 3).flatten(2), atol=1e-5, rtol=0)
    assert_close([torch.stack(leaves(state)[i :: len(states)]) for i in range(len(states))], states, atol=1e-5, rtol=0)


def lstm_equations(w, x, h, c, gate=expit):
    if x.ndim == 1:
        z = w["weight_ih"] @ x + w["bias_ih"] + w["weight_hh"] @ h + w["bias_hh"]
    else:
        z = np.stack(
            [same(x, wx) + same(h, wh) + b for wx, wh, b in zip(w["weight_ih"], w["weight_hh"], w["bias"], strict=True)]
        )
    i, f, g, o = np.split(z, 4)
    p = w.get("weight_peephole", np.zeros((3, len(c)))).reshape(3, len(c), *[1] * (c.ndim - 1))
    c_new = gate(f + p[1] * c) * c + gate(i + p[0] * c) * np.tanh(g)
    return gate(o + p[2] * c_new) * np.tanh(c_new), c_new


def same(channels, kernels):
    return sum(correlate(channel, kernel, mode="same") for channel, kernel in zip(channels, kernels, strict=True))


def reset_before_equations(w, x, h, c):
    (xr, xz, xn), (ur, uz, un) = (
        np.split(w["weight_ih"] @ x + w["bias_ih"] + w["bias_hh"], 3),
        np.split(w["weight_hh"], 3),
    )
    r, z = expit(xr + ur @ h), expit(xz + uz @ h)
    return (1 - z) * np.tanh(xn + un @ (r * h)) + z * h, c


def softsign_equations(w, x, h, c):
    z = w["weight_ih"] @ x + w["bias_ih"] + w["weight_hh"] @ h + w["bias_hh"]
    return z / (1 + np.abs(z)), c


OTHERS = {
    "any activation": (lambda: nn.RNNCell(2, 3, activation=torch.nn.functional.softsign), (), softsign_equations),
    "hard gates": (
        lambda: nn.LSTMCell(2, 3, gate_activation="hard_sigmoid"),
        (),
        lambda *args: lstm_equations(*args, gate=lambda z: np.clip(0.2 * z + 0.5, 0, 1)),
    ),
    "peepholes": (lambda: nn.PeepholeLSTMCell(2, 3), (), lstm_equations),
    "reset before": (lambda: nn.GRUCell(2, 3, reset_after=False), (), reset_before_equations),
    "frames": (
        lambda: nn.ConvLSTMCell(2, 2, kernel_size=(3, 1), state_kernel_size=3, peepholes=True),
        (3, 4),
        lstm_equations,
    ),
    "volumes": (lambda: nn.ConvLSTMCell(2, 1, state_kernel_size=(1, 1, 3), dims=3), (3, 3, 3), lstm_equations),
}


@pytest.mark.parametrize("name", OTHERS)
def test_cells_equal_their_equations(name):
    make, grid, equations = OTHERS[name]
    cell, x = make().double(), 5 * torch.randn(1, 6, 2, *grid, dtype=torch.float64)
    weights = {key: weight.detach().numpy() for key, weight in cell.named_parameters()}
    h = c = np.zeros((cell.hidden_size, *grid))
    for token, output in zip(x[0].numpy(), nn.Recurrent(cell)(x)[0][0].detach(), strict=True):
        h, c = equations(weights, token, h, c)
        np.testing.assert_allclose(output, h, atol=1e-12)


@pytest.mark.parametrize("options", [{}, {"batch_norm": True}])
@pytest.mark.parametrize("name", [*OTHERS, "lstm", "gru"])
def test_gradcheck(name, options):
    make, grid, _ = OTHERS.get(name) or (lambda: {"lstm": nn.LSTMCell, "gru": nn.GRUCell}[name](2, 3), (), None)
    layer, x = nn.Recurrent(make(), **options).double(), torch.randn(3, 3, 2, *grid, dtype=torch.float64)
    start = [torch.randn_like(part) for part in leaves(layer(x)[1])]
    weights = dict(layer.named_parameters())

    def run(x, *rest):
        state, values = rest[: len(start)], dict(zip(weights, rest[len(start) :], strict=True))
        output, final = torch.func.functional_call(
            layer, values, (nn.Padded(x, [3, 0, 2]), state if state[1:] else state[0])
        )
        return output.values, *leaves(final)

    inputs = [tensor.detach().requires_grad_() for tensor in (x, *start, *weights.values())]
    assert torch.autograd.gradcheck(run, inputs, fast_mode=bool(grid))


def test_a_stacked_cell_steps_as_stacked_layers_run():
    cells, x, state = (nn.LSTMCell(3, 4), nn.GRUCell(4, 2)), torch.randn(2, 5, 3), None
    for token in x.unbind(1):
        output, state = nn.StackedCell(*cells).step(token, state)
    outputs, expected = nn.RNNEncoder([nn.Recurrent(cell) for cell in cells])(x)
    assert_close((output, state), (outputs[:, -1], expected))
