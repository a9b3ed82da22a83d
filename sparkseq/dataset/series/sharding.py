"""Where series lie in the shards. Each is stored whole and once, and all splits read the same files."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa

from sparkseq.columns.fingerprint import fingerprint
from sparkseq.dataset.manifest import Bucket, Shard, Split
from sparkseq.dataset.preprocessor import Preprocessor
from sparkseq.dataset.series.encoding import BY_PERIOD, encode_series
from sparkseq.dataset.shards import SHARD_BYTES, SORT_KEY, Layout
from sparkseq.dataset.statistics import DatasetStatistics
from sparkseq.examples.series.grid import Grid
from sparkseq.examples.splits import SPLITS, Cutoff

_BLOCK_BYTES = 1 << 20
"""Larger than that of sequences, since a step takes only a few windows from each block that it reads."""
_BYTES_BESIDE = 100
"""Of a series, beside its periods."""


def layout_of(statistics: DatasetStatistics, preprocessor: Preprocessor) -> Layout:
    """One bucket, since all windows are of one length."""
    histograms = [statistics.histogram(split) for split in SPLITS]
    periods = sum(length * count for own in histograms for (length, _), count in own.items())
    series = max(sum(own.values()) for own in histograms)
    channels = preprocessor.series_channels[BY_PERIOD]
    size = periods * (8 + 4 * (channels.width + len(channels.ids))) + series * _BYTES_BESIDE
    longest = max(length for length, _ in histograms[0])
    bucket = Bucket(total_length=longest, block_rows=max(1, _BLOCK_BYTES * series // size))
    return Layout([bucket], math.ceil(size / SHARD_BYTES))


def assign(grid: Grid, preprocessor: Preprocessor, cutoffs: Sequence[Cutoff], layout: Layout) -> pa.RecordBatch:
    """The series that have a known target, encoded, with the `SORT_KEY` of each.

    The hash is of the key alone, so that no held-out value has a say in the order of training.
    """
    assert preprocessor.series
    encoded = encode_series(grid, preprocessor.codecs, preprocessor.series.events, cutoffs)
    groups = grid.groups
    hashes = fingerprint([own.take(groups.firsts) for own in groups.rows.keys], len(grid))
    order = (hashes >> np.uint64(1)).astype(np.int64)
    zeros = np.zeros(len(grid), np.int64)
    columns = [zeros, order % layout.shards, zeros, order, *encoded.columns]
    return pa.record_batch(columns, SORT_KEY + encoded.schema.names).filter(grid.ends > 0)


def splits_of(
    names: Sequence[str], statistics: DatasetStatistics, layouts: Mapping[str, Layout], shards: Sequence[Shard]
) -> dict[str, Split]:
    assert statistics.spec.series
    splits = {}
    for name in names:
        histogram = statistics.histogram(name)
        split = Split.of(statistics.row_counts(name), histogram, layouts["train"].buckets, shards if histogram else ())
        longest = 0 if name == "train" else max((length for length, _ in histogram), default=0)
        splits[name] = split.model_copy(update={"origins": math.ceil(longest / statistics.spec.series.horizon)})
    return splits
