"""Encoded sequences, from Arrow buffers to padded tensors."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa
import torch

from sparkseq.columns import arrays
from sparkseq.columns.scale import Scale
from sparkseq.columns.vocabulary import PADDING
from sparkseq.dataset.encoding import Encoding
from sparkseq.nn import Padded


@dataclass(frozen=True)
class Batch:
    """Each column as ids (batch, time), bags of ids (batch, time, bag) or floats (batch, time, width).

    The time axis is `total_length`, or 1 for a column that describes the whole sequence.
    """

    columns: dict[str, Padded]
    lengths: torch.Tensor
    total_length: int

    @classmethod
    def of(cls, encoded: pa.RecordBatch, encoding: Encoding, total_length: int) -> Self:
        lengths = torch.tensor(arrays.to_numpy(encoded["length"]))
        columns = {}
        # Rows to predict have no target, which is the last column.
        for (name, column), lists in zip(encoding.recipe.columns(True).items(), encoded.columns[1:], strict=False):
            codec, values = encoding.codecs[name], lists.flatten()
            if isinstance(codec, Scale):
                tokens = arrays.to_numpy(values).reshape(-1, codec.width)
            elif arrays.is_list(values.type):
                sizes = arrays.lengths_of(values)
                tokens = _pad(arrays.to_numpy(values.flatten()), sizes, sizes.max(initial=1))
            else:
                tokens = arrays.to_numpy(values)
            counts, axis = (lengths, total_length) if column.per == "token" else (torch.ones_like(lengths), 1)
            columns[name] = Padded(torch.from_numpy(_pad(tokens, counts.numpy(), axis)), counts)
        return cls(columns, lengths, total_length)

    @classmethod
    def empty(cls, encoding: Encoding, total_length: int) -> Self:
        """A batch of no sequences."""
        encoded = {"length": pa.array([], pa.int64())}
        for index, codec in enumerate(encoding.codecs.values()):
            value = pa.float32() if isinstance(codec, Scale) else pa.int32()
            encoded[f"c{index}"] = pa.array([], pa.large_list(value))
        return cls.of(pa.record_batch(encoded), encoding, total_length)

    def __len__(self) -> int:
        return len(self.lengths)

    @property
    def tokens(self) -> int:
        return int(self.lengths.sum())

    def to(self, device: torch.device) -> "Batch":
        columns = {name: column.to(device) for name, column in self.columns.items()}
        return Batch(columns, self.lengths, self.total_length)


def by_length(encoded: pa.RecordBatch, encoding: Encoding, batch_tokens: int) -> Iterator[tuple[arrays.Ints, Batch]]:
    """All the sequences, in batches of like length, each with the positions of its rows in `encoded`."""
    lengths = arrays.to_numpy(encoded["length"])
    order = np.argsort(-lengths, kind="stable")
    descending = lengths[order]
    while len(order):
        longest = int(descending[0])
        like = np.count_nonzero(descending[: max(1, batch_tokens // longest)] * 2 >= longest)
        yield order[:like], Batch.of(encoded.take(order[:like]), encoding, longest)
        order, descending = order[like:], descending[like:]


def _pad(values: np.ndarray, lengths: arrays.Ints, axis: int) -> np.ndarray:
    padded = np.full((len(lengths), axis, *values.shape[1:]), PADDING, values.dtype)
    padded[np.arange(axis) < lengths[:, None]] = values
    return padded
