"""torch's own recurrent modules, as our layers."""

import torch
from torch import nn

from sparkseq.nn.cells.cell import GatedCell
from sparkseq.nn.cells.gru import GRUCell
from sparkseq.nn.cells.lstm import LSTMCell
from sparkseq.nn.cells.rnn import RNNCell
from sparkseq.nn.layers.bidirectional import Bidirectional
from sparkseq.nn.layers.encoder import RNNEncoder
from sparkseq.nn.layers.layer import Layer
from sparkseq.nn.layers.recurrent import Recurrent


def from_torch(module: nn.RNNBase, share: bool) -> Layer:
    """A `Recurrent`, a `Bidirectional` or, for several layers, an `RNNEncoder`. It may `share` the weights."""
    if not isinstance(module, nn.RNN | nn.LSTM | nn.GRU):
        raise TypeError(f"from_torch: expected a torch.nn.RNN, LSTM or GRU, got {type(module).__name__}")
    if module.proj_size:
        raise ValueError(f"from_torch: expected an LSTM with no projection, got proj_size={module.proj_size}")
    layers: list[Layer] = []
    for depth in range(module.num_layers):
        ways = [
            Recurrent(_cell(module, f"l{depth}{way}", share)) for way in ("", "_reverse")[: 1 + module.bidirectional]
        ]
        layers.append(Bidirectional(*ways) if module.bidirectional else ways[0])
    return (RNNEncoder(layers, dropout=module.dropout) if len(layers) > 1 else layers[0]).train(module.training)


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
        theirs = getattr(module, f"{name}_{suffix}", None)
        if theirs is None:  # With bias=False.
            theirs = nn.Parameter(like.new_zeros(len(like)), requires_grad=False)
        setattr(cell, name, theirs if share else nn.Parameter(theirs.detach().clone(), theirs.requires_grad))
    return cell
