"""The options that cuDNN has no kernel for. On a GPU, they run in a Python loop over time."""

from collections.abc import Iterator

from torch import nn

from sparkseq.model.network import Network
from sparkseq.nn import Cell, GRUCell, LSTMCell, PeepholeLSTMCell, Recurrent, RNNCell, ScanCell
from sparkseq.nn.cells.activations import is_function


def loops_on_a_gpu(network: Network) -> list[str]:
    """A sentence for each, with what to use instead. A decoder has the keys of `model`, even beside a tree."""
    found = [*_keys(network.encoder, is_tree=bool(network.config.encoder)), *_keys(network.head, is_tree=False)]
    return [
        f"{key} runs in a Python loop over time, since cuDNN has no kernel for it, so the GPU will mostly wait. {hint}."
        for key, hint in dict.fromkeys(found)
    ]


def _keys(part: nn.Module, is_tree: bool) -> Iterator[tuple[str, str]]:
    for layer in part.modules():
        if not isinstance(layer, Recurrent):
            continue
        for key, hint in _options(layer):
            yield f"{key.removeprefix('cell_options.')} in model.encoder" if is_tree else f"model.{key}", hint


def _options(layer: Recurrent) -> Iterator[tuple[str, str]]:
    if layer.batch_norm and not isinstance(layer.cell, ScanCell):
        yield "batch_norm", "Remove it"
    if layer.recurrent_dropout:
        yield "recurrent_dropout", "Use input_dropout or dropout instead"
    if not (layer.cell._is_fused or isinstance(layer.cell, ScanCell)):
        yield _of_cell(layer.cell)


def _of_cell(cell: Cell) -> tuple[str, str]:
    if type(cell) is PeepholeLSTMCell:
        return "cell: peephole_lstm", "Use lstm instead"
    if isinstance(cell, GRUCell) and not cell.reset_after:
        return "cell_options.reset_after: false", "Set it to true"
    if isinstance(cell, LSTMCell) and not is_function(cell.gate_activation, "sigmoid"):
        return "cell_options.gate_activation", "Set it to sigmoid"
    if isinstance(cell, RNNCell) and not is_function(cell.activation, "tanh"):
        return "cell_options.activation", "Set it to tanh"
    instead = "Raise" if cell.dims else "Use lstm, gru or rnn instead, or raise"
    return f"cell: {type(cell).__name__}", f"{instead} train.batch_tokens to give each time step more work"
