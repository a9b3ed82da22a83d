"""A softmax over a large vocabulary, trained against a sample of it."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from sparkseq.nn.layers.embedding import EmbeddingTable
from sparkseq.nn.transfer import send
from sparkseq.tasks.outputs.labels import Labels, smoothed

# Flatter than the counts, so that rare classes are pushed down now and then.
_POWER = 0.75


class SampledLabels(Labels, EmbeddingTable):
    """An output layer that is trained a few rows at a time."""


class SampledSoftmax:
    """The sum over the wrong classes is estimated by importance sampling, with one sample for a whole step.

    A drawn class's term is divided by how often it is expected to be drawn. Without that correction, the model
    would learn each class's probability divided by its frequency.
    """

    def __init__(self, counts: list[int], negatives: int) -> None:
        weights = smoothed(counts) ** _POWER
        self._negatives, self._bounds = negatives, np.cumsum(weights)
        self._log_expected = np.log(negatives * weights / self._bounds[-1])

    def loss(self, output: EmbeddingTable, vectors: Tensor, classes: Tensor, seed: int) -> Tensor:
        """Summed over the vectors whose class is not negative."""
        draws = np.searchsorted(self._bounds, np.random.default_rng(seed).random(self._negatives) * self._bounds[-1])
        drawn, times = np.unique(draws, return_counts=True)
        correction = send(torch.tensor(np.log(times) - self._log_expected[drawn], dtype=vectors.dtype), vectors.device)
        negatives, true = send(torch.tensor(drawn), classes.device), classes.clamp(min=0)

        rows, (weight, bias) = output.gather_rows(torch.cat([true, negatives]))
        # A whole table gets a sparse gradient. On a GPU, that would make the host wait to learn its size.
        is_sparse = rows.is_cpu and weight is output.weight
        weights = functional.embedding(rows, weight, sparse=is_sparse).split([len(true), len(negatives)])
        biases = bias.index_select(0, rows).split([len(true), len(negatives)])
        right = (vectors * weights[0]).sum(dim=1) + biases[0]
        wrong = functional.linear(vectors, weights[1], biases[1] + correction)
        logits = torch.cat([right[:, None], wrong.masked_fill(negatives == true[:, None], -torch.inf)], dim=1)
        return functional.cross_entropy(logits, classes.clamp(-1, 0), ignore_index=-1, reduction="sum")
