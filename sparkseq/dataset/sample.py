"""A bounded sample of a prepared split. Rows are stored by their hash, so a bucket's first are as good as any."""

import math
from collections.abc import Iterator
from functools import partial

import pyarrow as pa

from sparkseq.dataset.cuts import one_by_one
from sparkseq.dataset.manifest import Shard, Split, load_preprocessor
from sparkseq.dataset.preprocessor import Preprocessor
from sparkseq.dataset.shards import read_block
from sparkseq.storage import Folder

_MOST_SHARDS = 4


def sample_rows(folder: Folder, split: Split, rows: int, preprocessor: Preprocessor | None = None) -> pa.RecordBatch:
    """About this many, or all that its first few shards have. The split must have some.

    Prepare gives the `preprocessor`, which the folder does not hold yet.
    """
    blocks: list[pa.RecordBatch] = []
    for shard in split.shards[:_MOST_SHARDS]:
        if (wanted := rows - sum(map(len, blocks))) > 0:
            share = min(wanted / sum(shard.rows) * (split.rows / split.sequences), 1)
            blocks += share_of(folder, split, shard, share, preprocessor)
    return pa.concat_batches(blocks)


def share_of(
    folder: Folder, split: Split, shard: Shard, share: float, preprocessor: Preprocessor | None = None
) -> Iterator[pa.RecordBatch]:
    """The same share of each bucket of one shard, with a row for each sequence."""
    blocks = _blocks(folder, split, shard, share)
    if not split.is_shared:
        return blocks
    return map(partial(one_by_one, preprocessor=preprocessor or load_preprocessor(folder)), blocks)


def _blocks(folder: Folder, split: Split, shard: Shard, share: float) -> Iterator[pa.RecordBatch]:
    first_block, surplus = 0, 0.0
    for bucket, rows in zip(split.buckets, shard.rows, strict=True):
        wanted = min(math.ceil(share * rows - surplus), rows)
        surplus += wanted - share * rows  # What one bucket is given too much, the next is given less.
        for start in range(0, wanted, bucket.block_rows):
            yield read_block(folder, shard, first_block + start // bucket.block_rows)[: wanted - start]
        first_block += math.ceil(rows / bucket.block_rows)
