"""Several cells as one time step."""

from torch import Tensor, nn

from sparkseq.nn.cells.cell import Cell
from sparkseq.nn.registry import register
from sparkseq.nn.state import State, split_state


@register("stacked_cell.v1")
class StackedCell(nn.Module):
    """Each cell's output is the next one's input. For decoding, where all layers must advance together.

    Its state is a tuple of the cells' states, as an `RNNEncoder`'s of the same cells is.
    """

    def __init__(self, *cells: Cell) -> None:
        super().__init__()
        if not cells or not all(isinstance(cell, Cell) for cell in cells):
            raise TypeError(f"StackedCell: expected one or more cells, got {[type(cell).__name__ for cell in cells]}")
        self.cells = nn.ModuleList(cells)

    def forward(self, x: Tensor, state: State = None) -> tuple[Tensor, State]:
        states = []
        for cell, start in zip(self.cells, split_state(state, len(self.cells), "StackedCell", "cell"), strict=True):
            x, advanced = cell(x, start)
            states.append(advanced)
        return x, tuple(states)

    step = forward
