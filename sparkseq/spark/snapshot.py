"""A table's rows, made once and kept on the executors for the passes of prepare."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

import pyarrow as pa
from pyspark.sql import DataFrame

from sparkseq.examples.spec import DataSpec
from sparkseq.spark import packing
from sparkseq.spark.failures import translated
from sparkseq.spark.frames import arrow_schema, held, map_batches, spark_schema
from sparkseq.spark.versions import Work

_JOINED_ROWS = 100_000
"""A pass has a fixed cost for each batch, which would be half of its time on Spark's 10,000 rows."""


@dataclass(frozen=True)
class Snapshot:
    frame: DataFrame
    schema: pa.Schema
    """Of the batches that a pass gets."""
    is_packed: bool

    def map(self, work: Work, result: pa.Schema) -> DataFrame:
        own = partial(packing.on_unpacked, work) if self.is_packed else work
        return map_batches(self.frame, own, spark_schema(result))


@contextmanager
def taken(rows: DataFrame, spec: DataSpec) -> Iterator[Snapshot]:
    """Event rows are small and many, so they are packed. Spark would store, load and convert them one at a time."""
    schema = arrow_schema(rows)
    if spec.events:
        # A series' gaps and a history's summaries can make a batch many times larger, so theirs are not joined.
        most_rows = 0 if spec.series or spec.history or spec.label_table else _JOINED_ROWS
        with translated("data"):
            rows = map_batches(rows, partial(packing.pack, most_rows), spark_schema(packing.CELLS))
    with held(rows, "data") as frame:
        yield Snapshot(frame, schema, is_packed=spec.events)
