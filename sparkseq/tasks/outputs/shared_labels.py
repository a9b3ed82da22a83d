"""An output layer whose weights are an input's embeddings."""

import torch
from torch import Tensor, nn

from sparkseq.columns.vocabulary import FIRST_ID, PADDING
from sparkseq.nn.layers.embedding import EmbeddingTable
from sparkseq.tasks.outputs.labels import LabelLayer
from sparkseq.tasks.target import Target

SCALE = 14.0
"""Of the cosines: a temperature of about 0.07, as is usual in contrastive learning."""
SHORTEST = 0.01
"""A vector that is shorter is not stretched to a length of 1, so one of zeros has a gradient."""


class SharedLabels(LabelLayer, EmbeddingTable):
    """A label learns one vector, from being read and from being predicted. An end takes the padding's idle row.

    A logit is a scaled cosine plus a bias. So no item can win by the length of its vector, and the few events of a
    rare one cannot be learned by heart.
    """

    def __init__(self, embeddings: EmbeddingTable, target: Target) -> None:
        super().__init__()
        self._take_labels(target)
        self._embeddings = (embeddings,)  # In a tuple, so that it stays the input's module, and is stored once.
        self.bias = nn.Parameter(torch.zeros(len(self.labels)))

    @property
    def _table(self) -> Tensor:
        return self._embeddings[0].get_parameter("weight")

    @property
    def in_features(self) -> int:
        return self._table.shape[1]

    @property
    def weight(self) -> Tensor:
        labels = self._table[FIRST_ID:]
        return _unit(torch.cat([labels, self._table[PADDING, None]]) if self.has_end else labels)

    def scaled(self, vectors: Tensor) -> Tensor:
        """As they are multiplied by `weight`."""
        return SCALE * _unit(vectors)

    def rows(self, classes: Tensor) -> tuple[Tensor, Tensor]:
        ids = classes + FIRST_ID
        of_weight, (weight,) = self._embeddings[0].gather_rows(ids.where(ids < len(self._table), PADDING))
        of_bias, (bias,) = self.gather_rows(classes)
        if len(weight) < len(classes):  # Whichever rows are fewer are normalised.
            return _unit(weight).index_select(0, of_weight), bias.index_select(0, of_bias)
        return _unit(weight.index_select(0, of_weight)), bias.index_select(0, of_bias)


def _unit(vectors: Tensor) -> Tensor:
    return vectors * (torch.linalg.vector_norm(vectors, dim=1, keepdim=True).square() + SHORTEST**2).rsqrt()
