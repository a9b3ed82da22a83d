"""The labels that a sequence has had so far: its latest, which it may repeat, and all that it has seen."""

from typing import NamedTuple, Self

import torch
from torch import Tensor
from torch.nn import functional

from sparkseq.nn import Padded
from sparkseq.nn.transfer import send

LAGS = 16
"""How far back a repeat is looked for, in tokens."""


class Earlier(NamedTuple):
    """Of the tokens before a batch. It is part of a stored state."""

    latest: Tensor
    """(batch, `LAGS`): their last classes, or -1."""
    seen: Tensor | None
    """(batch, bytes): a bit for each class."""


class Trails(NamedTuple):
    """Of a batch. A point in a sequence is given by its row, and by how many of the row's tokens have been `read`."""

    classes: Tensor
    """(batch, `LAGS` + time): the latest before the batch, and then its own. -1 where there is none."""
    seen_earlier: Tensor | None

    @classmethod
    def of(cls, classes: Padded, earlier: Earlier | None) -> Self:
        own = classes.filled(-1)
        if earlier is None:
            return cls(functional.pad(own, (LAGS, 0), value=-1), None)
        return cls(torch.cat([earlier.latest, own], dim=1), earlier.seen)

    def latest(self, rows: Tensor, read: Tensor) -> Tensor:
        """(points, `LAGS`), in the sequence's order."""
        return self.classes[rows[:, None], read[:, None] + torch.arange(LAGS, device=rows.device)]

    def repeatable(self, rows: Tensor, read: Tensor) -> Tensor:
        """`latest`, with each class only where it last occurs."""
        latest = self.latest(rows, read)
        comes_again = (latest[:, :, None] == latest[:, None, :]).triu(diagonal=1).any(dim=2)
        return latest.masked_fill(comes_again, -1)

    def seen(self, rows: Tensor, read: Tensor, count: int) -> Tensor:
        """(points, count): true at each class that has occurred."""
        own = self.classes[rows, LAGS:]
        is_read = torch.arange(own.shape[1], device=rows.device) < read[:, None]
        seen = _marks(own.where(is_read, -1), count)
        if self.seen_earlier is not None:
            seen |= (self.seen_earlier[rows, :, None] & _bits(rows.device)).flatten(1)[:, :count].bool()
        return seen

    def after(self, lengths: Tensor, count: int | None) -> Earlier:
        """With a `count` of classes, it has those that were seen."""
        device = self.classes.device
        latest = self.latest(torch.arange(len(lengths), device=device), send(lengths, device))
        if count is None:
            return Earlier(latest, None)
        own = self.classes[:, LAGS:]
        size = (count + 7) // 8
        seen = own.new_zeros(len(own), size, dtype=torch.uint8) if self.seen_earlier is None else self.seen_earlier
        for place, bit in enumerate(_bits(device)):
            seen = seen | _marks((own // 8).where(own % 8 == place, -1), size) * bit
        return Earlier(latest, seen)


def _marks(classes: Tensor, count: int) -> Tensor:
    """(rows, count): true at each row's classes, other than -1."""
    return classes.new_zeros(len(classes), count + 1, dtype=torch.bool).scatter_(1, classes + 1, True)[:, 1:]


def _bits(device: torch.device) -> Tensor:
    return 1 << torch.arange(8, dtype=torch.uint8, device=device)
