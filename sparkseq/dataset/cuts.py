"""Label rows that share one sequence. Each is the sequence up to its own *cut*, and the last cut is its end."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pyarrow as pa

from sparkseq.columns import arrays
from sparkseq.columns.arrays import Ints
from sparkseq.dataset.preprocessor import CUTS, Preprocessor


@dataclass(frozen=True)
class Cuts:
    counts: Ints
    """For each sequence."""
    ends: Ints
    """For each cut, the tokens before it. Within a sequence they ascend."""

    @classmethod
    def of(cls, column: pa.Array | None) -> Self | None:
        """None where no sequence has several."""
        if column is None:
            return None
        cuts = cls(arrays.lengths_of(column), arrays.to_numpy(arrays.flat(column)))
        return cuts if len(cuts.ends) > len(cuts.counts) else None

    @cached_property
    def rows(self) -> Ints:
        """For each cut, its sequence."""
        return arrays.owners_of(self.counts)

    @cached_property
    def places(self) -> Ints:
        """For each cut, how many of its sequence's come before it."""
        return arrays.spans(np.zeros_like(self.counts), self.counts)

    def readers(self, total_length: int) -> Ints:
        """(sequences, `total_length`): how many label rows have each token."""
        ending = np.zeros((len(self.counts), total_length + 1), np.int64)
        np.add.at(ending, (self.rows, self.ends), 1)
        return self.counts[:, None] - ending.cumsum(axis=1)[:, :-1]


def one_by_one(encoded: pa.RecordBatch, preprocessor: Preprocessor) -> pa.RecordBatch:
    """A row for each cut, as if the label rows had shared nothing."""
    cuts = Cuts.of(encoded[CUTS])
    if cuts is None:
        return encoded.drop_columns(CUTS)
    columns = {"length": pa.array(cuts.ends)}
    for index, field in enumerate(preprocessor.spec.stored.values()):
        lists = encoded[f"c{index}"]
        width = preprocessor.codecs[field.name].width
        sizes = width * (cuts.ends if field.axis == "token" else np.ones_like(cuts.ends))
        starts = arrays.starts_of(arrays.lengths_of(lists))[cuts.rows]
        if field.role != "input":  # It has a value for each cut.
            starts += width * cuts.places
        columns[f"c{index}"] = arrays.nest(lists.flatten().take(arrays.spans(starts, sizes)), sizes)
    return pa.record_batch(columns)
