"""Passing DataFrames to Python as Arrow, whatever their columns are called."""

from collections.abc import Callable, Iterable, Iterator

import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import from_arrow_type
from pyspark.sql.types import StringType, StructField, StructType

from sparkseq.columns import arrays
from sparkseq.dataset.binding import Schema
from sparkseq.dataset.recipe import Recipe
from sparkseq.dataset.rows import IS_LABEL, LABEL_PREFIX
from sparkseq.spark import executor
from sparkseq.spark.failures import translated

_FIRST_ROWS, _SAMPLE_ROWS, _SAMPLE_BYTES = 200, 500_000, 100 << 20


def column(name: str) -> Column:
    """The column of exactly this name. Unquoted, a dot would select a field."""
    return F.col("`" + name.replace("`", "``") + "`")


def is_any_of(text: Column, words: Iterable[str]) -> Column:
    """In any letter case. The first `lower` in a JVM would spend seconds on building Unicode's tables."""
    escaped = ("".join(rf"\x{{{ord(letter):x}}}" for letter in word) for word in words)
    return text.rlike(rf"(?iu)^({'|'.join(escaped)})\z")


def arrow_schema(frame: DataFrame) -> pa.Schema:
    """The schema of the batches that a task would get."""
    if frame.isStreaming:
        frame = frame.sparkSession.createDataFrame([], frame.schema)
    with translated("the data"):
        schema = numbered_columns(frame).limit(0).toArrow().schema
    return pa.schema([field.with_name(name) for field, name in zip(schema, frame.columns, strict=True)])


def first_rows(frame: DataFrame, key: str) -> tuple[pa.Table, bool]:
    """As many as the driver can easily hold, and whether they are all."""
    with translated(key):
        wanted, rows = _FIRST_ROWS, numbered_columns(frame).limit(_FIRST_ROWS).toArrow()
        if len(rows) == wanted and (fit := min(_SAMPLE_BYTES * len(rows) // rows.nbytes, _SAMPLE_ROWS)) > wanted:
            wanted, rows = fit, numbered_columns(frame).limit(fit).toArrow()
    return rows.rename_columns(frame.columns), len(rows) < wanted


def described(frame: DataFrame, name: object) -> Schema:
    return Schema(arrow_schema(frame), str(name))


def spark_schema(schema: pa.Schema) -> StructType:
    return StructType([StructField(field.name, from_arrow_type(arrays.narrow(field.type))) for field in schema])


def grouped(frame: DataFrame, labels: DataFrame | None, recipe: Recipe) -> DataFrame:
    """Event rows with each key's rows adjacent in one partition, label rows first. Sequence rows need no shuffle."""
    if not recipe.events:
        return frame
    keys = [column(own) for own in recipe.locate(recipe.group_by, frame.columns).values()]
    if labels is None:
        return frame.repartition(*keys).sortWithinPartitions(*keys)
    return _union(frame, labels, recipe).repartition(*keys).sortWithinPartitions(*keys, F.desc(IS_LABEL))


def _union(events: DataFrame, labels: DataFrame, recipe: Recipe) -> DataFrame:
    """A key that is text in either table is compared as text."""
    of_events, of_labels = ([F.col(f"c{i}") for i in range(len(f.columns))] for f in (events, labels))
    keys = [F.lit(None)] * len(of_events)
    for name in recipe.group_by:
        here, there = (f.columns.index(recipe.locate([name], f.columns)[name]) for f in (events, labels))
        keys[here] = of_labels[there]
        if StringType() in (events.schema[here].dataType, labels.schema[there].dataType):
            of_events[here], keys[here] = of_events[here].cast("string"), keys[here].cast("string")
    event_rows = numbered_columns(events).select(*of_events, *[F.lit(None)] * (len(of_labels) + 1))
    label_rows = numbered_columns(labels).select(*keys, *of_labels, F.lit(True))
    names = [*events.columns, *(LABEL_PREFIX + name for name in labels.columns), IS_LABEL]
    return numbered_columns(event_rows).union(numbered_columns(label_rows)).toDF(*names)


def map_batches(
    frame: DataFrame,
    work: Callable[[Iterable[pa.RecordBatch]], Iterator[pa.RecordBatch]],
    schema: StructType,
    barrier: bool = False,
) -> DataFrame:
    """`mapInArrow`, with a task's errors reported to the driver."""
    numbered = StructType([StructField(f"c{i}", field.dataType) for i, field in enumerate(schema)])
    task = executor.Task(work, frame.columns)
    return numbered_columns(frame).mapInArrow(task, numbered, barrier=barrier).toDF(*schema.names)


def numbered_columns(frame: DataFrame) -> DataFrame:
    """Spark trips over names that repeat or hold a dot."""
    return frame.toDF(*(f"c{i}" for i in range(len(frame.columns))))
