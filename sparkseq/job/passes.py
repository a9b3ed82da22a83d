"""The passes over the rows, which an engine runs on each partition. They import no torch, which takes seconds."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import pyarrow as pa

from sparkseq.columns.statistics import Statistics
from sparkseq.dataset import shards, statistics_rows
from sparkseq.dataset.preprocessor import Preprocessor
from sparkseq.dataset.series import sharding
from sparkseq.dataset.statistics import DatasetStatistics
from sparkseq.examples.assigner import SplitAssigner
from sparkseq.examples.reading import read_examples
from sparkseq.examples.series.calendar import count_gaps
from sparkseq.examples.series.grid import Grid
from sparkseq.examples.spec import DataSpec
from sparkseq.examples.streams import whole_groups

Count = Callable[[Iterable[pa.RecordBatch]], Iterator[pa.RecordBatch]]


@dataclass(frozen=True)
class GatherStatistics:
    """From a table's rows to rows of (topic, key, count)."""

    spec: DataSpec
    pairs: dict[str, str]
    assigner: SplitAssigner

    def __call__(self, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        statistics = DatasetStatistics(self.spec, self.pairs)
        for examples in read_examples(batches, self.spec, True, self.assigner.cutoffs):
            statistics.add(examples, self.assigner(examples))
        yield from statistics.to_rows()


@dataclass(frozen=True)
class AssignShards:
    """From a table's rows to encoded sequences, each with its place in the shards."""

    preprocessor: Preprocessor
    assigner: SplitAssigner
    layouts: dict[str, shards.Layout]

    def __call__(self, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        return filter(len, self._assigned(batches))

    def schema(self, table: pa.Schema) -> pa.Schema:
        """Of what it gives for a table of this schema."""
        nulls = pa.record_batch([pa.nulls(1, field.type) for field in table], names=table.names)
        return next(self._assigned([nulls])).schema

    def _assigned(self, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for examples in read_examples(batches, self.preprocessor.spec, True, self.assigner.cutoffs):
            yield shards.assign(examples, self.assigner(examples), self.preprocessor, self.layouts)


@dataclass(frozen=True)
class CountGaps:
    """The pass that series need before the other two: to rows of (topic, key, count) that show their frequency."""

    spec: DataSpec

    def __call__(self, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        topics: defaultdict[str, Statistics] = defaultdict(Statistics)
        for groups in whole_groups(batches, self.spec, ()):
            count_gaps(groups, topics)
        yield from statistics_rows.to_rows(topics)


class AssignSeries(AssignShards):
    def _assigned(self, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        spec, cutoffs = self.preprocessor.spec, self.assigner.cutoffs
        for groups in whole_groups(batches, spec, cutoffs):
            yield sharding.assign(Grid(groups, spec.max_length), self.preprocessor, cutoffs, self.layouts["train"])
