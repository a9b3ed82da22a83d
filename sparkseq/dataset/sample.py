"""A bounded sample of a prepared split. Rows are stored by their hash, so a bucket's first are as good as any."""

import math
from collections.abc import Iterator
from functools import partial

import pyarrow as pa

from sparkseq.dataset.cuts import one_by_one
from sparkseq.dataset.manifest import Shard, Split, load_preprocessor
from sparkseq.dataset.shards import read_block
from sparkseq.storage import Folder

_MOST_SHARDS = 4


def sample_rows(folder: Folder, split: Split, rows: int) -> pa.RecordBatch:
    """About this many, or all that its first few shards have. The split must have some."""
    blocks: list[pa.RecordBatch] = []
    for shard in split.shards[:_MOST_SHARDS]:
        if (wanted := rows - sum(map(len, blocks))) > 0:
            blocks += share_of(folder, split, shard, min(wanted / sum(shard.rows) * (split.rows / split.sequences), 1))
    return pa.concat_batches(blocks)


def share_of(folder: Folder, split: Split, shard: Shard, share: float) -> Iterator[pa.RecordBatch]:
    """The same share of each bucket of one shard, with a row for each sequence."""
    blocks = _blocks(folder, split, shard, share)
    return map(partial(one_by_one, preprocessor=load_preprocessor(folder)), blocks) if split.is_shared else blocks


def _blocks(folder: Folder, split: Split, shard: Shard, share: float) -> Iterator[pa.RecordBatch]:
    first_block, surplus = 0, 0.0
    for bucket, rows in zip(split.buckets, shard.rows, strict=True):
        wanted = min(math.ceil(share * rows - surplus), rows)
        surplus += wanted - share * rows  # What one bucket is given too much, the next is given less.
        for start in range(0, wanted, bucket.block_rows):
            yield read_block(folder, shard, first_block + start // bucket.block_rows)[: wanted - start]
        first_block += math.ceil(rows / bucket.block_rows)
