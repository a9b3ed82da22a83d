"""A softmax over a large vocabulary, trained against a sample of it."""

from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.nn import functional

from sparkseq.nn.layers.embedding import EmbeddingTable
from sparkseq.nn.transfer import send
from sparkseq.tasks.outputs.labels import Labels, smoothed
from sparkseq.tasks.outputs.softmax import cached_chunks

# Flatter than the counts, so that rare classes are pushed down now and then.
_POWER = 0.75


class Rows(Protocol):
    def rows(self, classes: Tensor) -> tuple[Tensor, Tensor]:
        """The weights and the biases of these classes."""


class SampledLabels(Labels, EmbeddingTable):
    """An output layer that is trained a few rows at a time."""

    def rows(self, classes: Tensor) -> tuple[Tensor, Tensor]:
        rows, (weight, bias) = self.gather_rows(classes)
        # A whole table gets a sparse gradient. On a GPU, that would make the host wait to learn its size.
        is_sparse = rows.is_cpu and weight is self.weight
        return functional.embedding(rows, weight, sparse=is_sparse), bias.index_select(0, rows)


class FewClasses(NamedTuple):
    """For each vector, a few classes with a number each, such as what is added to their logits."""

    classes: Tensor
    """(vectors, few), with -1 for none."""
    sizes: Tensor


class SampledSoftmax:
    """The sum over the wrong classes is estimated by importance sampling, with one sample for a whole step.

    A drawn class's term is divided by how often it is expected to be drawn. Without that correction, the model
    would learn each class's probability divided by its frequency. With no negatives, it takes every class once.
    """

    def __init__(self, counts: list[int], negatives: int) -> None:
        weights = smoothed(counts) ** _POWER
        self._negatives, self._bounds = negatives, np.cumsum(weights)
        self._log_expected = np.log(max(negatives, 1) * weights / self._bounds[-1])

    def loss(
        self,
        output: Rows,
        vectors: Tensor,
        classes: Tensor,
        seed: int,
        bonuses: FewClasses | None = None,
        shares: FewClasses | None = None,
    ) -> Tensor:
        """Summed over the vectors whose class is not negative.

        `shares` moves parts of each target from its true class to others. Those have exact terms in the sum, as the
        true class and the classes with a bonus do.
        """
        drawn, corrections = self._draw(seed)
        negatives = send(torch.tensor(drawn), classes.device)
        correction = send(torch.tensor(corrections, dtype=vectors.dtype), vectors.device)
        exact = torch.cat([classes[:, None], *(own.classes for own in (shares, bonuses) if own)], dim=1)

        weights, biases = output.rows(exact.flatten().clamp(min=0))
        own = (weights.view(*exact.shape, vectors.shape[1]) @ vectors[:, :, None]).squeeze(2) + biases.view(exact.shape)
        if bonuses:
            own = own + (bonuses.sizes[:, None] * (exact[:, :, None] == bonuses.classes[:, None])).sum(dim=2)
        is_spare = (exact[:, :, None] == exact[:, None]).tril(diagonal=-1).any(dim=2) | (exact < 0)
        is_spare[:, 0] = False

        places = torch.searchsorted(negatives, exact).clamp(max=len(negatives) - 1)
        left_out = FewClasses(places, torch.zeros_like(own).masked_fill(negatives[places] == exact, -torch.inf))
        weights, biases = output.rows(negatives)
        terms = own.masked_fill(is_spare, -torch.inf)
        loss = _Loss.apply(terms, vectors, weights, biases + correction, left_out, classes >= 0)  # type: ignore[no-untyped-call]
        if not shares:
            return loss
        margins = own[:, :1] - own[:, 1 : 1 + shares.classes.shape[1]]
        return loss + (shares.sizes * margins).where((shares.classes >= 0) & (classes[:, None] >= 0), 0).sum()

    def _draw(self, seed: int) -> tuple[np.ndarray, np.ndarray]:
        """Classes in rising order, and what to add to their logits."""
        if not self._negatives:
            return np.arange(len(self._bounds)), np.zeros(len(self._bounds))
        draws = np.searchsorted(self._bounds, np.random.default_rng(seed).random(self._negatives) * self._bounds[-1])
        drawn, times = np.unique(draws, return_counts=True)
        return drawn, np.log(times) - self._log_expected[drawn]


class _Loss(torch.autograd.Function):
    """The summed cross-entropy of the first of `own`, among those logits and the negatives'.

    The gradients of a sum are known but for one factor. So each chunk gives its own at once, and no logit is kept.
    """

    @staticmethod
    def forward(
        ctx: Any, own: Tensor, vectors: Tensor, weight: Tensor, bias: Tensor, left_out: FewClasses, is_known: Tensor
    ) -> Tensor:
        of_own, of_vectors = torch.empty_like(own), torch.empty_like(vectors)
        of_weight, of_bias, loss = torch.zeros_like(weight), torch.zeros_like(bias), own.new_zeros(())
        for rows in cached_chunks(len(vectors), len(weight), vectors.device):
            logits = torch.addmm(bias, vectors[rows], weight.T)
            logits.scatter_add_(1, left_out.classes[rows], left_out.sizes[rows])
            highest = own[rows].amax(dim=1, keepdim=True).maximum(logits.amax(dim=1, keepdim=True))
            exact, sampled = (own[rows] - highest).exp(), logits.sub_(highest).exp_()
            total = exact.sum(dim=1, keepdim=True) + sampled.sum(dim=1, keepdim=True)
            counts = is_known[rows, None]
            loss += (total.log() + highest - own[rows, :1]).where(counts, 0).sum()

            scale = counts / total  # A logit's gradient is its probability, less one at the true class.
            of_own[rows] = exact * scale
            of_own[rows, :1] -= counts.to(own)
            of_vectors[rows] = (sampled @ weight) * scale
            of_weight.addmm_(sampled.T, vectors[rows] * scale)
            of_bias.addmv_(sampled.T, scale[:, 0])
        ctx.save_for_backward(of_own, of_vectors, of_weight, of_bias)
        return loss

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, given: Tensor) -> tuple[Tensor | None, ...]:
        return *(given * gradient for gradient in ctx.saved_tensors), None, None
