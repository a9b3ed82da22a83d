"""One rank's slice of each step of a plan, read ahead of the training step."""

from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor

import pyarrow as pa

from sparkseq.dataset.batch import Batch
from sparkseq.dataset.encoding import Encoding
from sparkseq.dataset.plan import Block, Plan, Step
from sparkseq.dataset.shards import read_block
from sparkseq.scheduling import polite_threads
from sparkseq.storage import Folder

BUFFER_BYTES = 512 << 20
_STEPS_AHEAD = 3


class Loader:
    def __init__(
        self,
        folder: Folder,
        encoding: Encoding,
        plan: Plan,
        rank: int = 0,
        ranks: int = 1,
        buffer_bytes: int = BUFFER_BYTES,
    ) -> None:
        self.plan, self._folder, self._encoding = plan, folder, encoding
        self._rank, self._ranks, self._buffer_bytes = rank, ranks, buffer_bytes
        # For each bucket, the blocks that its lanes are in the middle of.
        self._held: dict[int, dict[Block, pa.RecordBatch]] = {}
        self._held_bytes: dict[int, int] = {}
        self.bytes_read = 0

    @property
    def buffered_bytes(self) -> int:
        return sum(self._held_bytes.values())

    def epoch(self, epoch: int, start: int = 0) -> Iterator[Batch]:
        """The batches from step `start` to the end of the epoch."""
        with ThreadPoolExecutor(1, "sparkseq-loader") as reader:
            with polite_threads():
                reader.submit(int)  # Its thread starts with its first job.
            ahead: deque[Future[Batch]] = deque()
            for step in range(start, self.plan.steps):
                ahead.append(reader.submit(self._load, epoch, step))
                if len(ahead) > _STEPS_AHEAD:
                    yield ahead.popleft().result()
            while ahead:
                yield ahead.popleft().result()

    def _load(self, epoch: int, number: int) -> Batch:
        step = self.plan.step(epoch, number, self._rank, self._ranks)
        if not step.rows:
            return Batch.empty(self._encoding, step.total_length, step.target_length)
        encoded = pa.concat_batches(list(self._gather(step)))
        return Batch.of(encoded, self._encoding, step.total_length, step.target_length)

    def _gather(self, step: Step) -> Iterator[pa.RecordBatch]:
        """A lane never goes back, so a block that this step does not touch is let go.

        A block that does not fit the budget is not held, and is read again when it is next needed.
        """
        previous = self._held.get(step.bucket, {})
        held = self._held[step.bucket] = {}
        self._held_bytes[step.bucket] = 0
        room = self._buffer_bytes - self.buffered_bytes
        for block, rows in step.rows.items():
            content = previous.pop(block, None)
            if content is None:
                content = read_block(self._folder, self.plan.split.shards[block.shard], block.number)
                self.bytes_read += content.get_total_buffer_size()
            if self._held_bytes[step.bucket] + (size := content.get_total_buffer_size()) <= room:
                held[block] = content
                self._held_bytes[step.bucket] += size
            yield content.take(rows)
