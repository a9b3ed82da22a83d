"""The two passes over the rows, which an engine runs on each partition. They import no torch, which takes seconds."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import pyarrow as pa

from sparkseq.dataset import shards
from sparkseq.dataset.preprocessor import Preprocessor
from sparkseq.dataset.statistics import DatasetStatistics
from sparkseq.examples.assigner import SplitAssigner
from sparkseq.examples.reading import read_examples
from sparkseq.examples.spec import DataSpec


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
        for examples in read_examples(batches, self.preprocessor.spec, True, self.assigner.cutoffs):
            if len(examples.lengths):
                yield shards.assign(examples, self.assigner(examples), self.preprocessor, self.layouts)

    def schema(self, table: pa.Schema) -> pa.Schema:
        """Of what it gives for a table of this schema."""
        return shards.assigned_schema(table, self.preprocessor, self.assigner.cutoffs)
