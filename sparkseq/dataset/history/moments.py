"""The tokens that the encoder reads of a history. Each is one moment: the events that happened together."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa

from sparkseq.columns import arrays
from sparkseq.columns.arrays import Flags, Floats, Ints

LARGEST_BAG = 256
"""A moment keeps this many of a category's ids: its last. The summaries count them all."""


@dataclass(frozen=True)
class Moments:
    """A row for each. One event is a moment too, so new events can be pooled with the moments of a state."""

    times: Floats
    gaps: Floats
    """Since the event before, or 0."""
    events: Floats
    sums: Floats
    """(moments, features): of the known values of the standardised inputs."""
    counts: Floats
    """Of those values."""
    bags: list[pa.Array]
    """For each category, lists of ids."""

    def __len__(self) -> int:
        return len(self.times)

    @property
    def numbers(self) -> list[Floats]:
        return [self.times, self.gaps, self.events, self.sums, self.counts]

    @classmethod
    def joined(cls, parts: list[Self]) -> Self:
        times, gaps, events, sums, counts = map(np.concatenate, zip(*(part.numbers for part in parts), strict=True))
        bags = [pa.concat_arrays(list(own)) for own in zip(*(part.bags for part in parts), strict=True)]
        return cls(times, gaps, events, sums, counts, bags)

    def take(self, rows: Ints) -> "Moments":
        times, gaps, events, sums, counts = (own.take(rows, axis=0) for own in self.numbers)
        return Moments(times, gaps, events, sums, counts, [arrays.take(bags, rows) for bags in self.bags])

    def pooled(self, begins: Flags) -> "Moments":
        """Each row that `begins` a moment takes in the rows up to the next."""
        firsts = np.flatnonzero(begins)

        def summed(values: np.ndarray) -> np.ndarray:
            return values if len(firsts) == len(self) else np.add.reduceat(values, firsts)

        bags = []
        for own in self.bags:
            sizes = summed(arrays.lengths_of(own))
            kept = np.minimum(sizes, LARGEST_BAG)
            bags.append(arrays.nest(arrays.take(arrays.flat(own), arrays.spans(sizes.cumsum() - kept, kept)), kept))
        return Moments(
            self.times[firsts], self.gaps[firsts], summed(self.events), summed(self.sums), summed(self.counts), bags
        )
