"""A network's gradients in one flat buffer, so that a step sums and clips them all at once.

    | dense gradients | rows of sparse tables | padding | loss, sequences, tokens |

The layout follows from the step alone, so it is the same on all ranks. A parameter that a rank did not use, or a rank
with nothing to do, adds zeros.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn

from sparkseq.distributed.collective import Collective
from sparkseq.nn.layers.embedding import EmbeddingTable
from sparkseq.training.sparse_gradients import RowGradient, SparseGradients

_ALIGNMENT = 1 << 14
"""The sparse rows are padded to a multiple of this many numbers. Horovod is quicker with a size that it has seen."""
_TOTALS = 3
"""The step's loss, sequences and tokens ride along with the gradients, and so need no sum of their own."""


class GradientSum(NamedTuple):
    """A sum across the ranks. Its tensors are views of the buffer, and hold the sum once `wait` has returned."""

    wait: Callable[[], object]
    flat: Tensor
    """All the gradients, dense and sparse."""
    rows: list[RowGradient]
    totals: Tensor
    """The global batch's loss, sequences and tokens."""


class Gradients:
    """Each dense parameter's `grad` is a view of the buffer. With `sparse`, the parameters of tables get no `grad`."""

    def __init__(self, network: nn.Module, collective: Collective, sparse: bool) -> None:
        self._collective = collective
        tables = [module for module in network.modules() if isinstance(module, EmbeddingTable)] if sparse else []
        self.sparse = SparseGradients(tables, collective)
        self.parameters: list[Tensor] = [parameter for parameter in network.parameters() if parameter.requires_grad]
        self._buffer = self.parameters[0].new_empty(sum(map(Tensor.numel, self.parameters)) + _ALIGNMENT + _TOTALS)

        sparse_parameters = set(self.sparse.parameters)
        dense_parameters = [parameter for parameter in self.parameters if parameter not in sparse_parameters]
        sizes = [parameter.numel() for parameter in dense_parameters]
        self._dense_size = sum(sizes)
        self._dense_part, self._after_dense = self._buffer[: self._dense_size], self._buffer[self._dense_size :]
        self.dense: dict[Tensor, Tensor] = {}
        """Each dense parameter's gradient."""
        for parameter, gradient in zip(dense_parameters, self._dense_part.split(sizes), strict=True):
            parameter.grad = self.dense[parameter] = gradient.view_as(parameter)

    def zero(self) -> None:
        self._dense_part.zero_()

    def begin_sum(self, loss: Tensor, sequences: int, tokens: int) -> GradientSum:
        """After the backward pass, begin to sum the gradients and these figures across the ranks."""
        rows = self.sparse.pack(self._after_dense)
        sparse_size = sum(gradient.values.numel() for gradient in rows)
        padding_start = self._dense_size + sparse_size
        totals_start = padding_start + -sparse_size % _ALIGNMENT
        if rows:
            self._buffer[padding_start:totals_start].zero_()

        totals = self._buffer[totals_start : totals_start + _TOTALS]
        total_loss, total_sequences, total_tokens = totals.unbind()
        total_loss.copy_(loss.detach())
        total_sequences.fill_(sequences)
        total_tokens.fill_(tokens)

        wait = self._collective.begin_sum(self._buffer[: totals_start + _TOTALS])
        return GradientSum(wait, self._buffer[:totals_start], rows, totals)


def clip_(gradient: Tensor, max_norm: float | None, max_value: float | None) -> Tensor:
    """Clip in place, by norm and then by value. Returns the norm from before."""
    norm = torch.linalg.vector_norm(gradient)
    # Only a CPU may skip the multiplication: to compare a GPU's norm, the host would have to wait for it.
    if max_norm and not (norm.is_cpu and norm <= max_norm):
        gradient.mul_((max_norm / norm).clamp(max=1))
    if max_value:
        gradient.clamp_(-max_value, max_value)
    return norm
