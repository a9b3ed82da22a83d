"""The encoder's layers as ONNX's own recurrent operators, and the pooling of their outputs."""

import math
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from sparkseq.errors import InputError
from sparkseq.export.functions import concat, layer_norm, linear
from sparkseq.export.graph import Value
from sparkseq.export.state import State
from sparkseq.model.network import Network
from sparkseq.nn import (
    Bidirectional,
    GRUCell,
    LSTMCell,
    MinGRUCell,
    PeepholeLSTMCell,
    Recurrent,
    Residual,
    RNNCell,
    RNNEncoder,
)
from sparkseq.nn.layers.attention_pooling import HIGHEST_SCORE

_ACTIVATIONS = {"tanh": "Tanh", "sigmoid": "Sigmoid", "relu": "Relu"}


class _Operator(NamedTuple):
    """A cell in ONNX's terms."""

    kind: str
    gates: list[int]
    """In ONNX's order, each gate's place in the cell's weights."""
    attributes: dict[str, Any]


def width_of(network: Network) -> int:
    """Of the encoder's outputs."""
    assert isinstance(network.encoder, RNNEncoder)
    assert network.encoder.output_size
    return network.encoder.output_size


def encode(network: Network, tokens: Value, state: State) -> Value:
    """(tokens, width)"""
    for layer in network.encoder.get_submodule("layers").children():
        tokens = _layer(layer, tokens, state)
    return tokens


def pool(network: Network, outputs: Value, state: State) -> Value:
    """(1, width): of all the tokens so far."""
    width, pooling = width_of(network), network.config.pooling
    if pooling == "last":
        forward = width // 2 if network.encoder.looks_ahead else width
        return concat([outputs[-1:, :forward], outputs[:1, forward:]], axis=1)
    if pooling == "max":
        highest = state.recall(np.full((1, width), -np.inf), np.float32)
        return state.keep(highest, highest.clip(outputs.max()))
    weights = outputs[:, :1] * 0 + 1
    if attention := network.attention:
        scores = linear(outputs, attention.hidden).op("Tanh") @ attention.query[:, None]
        weights = ((scores / HIGHEST_SCORE).op("Tanh") * HIGHEST_SCORE).op("Exp")
    sums = state.recall(np.zeros((1, width + 1)))
    sums = state.keep(sums, sums + concat([weights * outputs, weights], axis=1).to(np.float64).sum())
    return (sums[:, :-1] / sums[:, -1:]).to(np.float32)


def _layer(layer: nn.Module, tokens: Value, state: State) -> Value:
    if isinstance(layer, Residual):
        return _merged(layer.merge, tokens, _layer(layer.layer, tokens, state))
    if isinstance(layer, Bidirectional):
        forward = _recurrent(layer.forward_layer, tokens, state, "forward")
        return concat([forward, _recurrent(layer.backward_layer, tokens, state, "reverse")], axis=1)
    return _recurrent(layer, tokens, state, "forward")


def _merged(block: Any, tokens: Value, outputs: Value) -> Value:
    merged = layer_norm(linear(tokens, block.shortcut) + outputs, block.norm)
    widen, _, narrow = block.feedforward
    wide = linear(merged, widen)
    gelu = wide * ((wide / math.sqrt(2)).op("Erf") + 1) * 0.5
    return layer_norm(merged + linear(gelu, narrow), block.second_norm)


def _recurrent(layer: nn.Module, tokens: Value, state: State, direction: str) -> Value:
    assert isinstance(layer, Recurrent)
    graph, cell, width = tokens.graph, layer.cell, layer.output_size
    kind, gates, attributes = _operator(cell)
    weight_ih, weight_hh, bias_ih, bias_hh = (
        own.unflatten(0, (-1, width))[gates].flatten(0, 1)[None] for own in _weights(layer)
    )
    weights = map(tokens.like, (weight_ih, weight_hh, torch.cat([bias_ih, bias_hh], dim=1)))
    starts = [state.recall(np.zeros((1, 1, width)), np.float32) for _ in range(2 if kind == "LSTM" else 1)]
    inputs = [tokens[:, None], *weights, None, *starts]
    if isinstance(cell, PeepholeLSTMCell):
        inputs.append(tokens.like(cell.weight_peephole[[0, 2, 1]].view(1, -1)))
    results = [np.float32] * (1 + len(starts))
    outputs, *finals = graph.node(kind, inputs, results, hidden_size=width, direction=direction, **attributes)
    for start, final in zip(starts, finals, strict=True):
        state.keep(start, final)
    return outputs.reshape(-1, width)


def _operator(cell: nn.Module) -> _Operator:
    if isinstance(cell, LSTMCell):
        return _Operator("LSTM", [0, 3, 1, 2], {"activations": [_activation(cell, "gate_activation"), "Tanh", "Tanh"]})
    if isinstance(cell, GRUCell):
        return _Operator("GRU", [1, 0, 2], {"linear_before_reset": int(cell.reset_after)})
    if isinstance(cell, MinGRUCell):  # A GRU with no recurrent weights, whose candidate is linear.
        linear_candidate = {"activations": ["Sigmoid", "Affine"], "activation_alpha": [1.0], "activation_beta": [0.0]}
        return _Operator("GRU", [0, 0, 1], linear_candidate)
    assert isinstance(cell, RNNCell)
    return _Operator("RNN", [0], {"activations": [_activation(cell, "activation")]})


def _activation(cell: nn.Module, option: str) -> str:
    name = getattr(cell, option).name
    if name not in _ACTIVATIONS:
        raise InputError(
            f"export: model.cell_options.{option} is {name}, which cannot be exported.\n"
            f"Train with one of {', '.join(_ACTIVATIONS)}."
        )
    return _ACTIVATIONS[name]


def _weights(layer: Recurrent) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """In torch's order, with any batch normalisation folded into the input's."""
    cell: Any = layer.cell
    weight, bias = cell.weight_ih, cell.bias_ih
    if norm := layer.norm:
        gain = norm.weight * (norm.running_var + norm.eps).rsqrt()
        weight, bias = weight * gain[:, None], (bias - norm.running_mean) * gain + norm.bias
    if isinstance(cell, MinGRUCell):
        return weight, torch.zeros(len(weight), cell.hidden_size), bias, torch.zeros_like(bias)
    return weight, cell.weight_hh, bias, cell.bias_hh
