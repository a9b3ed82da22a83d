"""Passing DataFrames to Python as Arrow, whatever their columns are called."""

from collections.abc import Callable, Iterable, Iterator

import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import from_arrow_type, to_arrow_type
from pyspark.sql.types import StructField, StructType

from sparkseq.dataset.recipe import Recipe
from sparkseq.errors import InputError
from sparkseq.spark import executor


def column(name: str) -> Column:
    """The column of exactly this name. Unquoted, a dot would select a field."""
    return F.col("`" + name.replace("`", "``") + "`")


def arrow_schema(frame: DataFrame) -> pa.Schema:
    fields = []
    for field in frame.schema:
        try:
            fields.append((field.name, to_arrow_type(field.dataType)))
        except TypeError:
            raise InputError(
                f'the column "{field.name}" is {field.dataType.simpleString()}, which Arrow cannot hold.\n'
                "Cast it or leave it out, with {sql: ...} as the source."
            ) from None
    return pa.schema(fields)


def spark_schema(schema: pa.Schema) -> StructType:
    return StructType([StructField(field.name, from_arrow_type(field.type)) for field in schema])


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
    """`mapInArrow`, with errors reported and with the results cast to `schema`, which Spark does not check."""
    task = executor.Task(work, frame.columns, [to_arrow_type(field.dataType) for field in schema])
    numbered = StructType([StructField(f"c{i}", field.dataType) for i, field in enumerate(schema)])
    frame = frame.toDF(*(f"c{i}" for i in range(len(frame.columns))))
    return frame.mapInArrow(task, numbered, barrier=barrier).toDF(*schema.names)
