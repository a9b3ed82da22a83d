"""Passing DataFrames to Python as Arrow, whatever their columns are called."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress

import pyarrow as pa
from py4j.protocol import Py4JError
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import from_arrow_type
from pyspark.sql.types import ArrayType, DataType, MapType, StringType, StructField, StructType

from sparkseq.columns import arrays
from sparkseq.examples.binding import Schema
from sparkseq.examples.names import named_fields
from sparkseq.spark import executor
from sparkseq.spark.cluster import is_connect
from sparkseq.spark.failures import translated
from sparkseq.spark.versions import Work, checkpoint, to_arrow

_FIRST_ROWS, _SAMPLE_ROWS, _SAMPLE_BYTES = 200, 500_000, 100 << 20
_CALENDAR_INTERVALS = ("interval", "yearmonthinterval")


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
        schema = to_arrow(_carried(frame).limit(0)).schema
    return pa.schema([field.with_name(name) for field, name in zip(schema, frame.columns, strict=True)])


def first_rows(frame: DataFrame, key: str) -> tuple[pa.Table, bool]:
    """As many as the driver can easily hold, and whether they are all."""
    with translated(key):
        wanted, rows = _FIRST_ROWS, to_arrow(_carried(frame).limit(_FIRST_ROWS))
        if len(rows) == wanted and (fit := min(_SAMPLE_BYTES * len(rows) // rows.nbytes, _SAMPLE_ROWS)) > wanted:
            wanted, rows = fit, to_arrow(_carried(frame).limit(fit))
    return rows.rename_columns(frame.columns), len(rows) < wanted


@contextmanager
def held(frame: DataFrame, key: str) -> Iterator[DataFrame]:
    """Its rows are made once, and kept on the executors for as long as this lasts.

    A cache would be silently recomputed if an executor were lost, and a checkpoint fails instead.
    """
    with translated(key):
        frame = checkpoint(frame)
    try:
        yield frame
    finally:
        if not is_connect(frame.sparkSession):  # A Connect client releases it with the last reference.
            with suppress(Py4JError, ConnectionError):
                frame._jdf.logicalPlan().rdd().unpersist(False)


def described(frame: DataFrame, name: object) -> Schema:
    return Schema(arrow_schema(frame), str(name))


def spark_schema(schema: pa.Schema) -> StructType:
    return StructType([StructField(field.name, from_arrow_type(arrays.narrow(field.type))) for field in schema])


def with_fields(frame: DataFrame, names: list[str]) -> DataFrame:
    """With a column, at the end, for each of `names` that is a field of a struct."""
    if not any("." in name for name in names) or not (fields := named_fields(names, arrow_schema(frame))):
        return frame
    added = []
    for holder, *steps in fields.values():
        position = frame.columns.index(holder)
        added.append(_field(F.col(f"c{position}"), frame.schema[position].dataType, steps))
    return numbered_columns(frame).select("*", *added).toDF(*frame.columns, *fields)


def _field(values: Column, dtype: DataType, steps: list[str]) -> Column:
    if not steps:
        return values
    if isinstance(dtype, ArrayType):
        return F.transform(values, lambda element: _field(element, dtype.elementType, steps))
    assert isinstance(dtype, StructType)
    return _field(values[steps[0]], dtype[steps[0]].dataType, steps[1:])


def map_batches(frame: DataFrame, work: Work, schema: StructType, barrier: bool = False) -> DataFrame:
    """`mapInArrow`, with a task's errors reported to the driver."""
    numbered = StructType([StructField(f"c{i}", _carrier(field.dataType)) for i, field in enumerate(schema)])
    result = _carried(frame).mapInArrow(executor.PartitionFunction(work, frame.columns), numbered, barrier=barrier)
    return _cast(result, [field.dataType for field in schema]).toDF(*schema.names)


def _carried(frame: DataFrame) -> DataFrame:
    """With numbered columns, in types that Spark can pass as Arrow."""
    return _cast(numbered_columns(frame), [_carrier(field.dataType) for field in frame.schema])


def _cast(numbered: DataFrame, dtypes: list[DataType]) -> DataFrame:
    pairs = list(zip(numbered.schema, dtypes, strict=True))
    if all(field.dataType == dtype for field, dtype in pairs):
        return numbered
    return numbered.select(*(F.col(a.name) if a.dataType == b else F.col(a.name).cast(b) for a, b in pairs))


def _carrier(dtype: DataType) -> DataType:
    """A calendar's intervals travel as text."""
    return with_leaves(dtype, lambda leaf: StringType() if leaf.typeName() in _CALENDAR_INTERVALS else leaf)


def with_leaves(dtype: DataType, change: Callable[[DataType], DataType]) -> DataType:
    """With each type in it changed that holds no other, and with numbers for a struct's names if it repeats one."""
    if isinstance(dtype, ArrayType):
        return ArrayType(with_leaves(dtype.elementType, change), dtype.containsNull)
    if isinstance(dtype, MapType):
        keys, values = (with_leaves(own, change) for own in (dtype.keyType, dtype.valueType))
        return MapType(keys, values, dtype.valueContainsNull)
    if not isinstance(dtype, StructType):
        return change(dtype)
    names = dtype.names if len(set(dtype.names)) == len(dtype) else list(map(str, range(len(dtype))))
    fields = [
        StructField(name, with_leaves(own.dataType, change), own.nullable, own.metadata)
        for name, own in zip(names, dtype, strict=True)
    ]
    return StructType(fields)


def numbered_columns(frame: DataFrame) -> DataFrame:
    """Spark trips over names that repeat or hold a dot."""
    return frame.toDF(*(f"c{i}" for i in range(len(frame.columns))))
