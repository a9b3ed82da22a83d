"""A column with any number of ids at each token, such as the words of an event's text."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from sparkseq.columns import arrays
from sparkseq.nn import Padded
from sparkseq.nn.transfer import send


@dataclass(frozen=True, eq=False)
class Bags(Padded):
    """`values` is (batch, time): each bag's size. The bags are not padded, so a large one costs only its own ids."""

    ids: Tensor
    """One bag after another, row by row."""
    starts: Tensor
    """(batch, time): where each bag begins in `ids`."""
    largest: int
    """No bag has more ids."""

    @classmethod
    def holding(cls, ids: Tensor, sizes: Padded, largest: int) -> Self:
        starts = sizes.values.flatten().cumsum(0).view(sizes.values.shape) - sizes.values
        return cls(sizes.values, sizes.lengths, ids, starts, largest)

    def at(self, row: int, time: int) -> Tensor:
        start = int(self.starts[row, time])
        return self.ids[start : start + int(self.values[row, time])]

    def part(self, start: int, size: int) -> Self:
        """The bags of `size` time steps, with only their own ids."""
        sizes, starts = self.values[:, start : start + size], self.starts[:, start : start + size]
        ids = self.ids[torch.from_numpy(arrays.spans(starts.flatten().numpy(), sizes.flatten().numpy()))]
        return self.holding(ids, Padded(sizes, (self.lengths - start).clamp(0, size)), self.largest)

    def to(self, device: torch.device | str) -> "Bags":
        sizes, ids, starts = (send(part, device) for part in (self.values, self.ids, self.starts))
        return Bags(sizes, self.lengths, ids, starts, self.largest)


def ids_of(column: Padded) -> Tensor:
    """All the ids of a categorical column, and maybe some padding."""
    return column.ids if isinstance(column, Bags) else column.values
