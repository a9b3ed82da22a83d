"""Tensors at the kernel's widths. The units that pad a width have zero weights, and affect no others."""

import torch
from torch import Tensor
from torch.nn import functional

from sparkseq.nn.kernel.library import LINE


def padded_width(width: int) -> int:
    return width + -width % LINE


def pad(tensor: Tensor, parts: int = 1) -> Tensor:
    """Its last axis is this many parts, each of which is padded."""
    width = tensor.shape[-1] // parts
    if width % LINE:
        tensor = functional.pad(tensor.unflatten(-1, (parts, width)), (0, -width % LINE)).flatten(-2)
    return tensor.contiguous()


def unpad(tensor: Tensor, width: int, parts: int = 1) -> Tensor:
    """The first `width` columns of each part. It is never a view, which autograd would not let a caller change."""
    if not width % LINE:
        return tensor
    real = tensor.new_empty(*tensor.shape[:-1], parts * width)
    real.unflatten(-1, (parts, width)).copy_(tensor.unflatten(-1, (parts, -1))[..., :width])
    return real


def pad_weight(name: str, weight: Tensor, hidden: int) -> Tensor:
    """A matrix has a row for each unit of each gate. A bias or the peepholes have a number for each."""
    if not name.startswith("weight"):
        return pad(weight, weight.shape[-1] // hidden)
    if hidden % LINE:
        by_gate = weight.unflatten(0, (-1, hidden))
        weight = functional.pad(by_gate, (0, 0, 0, -hidden % LINE)).flatten(0, 1)
    return pad(weight)


def unpad_gradient(name: str, gradient: Tensor, shape: torch.Size, hidden: int) -> Tensor:
    """That of a weight of this shape, from that of what `pad_weight` made of it."""
    if gradient.shape == shape:
        return gradient
    if not name.startswith("weight"):
        return unpad(gradient, hidden, shape[-1] // hidden)
    return gradient.unflatten(0, (shape[0] // hidden, -1))[:, :hidden, : shape[1]].reshape(shape)
