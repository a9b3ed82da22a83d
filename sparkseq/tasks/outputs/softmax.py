"""The exact softmax over any number of classes, a bounded number of logits at a time."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable
from torch.nn import functional

MOST_LOGITS = 1 << 25
"""Up to this many are computed at once."""
_CHUNK_LOGITS = 1 << 23
_CACHED_LOGITS, _FEWEST_ROWS = 1 << 18, 64
_GROUP = 64


def chunks(rows: int, logits_each: int, most: int | None = None) -> Iterator[slice]:
    """Runs of rows whose logits can be held together. No rows make one empty run."""
    size = max((most or MOST_LOGITS) // logits_each, 1)
    return (slice(start, start + size) for start in range(0, max(rows, 1), size))


def cross_entropy(
    output: nn.Linear,
    vectors: Tensor,
    classes: Tensor,
    class_weights: Tensor | None = None,
    reduction: str = "none",
    shift: Tensor | None = None,
) -> Tensor:
    """Each vector's loss under `output`, or with `reduction="sum"` their sum. The class -1 has none.

    `shift` is added to every vector's logits.
    """
    if len(vectors) * output.out_features <= MOST_LOGITS:
        logits = output(vectors) if shift is None else output(vectors) + shift
        return functional.cross_entropy(logits, classes, class_weights, ignore_index=-1, reduction=reduction)
    true = classes.clamp(min=0)
    bias = output.bias if shift is None else output.bias + shift
    losses = _Chunked.apply(vectors, output.weight, bias, true)  # type: ignore[no-untyped-call]
    losses = losses.where(classes >= 0, 0)
    losses = losses if class_weights is None else losses * class_weights[true]
    return losses.sum() if reduction == "sum" else losses


class _Chunked(torch.autograd.Function):
    """Keeps one number for each row in place of its logits, which the backward pass computes again."""

    @staticmethod
    def forward(ctx: Any, vectors: Tensor, weight: Tensor, bias: Tensor, classes: Tensor) -> Tensor:
        log_sums, own = vectors.new_empty(len(vectors)), vectors.new_empty(len(vectors))
        for rows, logits in _logits(vectors, weight, bias):
            own[rows] = logits.gather(1, classes[rows, None]).squeeze(1)
            highest = logits.amax(dim=1)
            log_sums[rows] = logits.sub_(highest[:, None]).exp_().sum(dim=1).log() + highest
        ctx.save_for_backward(vectors, weight, bias, classes, log_sums)
        return log_sums - own

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, given: Tensor) -> tuple[Tensor, Tensor, Tensor, None]:
        vectors, weight, bias, classes, log_sums = ctx.saved_tensors
        of_vectors, of_weight, of_bias = torch.empty_like(vectors), torch.zeros_like(weight), torch.zeros_like(bias)
        for rows, logits in _logits(vectors, weight, bias):
            # A logit's gradient is its probability, less one at the true class.
            of_logits = logits.sub_(log_sums[rows, None]).exp_().mul_(given[rows, None])
            of_logits.scatter_add_(1, classes[rows, None], -given[rows, None])
            of_vectors[rows] = of_logits @ weight
            of_weight.addmm_(of_logits.T, vectors[rows])
            of_bias += of_logits.sum(dim=0)
        return of_vectors, of_weight, of_bias, None


def _logits(vectors: Tensor, weight: Tensor, bias: Tensor) -> Iterator[tuple[slice, Tensor]]:
    """Each chunk's, in one buffer that the next overwrites."""
    parts = list(chunks(len(vectors), len(weight), _CHUNK_LOGITS))
    room = vectors.new_empty(len(vectors[parts[0]]), len(weight))
    for rows in parts:
        yield rows, torch.addmm(bias, vectors[rows], weight.T, out=room[: len(vectors[rows])])


def cached_chunks(rows: int, logits_each: int, device: torch.device) -> Iterator[slice]:
    """`chunks`, for logits that are read several times. On a CPU they should stay in its cache meanwhile."""
    cached = max(_CACHED_LOGITS, _FEWEST_ROWS * logits_each)
    return chunks(rows, logits_each, min(cached, MOST_LOGITS) if device.type == "cpu" else None)


def top(logits: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """`topk` of each row. The highest lie in the groups with the highest maxima, which are far quicker to find."""
    groups, spare = divmod(logits.shape[1], _GROUP)
    if groups < 4 * count:
        return logits.topk(count, dim=1)
    maxima = logits[:, : groups * _GROUP].unflatten(1, (groups, _GROUP)).amax(dim=2)
    within = torch.arange(_GROUP, device=logits.device)
    candidates = (maxima.topk(count, dim=1).indices[:, :, None] * _GROUP + within).flatten(1)
    candidates = torch.cat([candidates, (groups * _GROUP + within[:spare]).expand(len(logits), -1)], dim=1)
    values, places = logits.gather(1, candidates).topk(count, dim=1)
    return values, candidates.gather(1, places)
