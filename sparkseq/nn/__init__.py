"""Recurrent layers for which padding cannot change the answer.

Every layer is called as `output, state = layer(x, state=None)`. `x` is a `Padded` or `Ragged` batch, a
`PackedSequence`, a list of tensors or a dense batch-first tensor, and the output has its layout.

Imports point one way: `seq2seq`, `layers`, `cells`, `kernel`, and last the modules beside this one, which they share.
"""

from torch.nn.utils.rnn import PackedSequence

from sparkseq.nn.cells.cell import Cell
from sparkseq.nn.cells.conv_lstm import ConvLSTMCell
from sparkseq.nn.cells.gru import GRUCell
from sparkseq.nn.cells.lstm import LSTMCell
from sparkseq.nn.cells.min_gru import MinGRUCell
from sparkseq.nn.cells.peephole_lstm import PeepholeLSTMCell
from sparkseq.nn.cells.rnn import RNNCell
from sparkseq.nn.cells.scan_cell import ScanCell, linear_scan
from sparkseq.nn.cells.stacked import StackedCell
from sparkseq.nn.layers.attention_pooling import AttentionPooling
from sparkseq.nn.layers.batch_norm import share_batch_statistics
from sparkseq.nn.layers.bidirectional import Bidirectional
from sparkseq.nn.layers.encoder import RNNEncoder
from sparkseq.nn.layers.layer import Layer
from sparkseq.nn.layers.linear import Linear
from sparkseq.nn.layers.recurrent import Recurrent
from sparkseq.nn.layers.residual import Residual
from sparkseq.nn.layers.sequential import RecurrentSequential, with_reshape
from sparkseq.nn.layouts import Padded, Ragged
from sparkseq.nn.packing import pack_padded_sequence, pack_sequence, pad_packed_sequence, pad_sequence
from sparkseq.nn.registry import build, describe, register
from sparkseq.nn.seq2seq.bridge import Bridge
from sparkseq.nn.seq2seq.decoder import RNNDecoder
from sparkseq.nn.seq2seq.model import Seq2seq
from sparkseq.nn.state import concat_states, detach_state, select_rows, zero_rows
from sparkseq.nn.store import load, save

__all__ = [
    "AttentionPooling",
    "Bidirectional",
    "Bridge",
    "Cell",
    "ConvLSTMCell",
    "GRUCell",
    "LSTMCell",
    "Layer",
    "Linear",
    "MinGRUCell",
    "PackedSequence",
    "Padded",
    "PeepholeLSTMCell",
    "RNNCell",
    "RNNDecoder",
    "RNNEncoder",
    "Ragged",
    "Recurrent",
    "RecurrentSequential",
    "Residual",
    "ScanCell",
    "Seq2seq",
    "StackedCell",
    "build",
    "concat_states",
    "describe",
    "detach_state",
    "linear_scan",
    "load",
    "pack_padded_sequence",
    "pack_sequence",
    "pad_packed_sequence",
    "pad_sequence",
    "register",
    "save",
    "select_rows",
    "share_batch_statistics",
    "with_reshape",
    "zero_rows",
]
