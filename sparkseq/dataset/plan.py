"""The plan: (manifest, batch size, seed, epoch, step) → a global batch. Pure, lazy and free of I/O.

Every rank computes the same plan with no communication, and takes its slice of each step.

**Which bucket.** A bucket needs as many steps as its rows need at `batch_tokens` a step. An epoch is cut
into rounds, each round gets its even share of every bucket's steps, and they are shuffled within it.

**Which rows.** Each epoch shuffles a bucket's blocks, and the rows within each block, into one stream. A
step has a fixed number of *slots*, one row each. Neighbouring slots form a *lane*, and each lane reads its
own stretch of the stream from front to back. So a step mixes rows from many blocks, while a rank, which
owns a run of slots, reads only its own stretches, a block at a time. The lanes depend on the batch size
alone, which makes the global batches the same for any number of ranks.
"""

import bisect
import itertools
from collections import Counter
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from sparkseq.columns import arrays
from sparkseq.columns.arrays import Ints
from sparkseq.dataset.manifest import Split

_ROUND_STEPS = 4096
_FEWEST_LANES = 24
"""Divisible by the usual small worker counts. A larger batch, which more ranks share, gets more lanes."""
_TOKENS_PER_LANE = 1024
_ROW_ORDERS = 512
"""The blocks whose shuffled order is remembered."""

_ROUNDS, _PHASES, _BLOCKS, _ROWS, OFFSETS = range(5)


class Block(NamedTuple):
    shard: int
    number: int
    """Among the shard's record batches."""


class _Round(NamedTuple):
    epoch: int
    first_step: int
    turns: list[tuple[int, int]]
    """What `_turn` gives for each of its steps."""


@dataclass(frozen=True)
class Step:
    """A global batch, or a rank's slice of one."""

    bucket: int
    total_length: int
    target_length: int
    rows: dict[Block, Ints]

    @property
    def size(self) -> int:
        return sum(map(len, self.rows.values()))


class Plan:
    """With `truncate`, a batch is sized by one window of that many tokens, and gives an update for each window."""

    def __init__(
        self, split: Split, batch_tokens: int, seed: int, truncate: int | None = None, most_rows: int | None = None
    ) -> None:
        self.split, self.seed = split, seed
        self._lanes = max(_FEWEST_LANES, batch_tokens // _TOKENS_PER_LANE)

        # (shard, bucket) tables
        shape = len(split.shards), len(split.buckets)
        self._rows = np.array([shard.rows for shard in split.shards], np.int64).reshape(shape)
        self._blocks = -(-self._rows // np.array([bucket.block_rows for bucket in split.buckets], np.int64))
        self._first_block = np.cumsum(self._blocks, axis=1) - self._blocks

        positions = np.array([bucket.positions for bucket in split.buckets], np.int64)
        window = positions.clip(max=truncate or None, min=1)
        fit = (batch_tokens // window).clip(1, most_rows)
        self._bucket_rows = self._rows.sum(axis=0)
        self._bucket_steps = -(-self._bucket_rows // fit)
        self.steps = int(self._bucket_steps.sum())
        """The batches of one epoch."""
        self.updates = int(self._bucket_steps @ -(-positions // window))
        """The updates of one epoch: as many, unless the batches are truncated."""
        self._rounds = max(1, -(-self.steps // _ROUND_STEPS))

        self._round = _Round(-1, 0, [])
        self._slots = lru_cache(len(split.buckets))(self._make_slots)
        self._stream = lru_cache(len(split.buckets))(self._make_stream)
        self._row_order = lru_cache(_ROW_ORDERS)(self._make_row_order)

    def step(self, epoch: int, step: int, rank: int = 0, ranks: int = 1) -> Step:
        """The slice of a step that is `rank`'s. With one rank, that is the global batch."""
        if not 0 <= step < self.steps:
            raise IndexError(f"step {step} of an epoch of {self.steps}")
        bucket, turn = self._turn(epoch, step)
        starts, strides, turns = self._slots(bucket, rank, ranks)
        positions = (starts + turn * strides)[turn < turns]
        shards, numbers, bounds = self._stream(epoch, bucket)
        rows = {}
        done = 0
        for holder, count in Counter((bounds.searchsorted(positions, side="right") - 1).tolist()).items():
            block = Block(shards.item(holder), numbers.item(holder))
            first = bounds.item(holder)
            order = self._row_order(epoch, block, bounds.item(holder + 1) - first)
            rows[block] = order[positions[done : done + count] - first]
            done = done + count
        shape = self.split.buckets[bucket]
        return Step(bucket, shape.total_length, shape.target_length, rows)

    def idle_share(self, ranks: int) -> float:
        """The share of an epoch's slices that are empty, because a step has fewer rows than ranks."""
        busy = np.minimum(self._bucket_rows, self._bucket_steps * ranks).sum()
        return float(1 - busy / (self.steps * ranks)) if self.steps else 0.0

    def _turn(self, epoch: int, step: int) -> tuple[int, int]:
        """The step's bucket, and how many steps that bucket has had before it in this epoch."""
        round_ = self._round
        if round_.epoch != epoch or not 0 <= step - round_.first_step < len(round_.turns):
            round_ = self._round = self._round_with(epoch, step)
        return round_.turns[step - round_.first_step]

    def _round_with(self, epoch: int, step: int) -> _Round:
        phases = self._random(epoch, _PHASES).integers(self._rounds, size=len(self._bucket_steps))

        def steps_before(round_: int) -> Ints:
            return (self._bucket_steps * round_ + phases) // self._rounds

        number = bisect.bisect_right(range(self._rounds), step, key=lambda r: steps_before(r).sum()) - 1
        before = steps_before(number)
        buckets = self._random(epoch, _ROUNDS, number).permutation(arrays.owners_of(steps_before(number + 1) - before))
        turns = [itertools.count(first) for first in before.tolist()]
        return _Round(epoch, int(before.sum()), [(bucket, next(turns[bucket])) for bucket in buckets.tolist()])

    def _make_slots(self, bucket: int, rank: int, ranks: int) -> tuple[Ints, Ints, Ints]:
        """For each of a rank's slots: where in the bucket's stream it starts, its stride, and its number of turns."""
        steps = int(self._bucket_steps[bucket])
        width, spare = divmod(int(self._bucket_rows[bucket]), steps)
        lanes = min(self._lanes, width)
        # The rows that do not divide evenly have a last slot, a lane of its own, until they run out.
        lane_starts = np.append(np.arange(lanes + 1) * width // lanes, width + 1)
        all_slots = width + (spare > 0)
        slots = np.arange(all_slots * rank // ranks, all_slots * (rank + 1) // ranks)
        lane = np.searchsorted(lane_starts, slots, side="right") - 1
        first = lane_starts[lane]
        return first * steps + slots - first, np.diff(lane_starts)[lane], np.where(slots < width, steps, spare)

    def _make_stream(self, epoch: int, bucket: int) -> tuple[Ints, Ints, Ints]:
        """The bucket's blocks in this epoch's order: their shards, their numbers, and their bounds."""
        blocks = self._blocks[:, bucket]
        block_rows = self.split.buckets[bucket].block_rows
        order = self._random(epoch, _BLOCKS, bucket).permutation(blocks.sum())
        shards = arrays.owners_of(blocks)[order]
        within = arrays.spans(np.zeros_like(blocks), blocks)[order]
        sizes = np.minimum(block_rows, self._rows[shards, bucket] - within * block_rows)
        return shards, self._first_block[shards, bucket] + within, np.append(0, np.cumsum(sizes))

    def _make_row_order(self, epoch: int, block: Block, size: int) -> Ints:
        return self._random(epoch, _ROWS, *block).permutation(size)

    def _random(self, *purpose: int) -> np.random.Generator:
        return np.random.default_rng(np.random.SeedSequence(self.seed, spawn_key=purpose))
