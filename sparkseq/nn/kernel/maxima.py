"""The kernel's max pooling as an operation of autograd."""

from typing import Any

import torch
from torch import Tensor

from sparkseq.nn.kernel.library import LINE, Arguments, Library, library_for, must_recompute
from sparkseq.nn.layouts import Padded

_VALUES_PER_THREAD = 1 << 17


def maxima_in_kernel(batch: Padded) -> Tensor | None:
    """Each sequence's greatest value in each unit, or None if this batch is not one for the kernel."""
    values = batch.values
    if values.dim() != 3 or values.shape[2] % LINE or not (library := library_for([values])):
        return None
    lengths = batch.lengths.clamp(0, batch.total_length)  # A copy, which nobody can change before the backward pass.
    return _Maxima.apply(library, values.contiguous(), lengths)  # type: ignore[no-untyped-call]


class _Maxima(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, library: Library, values: Tensor, lengths: Tensor) -> Tensor:
        maxima = values.new_empty(values.shape[0], values.shape[2])
        library.maxima("forward", _arguments(values, lengths, maxima), _threads(values))
        ctx.library = library
        ctx.save_for_backward(values, lengths, maxima)
        return maxima

    @staticmethod
    def backward(ctx: Any, d_maxima: Tensor) -> tuple[None, Tensor, None]:
        values, lengths, maxima = ctx.saved_tensors
        if must_recompute([d_maxima]):
            is_maximum = (values == maxima[:, None]) & Padded(values, lengths).mask[..., None]
            return None, is_maximum * (d_maxima / is_maximum.sum(dim=1).clamp(min=1))[:, None], None
        d_values = torch.empty_like(values)
        gradients: Arguments = {"d_maxima": d_maxima.contiguous(), "d_values": d_values}
        ctx.library.maxima("backward", _arguments(values, lengths, maxima) | gradients, _threads(values))
        return None, d_values, None


def _arguments(values: Tensor, lengths: Tensor, maxima: Tensor) -> Arguments:
    sizes = dict(zip(("rows", "total_length", "width"), values.shape, strict=True))
    return {**sizes, "lengths": lengths, "values": values, "maxima": maxima}


def _threads(values: Tensor) -> int:
    return max(min(torch.get_num_threads(), values.numel() // _VALUES_PER_THREAD), 1)
