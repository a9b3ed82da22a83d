"""The rows of the tables that a step has read, on any rank."""

from collections.abc import Callable

import torch
from torch import Tensor

from sparkseq.distributed.collective import Collective
from sparkseq.nn.layers.embedding import EmbeddingTable


class SparseGradients:
    """Every rank takes the union of all ranks' rows, which is what a lone one would read."""

    def __init__(self, tables: list[EmbeddingTable], collective: Collective) -> None:
        self._tables, self._collective = tables, collective
        self._own = [list(table.parameters(recurse=False)) for table in tables]
        self.parameters: list[Tensor] = [parameter for own in self._own for parameter in own]
        for table in tables:
            table.reads = []

    def agree(self) -> Callable[[], list[Tensor]]:
        """Begin to sum the ranks' marks, after the forward pass. The result waits for each table's ids."""
        if not self._tables:
            return list
        sizes = [len(own[0]) for own in self._own]
        # Horovod sums no bytes, so four travel in an int32, where they fit with no carry from one to the next.
        counter = torch.uint8 if self._collective.size < 128 else torch.int32
        marks = self.parameters[0].new_zeros(sum(sizes) + -sum(sizes) % 4, dtype=counter)
        by_table = marks[: sum(sizes)].split(sizes)
        for table, own in zip(self._tables, by_table, strict=True):
            for read in table.reads or ():
                own.index_fill_(0, read.ids, 1)
        wait = self._collective.begin_sum(marks.view(torch.int32))

        def union() -> list[Tensor]:
            wait()
            return [own.nonzero().flatten() for own in by_table]

        return union

    def lay_out(self, union: list[Tensor], room: Tensor) -> list[tuple[Tensor, Tensor]]:
        """For each parameter, its ids, and this rank's gradient at them. Those lie end to end in `room`."""
        laid = []
        for table, own, ids in zip(self._tables, self._own, union, strict=True):
            reads, table.reads = table.reads or [], []
            places = [torch.searchsorted(ids, read.ids) for read in reads]
            for index, parameter in enumerate(own):
                size = len(ids) * parameter[0].numel()
                gradient, room = room[:size].zero_().view(len(ids), *parameter.shape[1:]), room[size:]
                for read, place in zip(reads, places, strict=True):
                    if (part := read.rows[index].grad) is not None:
                        gradient.index_add_(0, place, part)
                laid.append((ids, gradient))
        return laid
