"""One vector for each sequence, from an encoder's outputs. Every sequence must have a token."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from sparkseq.nn.kernel.maxima import maxima_in_kernel
from sparkseq.nn.layers.attention_pooling import AttentionPooling
from sparkseq.nn.layouts import Padded
from sparkseq.nn.transfer import send


def _last(outputs: Padded, bidirectional: bool) -> Tensor:
    """The output after the whole sequence has been read: for the backward half, at the first token."""
    if not bidirectional:
        return outputs.last()
    half = outputs.values.shape[2] // 2
    return torch.cat([outputs.last()[:, :half], outputs.values[:, 0, half:]], dim=1)


def _filled(outputs: Padded, value: float) -> Tensor:
    """`Padded.filled`, on a CPU by whole rows. With little padding, that is several times faster than by elements."""
    if not outputs.values.is_cpu:
        return outputs.filled(value)
    padding = (torch.arange(outputs.total_length) >= outputs.lengths[:, None]).flatten().nonzero().flatten()
    values = outputs.values
    return values.flatten(0, 1).index_fill(0, padding, value).view(values.shape)


def _mean(outputs: Padded, bidirectional: bool) -> Tensor:
    total = _filled(outputs, 0).sum(dim=1)
    return total / send(outputs.lengths, total.device).view(-1, *[1] * (total.dim() - 1))


def _max(outputs: Padded, bidirectional: bool) -> Tensor:
    maxima = maxima_in_kernel(outputs)
    return _filled(outputs, -torch.inf).amax(dim=1) if maxima is None else maxima


class Pooling(NamedTuple):
    pool: Callable[[Padded, bool], Tensor]
    merge: Callable[[Tensor, Tensor, Tensor], Tensor]
    """A sequence's pooled vector, from those of its earlier and later part and the later part's share of tokens."""
    mass: Callable[[Padded], Tensor] | None = None
    """Where tokens differ in weight: the sum of each sequence's. The later part's share is then of that."""


def by_attention(attention: AttentionPooling) -> Pooling:
    def pool(outputs: Padded, bidirectional: bool) -> Tensor:
        weights = attention.weights(outputs)
        return (weights.transpose(1, 2) @ _filled(outputs, 0)).squeeze(1) / weights.sum(dim=1)

    return Pooling(pool, torch.lerp, lambda outputs: attention.weights(outputs).sum(dim=(1, 2)))


POOLINGS = {
    "last": Pooling(_last, lambda earlier, later, share: later),
    "mean": Pooling(_mean, torch.lerp),
    "max": Pooling(_max, lambda earlier, later, share: earlier.maximum(later)),
}
