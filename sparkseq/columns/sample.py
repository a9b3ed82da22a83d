"""A random sample of a number column that no partitioning can change: the values with the smallest hashes."""

import base64
from dataclasses import dataclass
from typing import Self

import numpy as np

from sparkseq.columns.arrays import Floats
from sparkseq.columns.hashing import Hashes

MOST_ROWS = 1_024
_MIN_ROWS = 16
_MAX_NUMBERS = 1 << 17
"""A sample of frames has fewer rows."""


@dataclass(frozen=True)
class BottomKSample:
    hashes: Hashes
    """Ascending, and each once."""
    values: Floats
    """(rows, features)"""

    @classmethod
    def of(cls, hashes: Hashes, values: Floats) -> Self:
        rows = min(max(_MAX_NUMBERS // values.shape[1], _MIN_ROWS), MOST_ROWS)
        distinct, firsts = np.unique(hashes, return_index=True)
        return cls(distinct[:rows], values[firsts[:rows]])

    def with_more(self, hashes: Hashes, values: Floats) -> "BottomKSample":
        if len(self.hashes) == MOST_ROWS:
            among = hashes < self.hashes[-1]
            hashes, values = hashes[among], values[among]
        return BottomKSample.of(np.concatenate([self.hashes, hashes]), np.concatenate([self.values, values]))

    def to_text(self) -> list[str]:
        """A line for each row. The lines sort as the hashes do."""
        rows = zip(self.hashes.tolist(), self.values.astype("<f8"), strict=True)
        return [f"{own:016x}{base64.b64encode(row.tobytes()).decode()}" for own, row in rows]

    @classmethod
    def from_text(cls, lines: list[str]) -> Self:
        hashes = np.array([int(line[:16], 16) for line in lines], np.uint64)
        return cls.of(hashes, np.stack([np.frombuffer(base64.b64decode(line[16:]), "<f8") for line in lines]))
