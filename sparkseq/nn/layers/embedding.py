"""Embedding tables with sparse updates: weights with a row for each id, of which one step reads few."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from sparkseq.nn.layouts import Padded


class RowRead(NamedTuple):
    """The rows that one call of `gather_rows` read."""

    ids: Tensor
    """The distinct ids, in ascending order."""
    rows: list[Tensor]
    """Those rows of each parameter. They are autograd leaves, so their gradients stop here."""


class EmbeddingTable(nn.Module):
    """A module whose own parameters all have a row for each id, and which trains them only through `gather_rows`."""

    reads: list[RowRead] | None = None
    """An optimiser that updates only the rows that were read puts a list here, and empties it at each step."""

    def gather_rows(self, ids: Tensor, always: bool = False) -> tuple[Tensor, list[Tensor]]:
        """Ids and parameters that give the same rows as `ids` do in this module's own. The id 0 stays 0.

        The parameters are cut down to the rows that `ids` names if an optimiser has set `reads`, or with `always`.
        """
        parameters: list[Tensor] = list(self.parameters(recurse=False))
        reads = self.reads if torch.is_grad_enabled() else None
        if reads is None and not always:
            return ids, parameters
        distinct, inverse = functional.pad(ids.flatten().long(), (1, 0)).unique(return_inverse=True)
        if reads is None:
            rows = [parameter.index_select(0, distinct) for parameter in parameters]
        else:
            rows = [parameter.detach().index_select(0, distinct).requires_grad_() for parameter in parameters]
            reads.append(RowRead(distinct, rows))
        return inverse[1:].view(ids.shape), rows


@dataclass(frozen=True, eq=False)
class EmbeddedBatch(Padded):
    """A batch whose tokens are rows of a table. The kernel projects each row once, however often it comes."""

    table: Tensor
    lookup: Tensor

    @classmethod
    def at(cls, table: Tensor, lookup: Tensor, lengths: Tensor) -> Self:
        """The batch `table[lookup]`. `embedding` checks that each index is in range, which the kernel does not."""
        return cls(functional.embedding(lookup, table), lengths, table, lookup.long().contiguous())
