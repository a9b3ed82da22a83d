"""Padding and packing with `total_length`, for any trailing dimensions. Time comes first by default, as in torch.

These give torch's results, by one indexed copy each: the backward pass of torch's own is quadratic in the length.
"""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.utils.rnn import PackedSequence

from sparkseq.nn.layouts import Padded


def pad_sequence(
    sequences: Sequence[Tensor], batch_first: bool = False, padding_value: float = 0.0, total_length: int | None = None
) -> Tensor:
    padded = Padded.of(list(sequences), total_length, padding_value).values
    return padded if batch_first else padded.transpose(0, 1).contiguous()


def pack_sequence(sequences: Sequence[Tensor], enforce_sorted: bool = True) -> PackedSequence:
    return Padded.of(list(sequences)).to_packed(enforce_sorted)


def pack_padded_sequence(
    input: Tensor, lengths: Tensor | Sequence[int], batch_first: bool = False, enforce_sorted: bool = True
) -> PackedSequence:
    """Unlike torch's function, this refuses a length beyond the time axis."""
    values = input if batch_first else input.transpose(0, 1)
    if not isinstance(lengths, Tensor):
        lengths = torch.as_tensor(lengths)
    return Padded(values, lengths).to_packed(enforce_sorted)


def pad_packed_sequence(
    sequence: PackedSequence, batch_first: bool = False, padding_value: float = 0.0, total_length: int | None = None
) -> tuple[Tensor, Tensor]:
    """The padded tensor and the lengths, in the order from before packing."""
    padded = Padded.of(sequence, total_length, padding_value)
    return padded.values if batch_first else padded.values.transpose(0, 1).contiguous(), padded.lengths
