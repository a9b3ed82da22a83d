"""Recurrent layers for which padding cannot change the answer.

Every layer is called as `output, state = layer(x, state=None)`. `x` is a `Padded` or `Ragged` batch, a
`PackedSequence`, a list of tensors or a dense batch-first tensor, and the output has its layout.
"""

from sparkseq.nn.bidirectional import Bidirectional
from sparkseq.nn.cell import Cell
from sparkseq.nn.encoder import RNNEncoder
from sparkseq.nn.gru import GRUCell
from sparkseq.nn.layouts import Padded, Ragged
from sparkseq.nn.lstm import LSTMCell
from sparkseq.nn.recurrent import Recurrent
from sparkseq.nn.rnn import RNNCell

__all__ = [
    "Bidirectional",
    "Cell",
    "GRUCell",
    "LSTMCell",
    "Padded",
    "RNNCell",
    "RNNEncoder",
    "Ragged",
    "Recurrent",
]
