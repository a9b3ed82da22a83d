"""Weights with a row for each id, of which one step reads few."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional


class Read(NamedTuple):
    ids: Tensor
    """Ascending, and each once."""
    rows: list[Tensor]
    """Of each parameter. They are leaves, so their gradients stop here."""


class Table(nn.Module):
    """A module whose own parameters all have a row for each id, and which trains them only through `narrowed`."""

    reads: list[Read] | None = None
    """An optimiser that updates only the rows that were read puts a list here, and empties it at each step."""

    def narrowed(self, ids: Tensor) -> tuple[Tensor, list[Tensor]]:
        """Ids and parameters that give the same rows as `ids` do in this module's own. The id 0 stays 0."""
        whole: list[Tensor] = list(self.parameters(recurse=False))
        if self.reads is None or not torch.is_grad_enabled():
            return ids, whole
        distinct, places = functional.pad(ids.flatten().long(), (1, 0)).unique(return_inverse=True)
        rows = [parameter.detach().index_select(0, distinct).requires_grad_() for parameter in whole]
        self.reads.append(Read(distinct, rows))
        return places[1:].view(ids.shape), rows
