"""One vector for each sequence, from an encoder's outputs. Every sequence must have a token."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from sparkseq.nn.layouts import Padded
from sparkseq.nn.transfer import send


def _last(outputs: Padded, bidirectional: bool) -> Tensor:
    """The output after the whole sequence has been read: for the backward half, at the first token."""
    if not bidirectional:
        return outputs.last()
    half = outputs.values.shape[2] // 2
    return torch.cat([outputs.last()[:, :half], outputs.values[:, 0, half:]], dim=1)


def _mean(outputs: Padded, bidirectional: bool) -> Tensor:
    total = outputs.filled(0).sum(dim=1)
    return total / send(outputs.lengths, total.device).view(-1, *[1] * (total.dim() - 1))


def _max(outputs: Padded, bidirectional: bool) -> Tensor:
    return outputs.filled(-torch.inf).max(dim=1).values


class Pooling(NamedTuple):
    pool: Callable[[Padded, bool], Tensor]
    merge: Callable[[Tensor, Tensor, Tensor], Tensor]
    """The vector of a whole, from those of its earlier and later part, and the later's share of the tokens."""


POOLINGS = {
    "last": Pooling(_last, lambda earlier, later, share: later),
    "mean": Pooling(_mean, torch.lerp),
    "max": Pooling(_max, lambda earlier, later, share: earlier.maximum(later)),
}
