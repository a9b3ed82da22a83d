"""The gradients of embedding tables, at only the rows that a step has read on any rank."""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from sparkseq.distributed.collective import Collective
from sparkseq.nn.layers.embedding import EmbeddingTable


class RowGradient(NamedTuple):
    parameter: Tensor
    ids: Tensor
    """(rows,), ascending, and the same on all ranks."""
    values: Tensor
    """(rows, *parameter.shape[1:])"""


class SparseGradients:
    """Every rank takes the union of all ranks' rows, which is what a lone rank would have read."""

    def __init__(self, tables: list[EmbeddingTable], collective: Collective) -> None:
        self._tables = tables
        self._collective = collective
        self._parameters_by_table = [list(table.parameters(recurse=False)) for table in tables]
        self._sizes = [len(parameters[0]) for parameters in self._parameters_by_table]
        self._wait_for_counts: Callable[[], Tensor] | None = None
        self.parameters: list[Tensor] = [parameter for own in self._parameters_by_table for parameter in own]
        for table in tables:
            table.reads = []

    def begin_union(self) -> None:
        """After the forward pass, begin to count in the background how many ranks have read each row."""
        if not self._tables:
            return
        rows = sum(self._sizes)
        # Horovod sums no bytes, so four travel in an int32, where they fit with no carry from one to the next.
        dtype = torch.uint8 if self._collective.size < 128 else torch.int32
        counts = self.parameters[0].new_zeros(rows + -rows % 4, dtype=dtype)
        for table, table_counts in zip(self._tables, counts[:rows].split(self._sizes), strict=True):
            for read in table.reads or ():
                table_counts.index_fill_(0, read.ids, 1)
        wait = self._collective.begin_sum(counts.view(torch.int32))
        self._wait_for_counts = lambda: wait().view(dtype)[:rows]

    def pack(self, buffer: Tensor) -> list[RowGradient]:
        """After the backward pass, lay this rank's gradients at the union's rows end to end in `buffer`."""
        if not self._tables:
            return []
        gradients = []
        offset = 0
        for table, parameters, ids in zip(self._tables, self._parameters_by_table, self._finish_union(), strict=True):
            reads = table.reads or []
            table.reads = []
            positions = [torch.searchsorted(ids, read.ids) for read in reads]
            for index, parameter in enumerate(parameters):
                shape = (len(ids), *parameter.shape[1:])
                values = buffer[offset : offset + math.prod(shape)].zero_().view(shape)
                offset += values.numel()
                for read, position in zip(reads, positions, strict=True):
                    if (gradient := read.rows[index].grad) is not None:
                        values.index_add_(0, position, gradient)
                gradients.append(RowGradient(parameter, ids, values))
        return gradients

    def _finish_union(self) -> list[Tensor]:
        """For each table, the ids that any rank has read."""
        assert self._wait_for_counts, "`begin_union` comes first"
        counts = self._wait_for_counts()
        self._wait_for_counts = None
        return [table_counts.nonzero().flatten() for table_counts in counts.split(self._sizes)]
