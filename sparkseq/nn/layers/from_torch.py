"""Converting a `torch.nn.RNN`, `LSTM` or `GRU` to our layers.

The conversion describes the module as a tree of registered names, as a saved model does, and the registry builds that
tree. It depends on the tree format and on no layer class but the base, so `Recurrent` can offer it as a method.
"""

from typing import cast

import torch
from torch import nn

from sparkseq.nn.cells.cell import GatedCell
from sparkseq.nn.cells.gru import GRUCell
from sparkseq.nn.cells.lstm import LSTMCell
from sparkseq.nn.cells.rnn import RNNCell
from sparkseq.nn.layers.layer import Layer
from sparkseq.nn.registry import Tree, build


def from_torch(module: nn.RNNBase, share: bool) -> Layer:
    """A `Recurrent`, a `Bidirectional` or, for several layers, an `RNNEncoder`. It may `share` the weights."""
    if not isinstance(module, nn.RNN | nn.LSTM | nn.GRU):
        raise TypeError(f"from_torch: expected a torch.nn.RNN, LSTM or GRU, got {type(module).__name__}")
    if module.proj_size:
        raise ValueError(f"from_torch: expected an LSTM with no projection, got proj_size={module.proj_size}")
    layers = [_layer_tree(module, depth, share) for depth in range(module.num_layers)]
    tree = layers[0] if len(layers) == 1 else {"type": "rnn_encoder.v1", "cell": layers, "dropout": module.dropout}
    return cast(Layer, build(tree)).train(module.training)


def _layer_tree(module: nn.RNNBase, depth: int, share: bool) -> Tree:
    """The tree of one of the module's layers. Its cells are already built, because they hold the module's weights."""
    forward_layer = {"type": "recurrent.v1", "cell": _cell(module, f"l{depth}", share)}
    if not module.bidirectional:
        return forward_layer
    backward_layer = {"type": "recurrent.v1", "cell": _cell(module, f"l{depth}_reverse", share)}
    return {"type": "bidirectional.v1", "forward_layer": forward_layer, "backward_layer": backward_layer}


def _cell(module: nn.RNNBase, suffix: str, share: bool) -> GatedCell:
    like = getattr(module, f"weight_ih_{suffix}")
    sizes = like.shape[1], module.hidden_size
    cell: GatedCell
    with torch.device("meta"):  # Its own weights are replaced, so none are drawn.
        if isinstance(module, nn.RNN):
            cell = RNNCell(*sizes, activation=module.nonlinearity)
        else:
            cell = LSTMCell(*sizes) if isinstance(module, nn.LSTM) else GRUCell(*sizes)
    for name, _ in list(cell.named_parameters()):
        weight = getattr(module, f"{name}_{suffix}", None)
        if weight is None:  # With bias=False.
            weight = nn.Parameter(like.new_zeros(len(like)), requires_grad=False)
        setattr(cell, name, weight if share else nn.Parameter(weight.detach().clone(), weight.requires_grad))
    return cell
