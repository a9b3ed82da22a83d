"""Passing DataFrames to Python as Arrow, whatever their columns are called."""

from collections.abc import Callable, Iterable, Iterator

import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import from_arrow_type
from pyspark.sql.types import StructField, StructType

from sparkseq.columns import arrays
from sparkseq.dataset.recipe import Recipe
from sparkseq.spark import executor
from sparkseq.spark.failures import translated


def column(name: str) -> Column:
    """The column of exactly this name. Unquoted, a dot would select a field."""
    return F.col("`" + name.replace("`", "``") + "`")


def arrow_schema(frame: DataFrame) -> pa.Schema:
    """The schema of the batches that a task would get."""
    with translated("the data"):
        schema = numbered_columns(frame).limit(0).toArrow().schema
    return pa.schema([field.with_name(name) for field, name in zip(schema, frame.columns, strict=True)])


def spark_schema(schema: pa.Schema) -> StructType:
    return StructType([StructField(field.name, from_arrow_type(arrays.narrow(field.type))) for field in schema])


def grouped(frame: DataFrame, recipe: Recipe) -> DataFrame:
    """Event rows with each key's rows adjacent in one partition. Sequence rows need no shuffle."""
    if not recipe.events:
        return frame
    located = recipe.locate(frame.columns, labelled=False)
    keys = [column(located[name]) for name in recipe.group_by]
    return frame.repartition(*keys).sortWithinPartitions(*keys)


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
