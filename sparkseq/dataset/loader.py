"""One rank's slice of each step of a plan, read ahead of the training step.

One thread makes the next few batches. It also looks further along the plan, and has the blocks that those steps will
need read side by side, so that a store's delay passes while the model trains.
"""

from collections import deque
from collections.abc import Collection, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor

import pyarrow as pa

from sparkseq.dataset.batch import Batch
from sparkseq.dataset.blocks import Blocks
from sparkseq.dataset.plan import Block, Plan, Step
from sparkseq.dataset.preprocessor import Preprocessor
from sparkseq.dataset.shards import BLOCK_BYTES
from sparkseq.scheduling import polite_threads
from sparkseq.storage import Folder

_BUFFER_BYTES = 512 << 20
_BATCHES_AHEAD = 3
_STEPS_AHEAD = 256
_BYTES_AHEAD = 64 << 20
_STEPS_AT_ONCE = 8
"""How fast the look ahead grows. Planning all of it at once would hold up an epoch's first batch."""

Reads = dict[Block, Future[pa.RecordBatch | None]]


class Loader:
    def __init__(
        self,
        folder: Folder,
        preprocessor: Preprocessor,
        plan: Plan,
        rank: int = 0,
        ranks: int = 1,
        buffer_bytes: int = _BUFFER_BYTES,
    ) -> None:
        self.plan = plan
        self.blocks = Blocks(folder, plan.split.shards, ranks)
        self._preprocessor = preprocessor
        self._rank, self._ranks, self._buffer_bytes = rank, ranks, buffer_bytes
        # For each bucket, the blocks that its lanes are in the middle of.
        self._held: dict[int, dict[Block, pa.RecordBatch]] = {}
        self._held_bytes: dict[int, int] = {}
        self._crowded: set[int] = set()
        """The buckets whose last step could not hold all of its blocks."""
        self._largest_block = BLOCK_BYTES
        self.bytes_read = 0

    @property
    def buffered_bytes(self) -> int:
        return sum(self._held_bytes.values())

    def epoch(self, epoch: int, start: int = 0) -> Iterator[Batch]:
        """The batches from step `start` to the end of the epoch."""
        readers = ThreadPoolExecutor(self.blocks.threads, "sparkseq-blocks")
        maker = ThreadPoolExecutor(1, "sparkseq-loader")
        try:
            with polite_threads():  # A thread starts with its first job, and the threads that it starts take after it.
                maker.submit(self.blocks.cache.fill)
            steps = self._look_ahead(epoch, start, readers)
            ahead: deque[Future[Batch]] = deque()
            for _ in range(start, self.plan.steps):
                ahead.append(maker.submit(lambda: self._load(*next(steps))))
                if len(ahead) > _BATCHES_AHEAD:
                    yield ahead.popleft().result()
            while ahead:
                yield ahead.popleft().result()
        finally:  # After an error, the reads that were begun could each take a store's whole time-out.
            readers.shutdown(wait=False, cancel_futures=True)
            maker.shutdown(cancel_futures=True)

    def _look_ahead(self, epoch: int, start: int, readers: Executor) -> Iterator[tuple[Step, Reads]]:
        """Each step, with the reads that were begun for it: of the blocks that are not expected to be held by then."""
        ahead: deque[tuple[Step, Reads]] = deque()
        latest: dict[int, Collection[Block]] = {bucket: set(held) for bucket, held in self._held.items()}
        planned, begun = start, 0
        for number in range(start, self.plan.steps):
            furthest = min(self.plan.steps, number + _STEPS_AHEAD, start + 1 + (number - start) * _STEPS_AT_ONCE)
            while planned < furthest and (not ahead or begun * self._largest_block < _BYTES_AHEAD):
                step = self.plan.step(epoch, planned, self._rank, self._ranks)
                expected = (self._held if step.bucket in self._crowded else latest).get(step.bucket, ())
                new = [block for block in step.rows if block not in expected]
                reads = {block: readers.submit(self.blocks.attempt, block) for block in new}
                latest[step.bucket] = step.rows or expected
                ahead.append((step, reads))
                planned = planned + 1
                begun = begun + len(reads)
            begun -= len(ahead[0][1])
            yield ahead.popleft()

    def _load(self, step: Step, reads: Reads) -> Batch:
        if not step.rows:
            return Batch.empty(self._preprocessor, step.total_length, step.target_length)
        encoded = pa.concat_batches([content.take(step.rows[block]) for block, content in self._gather(step, reads)])
        return Batch.of(encoded, self._preprocessor, step.total_length, step.target_length)

    def _gather(self, step: Step, reads: Reads) -> Iterator[tuple[Block, pa.RecordBatch]]:
        """A lane never goes back, so a block that this step does not touch is let go.

        A block that does not fit the budget is not held, and is read again when it is next needed.
        """
        previous = self._held.get(step.bucket, {})
        held = self._held[step.bucket] = {}
        self._held_bytes[step.bucket] = 0
        self._crowded.discard(step.bucket)
        room = self._buffer_bytes - self.buffered_bytes
        for block in step.rows:
            content = previous.pop(block, None)
            if content is None:
                content = reads.pop(block).result() if block in reads else self.blocks.attempt(block)
                if content is None:
                    content = self.blocks.insist(block)
                self.bytes_read += content.get_total_buffer_size()
            size = content.get_total_buffer_size()
            self._largest_block = max(self._largest_block, size)
            if self._held_bytes[step.bucket] + size <= room:
                held[block] = content
                self._held_bytes[step.bucket] += size
            else:
                self._crowded.add(step.bucket)
            yield block, content
