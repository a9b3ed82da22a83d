"""Statistics as rows of (topic, key, count).

Summing the counts by topic and key merges those of all partitions, and is all that Spark has to do. Moments and
samples are no counts, so they travel in their keys.
"""

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping

import numpy as np
import pyarrow as pa

from sparkseq.columns.sample import BottomKSample
from sparkseq.columns.statistics import Moments, Statistics

ROWS = pa.schema([("topic", pa.string()), ("key", pa.string()), ("count", pa.int64())])

SAMPLES = "sample/"
"""How the topics of samples begin. Their counts are 0, so the keys that are kept are the first in order."""
_MOMENTS = "moments/"


def to_rows(topics: Mapping[str, Statistics]) -> Iterator[pa.RecordBatch]:
    for topic, statistics in topics.items():
        counts = statistics.count_table()
        table = pa.table([pa.repeat(topic, len(counts)), *counts.columns], names=ROWS.names)
        yield from table.cast(ROWS).to_batches(max_chunksize=100_000)
        for shape, m in statistics.moments.items():
            key = json.dumps([shape, m.rows, m.count.tolist(), m.mean.tolist(), m.squares.tolist()])
            yield pa.record_batch([[_MOMENTS + topic], [key], [1]], schema=ROWS)
        for shape, sample in statistics.samples.items():
            keys = [f"{line} {list(shape)}" for line in sample.to_text()]
            yield pa.record_batch([[SAMPLES + topic] * len(keys), keys, [0] * len(keys)], schema=ROWS)


def from_rows(rows: pa.Table) -> defaultdict[str, Statistics]:
    topics: defaultdict[str, Statistics] = defaultdict(Statistics)
    lists = rows.group_by("topic", use_threads=False).aggregate([("key", "list"), ("count", "list")])
    for topic, keys, counts in zip(lists["topic"].to_pylist(), lists["key_list"], lists["count_list"], strict=True):
        if topic.startswith(_MOMENTS):
            _add_moments(topics[topic.removeprefix(_MOMENTS)], keys.as_py(), counts.as_py())
        elif topic.startswith(SAMPLES):
            topics[topic.removeprefix(SAMPLES)].samples = _samples(keys.as_py())
        else:
            topics[topic].add_counts(keys.values, counts.values)
    return topics


def _add_moments(statistics: Statistics, keys: list[str], counts: list[int]) -> None:
    for key, count in zip(keys, counts, strict=True):
        shape, size, *vectors = json.loads(key)
        for _ in range(count):
            statistics.add_moments(tuple(shape), Moments(size, *map(np.array, vectors)))


def _samples(keys: list[str]) -> dict[tuple[int, ...], BottomKSample]:
    by_shape = defaultdict(list)
    for key in keys:
        line, _, shape = key.partition(" ")
        by_shape[shape].append(line)
    return {tuple(json.loads(shape)): BottomKSample.from_text(lines) for shape, lines in by_shape.items()}
