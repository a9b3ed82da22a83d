"""The second pass over the data: give each encoded sequence its place, and write and read the shards.

A sequence's shard, and its order within its bucket, come from a hash of it. So the files do not depend on
how the input was partitioned or sorted, and every block is a fair sample of its bucket.
"""

import itertools
import math
import zlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa

from sparkseq.columns import arrays
from sparkseq.columns.fingerprint import fingerprint
from sparkseq.columns.hashing import scramble
from sparkseq.dataset.buckets import Histogram, choose_shapes
from sparkseq.dataset.history.encoding import TIMING_FEATURES
from sparkseq.dataset.manifest import Bucket, Shard
from sparkseq.dataset.preprocessor import Preprocessor
from sparkseq.errors import SparkseqError
from sparkseq.examples.examples import Examples
from sparkseq.examples.splits import SPLITS
from sparkseq.formats import checksum
from sparkseq.storage import Folder, StorageError

BLOCK_BYTES = 256 << 10
SHARD_BYTES = 64 << 20
_HISTORIES_PER_BUCKET = 512
"""At least this many on average. Their steps are limited in rows, so a small bucket would give a small step."""
UNREADABLE = (OSError, ValueError, pa.ArrowException)

SORT_KEY = ["split", "shard", "bucket", "hash"]
"""The columns that `assign` adds. `write_shards` needs its rows sorted by them."""


@dataclass(frozen=True)
class Layout:
    """How one split is cut into buckets and shards."""

    buckets: list[Bucket]
    shards: int

    @classmethod
    def of(cls, histogram: Histogram, preprocessor: Preprocessor) -> Self:
        widths = {name: preprocessor.codecs[name].width for name in preprocessor.spec.columns(with_targets=True)}
        aligned = sum(width for name, width in widths.items() if preprocessor.spec.is_aligned(name))
        single = sum(widths.values()) - aligned + len(preprocessor.summaries)
        if preprocessor.history:
            aligned += len(TIMING_FEATURES)

        def row_bytes(length: int, target_length: int) -> int:
            return 4 * (length * aligned + max(target_length, 1) * single) + 8 * (1 + len(widths))

        buckets = [
            Bucket(total_length=edge, target_length=inner, block_rows=max(1, BLOCK_BYTES // row_bytes(edge, inner)))
            for edge, inner in choose_shapes(histogram, _HISTORIES_PER_BUCKET if preprocessor.history else None)
        ]
        size = sum(row_bytes(*lengths) * count for lengths, count in histogram.items())
        return cls(buckets, math.ceil(size / SHARD_BYTES))

    def bucket_of(self, lengths: arrays.Ints, target_lengths: arrays.Ints) -> arrays.Ints:
        edges, inner = np.array([(bucket.total_length, bucket.target_length) for bucket in self.buckets]).T
        return np.searchsorted(edges << 32 | inner, edges[np.searchsorted(edges, lengths)] << 32 | target_lengths)


def assign(
    examples: Examples, splits: arrays.Ints, preprocessor: Preprocessor, layouts: dict[str, Layout]
) -> pa.RecordBatch:
    """The examples' sequences, encoded, with the `SORT_KEY` of each."""
    encoded = preprocessor.encode(examples)
    split = splits[examples.owners]
    hashes = fingerprint(encoded.columns, len(encoded))
    if examples.spec.events:  # Keys with equal histories are common, and should not crowd into one block.
        hashes = scramble(hashes ^ examples.identities[examples.owners])
    order = (hashes >> np.uint64(1)).astype(np.int64)
    shard, bucket = np.zeros_like(split), np.zeros_like(split)
    for index in np.unique(split):
        layout = layouts[SPLITS[index]]
        mine = split == index
        shard[mine] = order[mine] % layout.shards
        bucket[mine] = layout.bucket_of(examples.token_counts[mine], examples.target_lengths[mine])
    return pa.record_batch([split, shard, bucket, order, *encoded.columns], SORT_KEY + encoded.schema.names)


def write_shards(
    placed: Iterable[pa.RecordBatch], folder: Folder, layouts: dict[str, Layout]
) -> Iterator[tuple[str, Shard]]:
    """Write each shard in a sorted stream. It is named by its content, so no attempt can spoil another's."""
    for (split_index, number), pieces in itertools.groupby(_by_shard(placed), key=lambda piece: piece[0]):
        split = SPLITS[split_index]
        table = pa.Table.from_batches([batch for _, batch in pieces])
        buckets = layouts[split].buckets
        rows = np.bincount(table["bucket"].to_numpy(), minlength=len(buckets))
        table = table.drop_columns(SORT_KEY)
        table = pa.table(list(map(arrays.widened, table.columns)), names=table.column_names)
        blocks = [
            pa.concat_batches(table[start : min(start + bucket.block_rows, end)].to_batches())
            for bucket, end, count in zip(buckets, np.cumsum(rows), rows, strict=True)
            for start in range(end - count, end, bucket.block_rows)
        ]
        crcs = list(map(_crc, blocks))
        sink = pa.BufferOutputStream()
        whole = checksum("".join(crcs).encode())[:16]
        with pa.ipc.new_file(sink, table.schema.with_metadata({"checksum": whole})) as writer:
            for block, crc in zip(blocks, crcs, strict=True):
                writer.write_batch(block, custom_metadata={"crc32": crc})
        shard = Shard(file=f"{split}-{number:05}-{whole}.arrow", rows=rows.tolist(), checksum=whole)
        folder.write(shard.file, sink.getvalue())
        yield split, shard


def _by_shard(placed: Iterable[pa.RecordBatch]) -> Iterator[tuple[tuple[int, int], pa.RecordBatch]]:
    for batch in filter(len, placed):
        split, shard = batch["split"].to_numpy(), batch["shard"].to_numpy()
        bounds = [0, *(np.flatnonzero(np.diff(split) | np.diff(shard)) + 1), len(batch)]
        for start, end in itertools.pairwise(bounds):
            yield (int(split[start]), int(shard[start])), batch[start:end]


def read_block(folder: Folder, shard: Shard, index: int) -> pa.RecordBatch:
    with suppress(*UNREADABLE), folder.open(shard.file) as source:
        return checked_block(open_shard(source, shard), index)
    # Arrow raises the same for a lost connection as for a damaged file. Fetching the file first tells them apart.
    try:
        return checked_block(open_shard(pa.BufferReader(folder.read(shard.file)), shard), index)
    except StorageError:
        raise
    except UNREADABLE as error:
        raise SparkseqError(
            f"the shard {folder}/{shard.file} cannot be read: {error}\n"
            f"If it is damaged, delete {folder} and run again. With the same source, the run resumes."
        ) from None


def open_shard(source: pa.NativeFile, shard: Shard) -> pa.ipc.RecordBatchFileReader:
    reader = pa.ipc.open_file(source)
    if (reader.schema.metadata or {}).get(b"checksum", b"").decode() != (shard.checksum or ""):
        raise ValueError("it is not the file that the manifest lists")
    return reader


def checked_block(reader: pa.ipc.RecordBatchFileReader, index: int) -> pa.RecordBatch:
    block, metadata = reader.get_batch_with_custom_metadata(index)
    block.validate(full=True)
    if (metadata or {}).get(b"crc32") != _crc(block).encode():
        raise ValueError(f"block {index} fails its checksum")
    return block.replace_schema_metadata()


def _crc(block: pa.RecordBatch) -> str:
    """Over the values and the list lengths, so it does not depend on how Arrow lays them out."""
    crc = 0
    for values in block.columns:
        while arrays.is_list(values.type):
            crc = zlib.crc32(arrays.lengths_of(values).data, crc)
            values = values.flatten()
        parts = arrays.text_bytes(values) if arrays.is_text(values.type) else [arrays.to_numpy(values)]
        for part in parts:
            crc = zlib.crc32(part.data, crc)
    return f"{crc:08x}"
