"""The encoder."""

from sparkseq.nn.layers.stack import Stack
from sparkseq.nn.registry import register


@register("rnn_encoder.v1")
class RNNEncoder(Stack):
    """An optional `embedding`, then recurrent layers with `dropout` between them.

    Give it a list of layers, or a cell's name with `layers`, `hidden_size`, `bidirectional`, `cell_options` and
    any options of `Recurrent`. It returns the last layer's outputs, and a tuple of every layer's final state.
    With `residual=True`, each layer is in a `Residual` block, which takes over the dropout.
    """
