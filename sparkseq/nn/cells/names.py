"""The short names of the stock cells, as in `RNNEncoder("gru")`."""

from collections.abc import Iterable
from inspect import getfullargspec, unwrap

from sparkseq.errors import suggest
from sparkseq.nn.cells.cell import Cell
from sparkseq.nn.cells.conv_lstm import ConvLSTMCell
from sparkseq.nn.cells.gru import GRUCell
from sparkseq.nn.cells.lstm import LSTMCell
from sparkseq.nn.cells.min_gru import MinGRUCell
from sparkseq.nn.cells.peephole_lstm import PeepholeLSTMCell
from sparkseq.nn.cells.rnn import RNNCell
from sparkseq.nn.registry import class_named

CELLS: dict[str, type[Cell]] = {
    "lstm": LSTMCell,
    "gru": GRUCell,
    "mingru": MinGRUCell,
    "rnn": RNNCell,
    "simplernn": RNNCell,
    "peephole_lstm": PeepholeLSTMCell,
    "convlstm": ConvLSTMCell,
}


def cell_named(name: str) -> type[Cell]:
    """A stock cell by its short name, in any letter case, or any cell by its registered one."""
    if name.lower() in CELLS:
        return CELLS[name.lower()]
    if "." in name and issubclass(found := class_named(name), Cell):
        return found
    raise ValueError(f'unknown cell "{name}".\n{suggest(name, CELLS, "The cells")}')


def check_options(name: str, options: Iterable[str]) -> None:
    arguments = getfullargspec(unwrap(cell_named(name).__init__))
    if arguments.varkw:
        return
    known = [*arguments.args[3:], *arguments.kwonlyargs]  # After `self` and the two sizes.
    for option in options:
        if option not in known:
            hint = suggest(option, known, "Its options") if known else "It has none, so remove cell_options."
            raise TypeError(f'the cell {name} has no option "{option}".\n{hint}')
