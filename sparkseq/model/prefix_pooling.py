"""Pooling at several places of each sequence: what the pooling of each of those prefixes alone would give."""

from collections.abc import Callable
from typing import Literal

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from sparkseq.columns import arrays
from sparkseq.dataset.cuts import Cuts
from sparkseq.nn import AttentionPooling, Padded
from sparkseq.nn.transfer import send


def pooled_at(cuts: Cuts, outputs: Padded, pooling: str | AttentionPooling) -> Tensor:
    """A row for each cut. The encoder must have read in one direction."""
    if isinstance(pooling, AttentionPooling):
        weights = pooling.weights(outputs)
        sums = _reduced(cuts, torch.cat([weights * outputs.filled(0), weights], dim=2), "sum")
        return sums[:, :-1] / sums[:, -1:]
    values, on_device = outputs.values.flatten(2), _sender(outputs.values)
    if pooling == "last":
        pooled = values[on_device(cuts.rows), on_device(cuts.ends - 1)]
    elif pooling == "mean":
        pooled = _reduced(cuts, values, "sum") / on_device(cuts.ends[:, None])
    else:
        pooled = _reduced(cuts, values, "max")
    return pooled.unflatten(1, outputs.values.shape[2:])


def _reduced(cuts: Cuts, values: Tensor, how: Literal["sum", "max"]) -> Tensor:
    """Each token is read once, for the stretch between two cuts. The stretches of a sequence then accumulate."""
    rows, places, on_device = cuts.rows, cuts.places, _sender(values)
    begins = np.where(places > 0, np.roll(cuts.ends, 1), 0)
    if how == "max":  # Between equal cuts there is no token to take the largest of.
        begins = np.minimum(begins, cuts.ends - 1)
    sizes = cuts.ends - begins
    tokens = on_device(arrays.spans(rows * values.shape[1] + begins, sizes))
    stretches = functional.embedding_bag(tokens, values.flatten(0, 1), on_device(arrays.starts_of(sizes)), mode=how)
    at = on_device(rows), on_device(places)
    by_place = stretches.new_zeros(len(values), int(cuts.counts.max()), values.shape[2]).index_put(at, stretches)
    return (by_place.cummax(dim=1).values if how == "max" else by_place.cumsum(dim=1))[at]


def _sender(like: Tensor) -> Callable[[arrays.Ints], Tensor]:
    return lambda numbers: send(torch.tensor(numbers), like.device)
