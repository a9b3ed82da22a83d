"""Cells that read a whole sequence at once."""

from abc import abstractmethod

import torch
from torch import Tensor

from sparkseq.nn.cells.cell import Cell
from sparkseq.nn.layouts import Padded
from sparkseq.nn.state import State


class ScanCell(Cell):
    """A cell that `Recurrent` calls once for all the time steps, in place of a loop over them."""

    @abstractmethod
    def scan(self, projected: Padded, state: State) -> tuple[Tensor, State]:
        """The outputs, (batch, total_length, ...), and each row's state after its own last token.

        The padding of `projected` is zero. The outputs at the padding, and the state of an empty row, are ignored.
        """

    def advance(self, projected: Tensor, state: State) -> tuple[Tensor, State]:
        one_each = torch.ones(projected.shape[0], dtype=torch.long, device="cpu")
        outputs, state = self._checked_scan(Padded(projected.unsqueeze(1), one_each), state)
        return outputs.squeeze(1), state

    def _checked_scan(self, projected: Padded, state: State) -> tuple[Tensor, State]:
        leading = tuple(projected.values.shape[:2])
        match self.scan(projected, state):
            case (Tensor() as outputs, final) if outputs.shape[:2] == leading:
                return outputs, final
        raise TypeError(
            f"{type(self).__name__}.scan: expected it to return the outputs, as a tensor whose shape begins with "
            f"{leading}, and the final state"
        )


def linear_scan(decay: Tensor, added: Tensor, start: Tensor) -> Tensor:
    """`h[t] = decay[t] * h[t - 1] + added[t]` along the second axis, where `start` comes before the first.

    `added` is (batch, time, ...), `decay` broadcasts to that, and `start` is (batch, ...). It takes about log2(time)
    rounds, and linear work in all. Real and complex numbers both serve.
    """
    decay = decay[(None,) * (added.dim() - decay.dim())].expand(-1, *added.shape[1:])
    first = torch.addcmul(added[:, :1], decay[:, :1], start.unsqueeze(1))
    return _from_zero(decay, torch.cat([first, added[:, 1:]], dim=1))


def _from_zero(decay: Tensor, added: Tensor) -> Tensor:
    """Each pair of time steps acts as one, which gives a problem half as long. Its answers are the odd steps'."""
    length = added.shape[1]
    if length <= 1:
        return added
    if length % 2:
        decay, added = (torch.cat([part, torch.zeros_like(part[:, :1])], dim=1) for part in (decay, added))
    even_decay, odd_decay = decay.unflatten(1, (-1, 2)).unbind(2)
    even_added, odd_added = added.unflatten(1, (-1, 2)).unbind(2)
    odd = _from_zero(odd_decay * even_decay, torch.addcmul(odd_added, odd_decay, even_added))
    even = torch.cat([even_added[:, :1], torch.addcmul(even_added[:, 1:], even_decay[:, 1:], odd[:, :-1])], dim=1)
    return torch.stack([even, odd], dim=2).flatten(1, 2)[:, :length]
