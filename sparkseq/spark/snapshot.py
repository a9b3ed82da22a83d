"""A table's rows, made once and kept on the executors for the passes of prepare."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial

import pyarrow as pa
from py4j.protocol import Py4JError
from pyspark.errors import PySparkException
from pyspark.sql import DataFrame, SparkSession

from sparkseq.columns.text import Text
from sparkseq.examples.spec import DataSpec
from sparkseq.spark import packing
from sparkseq.spark.failures import translated
from sparkseq.spark.frames import arrow_schema, held, map_batches, spark_schema
from sparkseq.spark.versions import Work

BATCH_BYTES = "spark.sql.execution.arrow.maxBytesPerBatch"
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
def taken(rows: DataFrame, spec: DataSpec, owns_session: bool) -> Iterator[Snapshot]:
    """Event rows are small and many, so they are packed. Spark would store, load and convert them one at a time.

    Only with `owns_session` may a setting of the session change, until the snapshot is released.
    """
    schema = arrow_schema(rows)
    with ExitStack() as stack:
        with translated("data"):
            if spec.events:
                if owns_session and _are_narrow(schema, spec):
                    stack.enter_context(_batches_unmeasured(rows.sparkSession))
                # A series' gaps and a history's summaries make a batch many times larger, so theirs are not joined.
                most_rows = 0 if spec.series or spec.history or spec.label_table else _JOINED_ROWS
                rows = map_batches(rows, partial(packing.pack, most_rows), spark_schema(packing.CELLS))
        yield Snapshot(stack.enter_context(held(rows, "data")), schema, is_packed=spec.events)


def _are_narrow(schema: pa.Schema, spec: DataSpec) -> bool:
    """Whether Spark's limit on a batch's rows is limit enough."""
    has_text = any(isinstance(column, Text) for column in spec.columns(with_targets=True).values())
    return not (has_text or any(map(pa.types.is_nested, schema.types)))


@contextmanager
def _batches_unmeasured(spark: SparkSession) -> Iterator[None]:
    """Spark 4 measures a batch after each row, which costs more than converting the row. A user's own limit stands."""
    if spark.conf.get(BATCH_BYTES, None) is not None:
        yield
        return
    spark.conf.set(BATCH_BYTES, str(2**31 - 1))  # At exactly this value, Spark does not measure.
    try:
        yield
    finally:
        with suppress(Py4JError, PySparkException, ConnectionError):  # Spark may be gone, which is already reported.
            spark.conf.unset(BATCH_BYTES)
