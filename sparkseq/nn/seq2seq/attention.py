"""Attention from a decoder's outputs over an encoder's."""

import torch
from torch import Tensor, nn

from sparkseq.nn.layouts import Padded


class Attention(nn.Module):
    """Luong's general form: scores qᵀWm over the real tokens, then tanh of a map of the context and the query.

    It follows the decoder's layers and does not feed them, so teacher forcing stays one fused pass.
    """

    def __init__(self, query_size: int, memory_size: int) -> None:
        super().__init__()
        self.score = nn.Linear(query_size, memory_size, bias=False)
        self.combine = nn.Linear(memory_size + query_size, query_size)
        self.scale = 1.0
        """Of the scores. Normalised vectors are long, and unscaled would saturate the softmax before it has learned."""

    def forward(self, queries: Tensor, memory: Padded) -> Tensor:
        """(batch, queries, width) to the same shape. `memory` is zero at its padding, as layers leave it."""
        if memory.values.dim() != 3:
            raise ValueError(f"Attention: expected vectors to attend over, got tokens of {memory.values.shape[2:]}")
        scores = (self.scale * self.score(queries)) @ memory.values.transpose(1, 2)
        # Not -inf: an empty source then gets a context of zeros, and no NaN.
        weights = scores.masked_fill(~memory.mask[:, None], torch.finfo(scores.dtype).min).softmax(dim=-1)
        return self.combine(torch.cat([weights @ memory.values, queries], dim=-1)).tanh()
