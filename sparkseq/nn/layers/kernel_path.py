"""Cells run over a batch by the compiled kernel: one, or a layer's two directions in one call."""

import time
from collections.abc import Sequence
from typing import NamedTuple

from torch import Tensor

from sparkseq.nn.cells.cell import Cell
from sparkseq.nn.kernel.library import library_for
from sparkseq.nn.kernel.scan import Direction, Operands, Scan
from sparkseq.nn.layers.embedding import EmbeddedBatch
from sparkseq.nn.layers.recompute import recompute
from sparkseq.nn.layers.timing import TimeTotals
from sparkseq.nn.layouts import Padded
from sparkseq.nn.state import State, leaves
from sparkseq.nn.transforms import is_transformed


class CellRun(NamedTuple):
    cell: Cell
    start: State
    """None for zeros."""
    direction: Direction
    totals: TimeTotals


def run_in_kernel(
    runs: Sequence[CellRun], batch: Padded, kept: Tensor | None = None
) -> tuple[Padded, list[State]] | None:
    """The outputs side by side and each final state, or None if the kernel cannot do these runs together.

    `kept` marks the tokens to read, if that is not all of them. The runs share the time evenly.
    """
    if is_transformed() or not batch.values.is_cpu:  # Before the weights are read, which may compute them.
        return None
    specs = [spec for run in runs if (spec := run.cell._kernel_spec)]
    if len(specs) < len(runs):
        return None
    equations = specs[0].equations
    hidden = runs[0].cell.hidden_size
    if specs[-1].equations != equations or runs[-1].cell.hidden_size != hidden:
        return None
    starts = [leaves(run.start) for run in runs]
    tensors = [batch.values, *(part for start in starts for part in start)]
    if not (library := library_for(tensors, [weight for spec in specs for weight in spec.weights])):
        return None

    began = time.perf_counter()
    totals = [run.totals for run in runs]
    parts = equations.state_parts

    def after_backward(seconds: float) -> None:
        for own in totals:
            own.backward += seconds / len(totals)

    x, lookup = (batch.table, batch.lookup) if isinstance(batch, EmbeddedBatch) else (batch.values, None)
    is_token = batch.mask if kept is None else kept
    directions = [run.direction for run in runs]
    scan = Scan(library, equations, hidden, is_token, lookup, directions, recompute, after_backward)
    operands = [Operands(start or [None] * parts, spec.weights) for start, spec in zip(starts, specs, strict=True)]
    outputs, *finals = scan(x, operands)
    seconds = time.perf_counter() - began
    for own in totals:
        own.forward += seconds / len(totals)
    states = finals if parts == 1 else list(zip(finals[::2], finals[1::2], strict=True))
    return Padded._unchecked(outputs, batch.lengths), states
