"""Each step's loss and counts. They stay on the device until they are read, since reading waits for it."""

from typing import NamedTuple

import torch
from torch import Tensor

_MAX_UNREAD = 50
"""How many steps the host may run ahead of a GPU."""


class StepResult(NamedTuple):
    """Of the global batch, so the same on every rank."""

    loss: float
    sequences: int
    tokens: int
    gradient_norm: float
    """Before clipping."""


class StepResults:
    def __init__(self) -> None:
        self._unread: list[Tensor] = []

    def add(self, totals: Tensor, gradient_norm: Tensor) -> None:
        """`totals` has the loss, the sequences and the tokens. It is copied."""
        self._unread.append(torch.cat([totals, gradient_norm[None]]))

    def is_due(self) -> bool:
        """A CPU has nothing to wait for, so its results are read at every step."""
        if not self._unread:
            return False
        return self._unread[0].is_cpu or len(self._unread) == _MAX_UNREAD

    def read(self) -> list[StepResult]:
        """Wait for the device, and return the results that were added since the last call."""
        if not self._unread:
            return []
        rows = torch.stack(self._unread).tolist()
        self._unread.clear()
        return [StepResult(loss, round(sequences), round(tokens), norm) for loss, sequences, tokens, norm in rows]
