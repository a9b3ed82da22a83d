"""The plan for series: each gives a fixed number of windows in an epoch.

To `Plan`, a series is that many rows, all of one length. So its invariants hold for windows as they do for sequences.
The windows of a series are spread evenly over it, from an offset that follows from the seed, the epoch and its block.
"""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from sparkseq.columns.arrays import Floats, Ints
from sparkseq.dataset.manifest import Bucket, Split
from sparkseq.dataset.plan import OFFSETS, Block, Plan, Step

_OFFSETS_KEPT = 512
_RECENCY = 1.5
"""A window's place is raised to this power, so the latest periods are drawn more often."""


@dataclass(frozen=True)
class WindowStep(Step):
    """Its `rows` name a series once for each window."""

    numbers: dict[Block, Ints]
    """Of each window, among its series' in this epoch."""
    places: dict[Block, Floats]
    """From 0, at the end of the series, to below 1."""


class WindowPlan(Plan):
    def __init__(self, split: Split, windows_each: int, batch_windows: int, seed: int) -> None:
        self.windows_each = windows_each
        buckets = [Bucket(total_length=1, block_rows=own.block_rows * windows_each) for own in split.buckets]
        shards = [own.model_copy(update={"rows": [n * windows_each for n in own.rows]}) for own in split.shards]
        super().__init__(split.model_copy(update={"buckets": buckets, "shards": shards}), batch_windows, seed)
        self._offsets = lru_cache(_OFFSETS_KEPT)(self._make_offsets)

    def step(self, epoch: int, step: int, rank: int = 0, ranks: int = 1) -> WindowStep:
        planned = super().step(epoch, step, rank, ranks)
        rows, numbers, places = {}, {}, {}
        for block, windows in planned.rows.items():
            rows[block], numbers[block] = np.divmod(windows, self.windows_each)
            evenly = (numbers[block] + self._offsets(epoch, planned.bucket, block)[rows[block]]) / self.windows_each
            places[block] = evenly**_RECENCY
        return WindowStep(planned.bucket, planned.total_length, planned.target_length, rows, numbers, places)

    def _make_offsets(self, epoch: int, bucket: int, block: Block) -> Floats:
        return self._random(epoch, OFFSETS, *block).random(self.split.buckets[bucket].block_rows // self.windows_each)
