"""One part of a source as a DataFrame, with its partitions' values as text."""

from collections.abc import Collection
from dataclasses import dataclass, field
from functools import partial

import pyarrow as pa
from pyspark.sql import DataFrame, DataFrameReader, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import from_arrow_type
from pyspark.sql.types import StringType, StructField, StructType

from sparkseq.config.data import Options, Source
from sparkseq.errors import InputError
from sparkseq.examples.names import Names
from sparkseq.files import arrow_reader, workbooks
from sparkseq.files.headers import is_one_array
from sparkseq.files.parts import Part
from sparkseq.spark.frames import map_batches, numbered_columns
from sparkseq.spark.io import csv_rows
from sparkseq.spark.io.listing import escaped
from sparkseq.spark.versions import from_arrow

_TASK_BYTES = 32 << 20
_MIN_TASKS = 8


@dataclass(frozen=True)
class ReadRequest:
    """What a job wants of a source."""

    key: str
    """Names the source in messages."""
    names: list[str]
    """The columns that it reads."""
    only_named: bool = False


@dataclass(frozen=True)
class PartFrame:
    """A part, once it has been read."""

    part: Part
    frame: DataFrame
    warnings: list[str] = field(default_factory=list)
    separator: str | None = None


def read_part(spark: SparkSession, part: Part, source: Source, request: ReadRequest) -> PartFrame:
    if part.kind == "excel":
        return _workbook(spark, part, source, request)
    if part.kind == "feather" or any(footer.needs_arrow for footer in part.footers):
        return _by_arrow(spark, part, request)
    first = escaped(part.files[0].path)
    paths = [escaped(file.path) for file in part.files]
    load = partial(_load, part, paths)
    if part.kind in ("csv", "tsv"):
        frame, separator = csv_rows.read_rows(spark, part, source, request.names, first, load)
        return PartFrame(part, _with_constants(frame, part), separator=separator)
    options: Options = {} if part.footers else {"mergeSchema": True}
    if part.kind == "jsonl":
        options = {"mode": "FAILFAST", "multiLine": is_one_array(csv_rows.first_lines(spark, source, first))}
        if options["multiLine"]:
            _check_json_array_paths(part, request.key)

    def reader() -> DataFrameReader:
        return spark.read.format("json" if part.kind == "jsonl" else part.kind).options(**(options | source.options))

    schema = reader().option("recursiveFileLookup", True).load([first] if part.footers else paths).schema
    if not schema.names:
        raise InputError(f"{request.key}: {part.files[0]} is empty.")
    return PartFrame(part, _with_constants(load(reader(), schema), part))


def _check_json_array_paths(part: Part, key: str) -> None:
    for file in part.files:
        if escaped(file.path) != file.path:
            raise InputError(
                f"{key}: {file} is one JSON array, which Spark cannot read from a path with [, {{, * or ?.\n"
                "Rename it, or write one object on each line."
            )


def _load(part: Part, paths: list[str], reader: DataFrameReader, schema: StructType) -> DataFrame:
    """Left to itself, Spark would read `shop=001` as 1."""
    base, names = part.files[0].layout
    partitions = [StructField(name, StringType()) for name in _lacking(schema.names, names)]
    if names:
        reader = reader.option("basePath", base)
    return reader.option("recursiveFileLookup", not names).schema(StructType(schema.fields + partitions)).load(paths)


def _with_constants(frame: DataFrame, part: Part) -> DataFrame:
    """The partitions that Spark has not read have one value in all of a part."""
    values = part.files[0].partition
    names = _lacking(frame.columns, values)
    if not names:
        return frame
    constants = [F.lit(values[name]).cast("string") for name in names]
    return numbered_columns(frame).select("*", *constants).toDF(*frame.columns, *names)


def _lacking(columns: list[str], names: Collection[str]) -> list[str]:
    known = Names(columns)
    return [name for name in names if not known.matching(name)]


def _workbook(spark: SparkSession, part: Part, source: Source, request: ReadRequest) -> PartFrame:
    (file,) = part.files
    sheet = source.options.get("sheet")
    table, warnings = workbooks.read_sheet(file, None if sheet is None else str(sheet), request.names, request.key)
    frame = from_arrow(spark, table.rename_columns([f"c{i}" for i in range(table.num_columns)]))
    if null := source.options.get("nullValue"):
        frame = frame.replace(str(null), None)
    return PartFrame(part, _with_constants(frame.toDF(*table.column_names), part), warnings)


def _by_arrow(spark: SparkSession, part: Part, request: ReadRequest) -> PartFrame:
    if len(part.footers) < len(part.files):
        raise InputError(f"{request.key}: only Arrow reads {part.kind}, and it cannot reach {part.files[0]}.")
    schema = part.footers[0].schema
    columns = {}
    fields = []
    warnings = []
    wanted = _wanted(schema, request)
    for index, own in enumerate(schema):
        if own.name in wanted:
            try:
                dtype = arrow_reader.spark_type(own.type)
                fields.append(StructField(own.name, from_arrow_type(dtype, prefer_timestamp_ntz=True)))
                columns[index] = dtype
            except (pa.ArrowException, TypeError):
                warnings.append(f'{request.key}: "{own.name}" is left out, since Spark has no type for {own.type}.')
    partitions = _lacking(schema.names, part.files[0].partition)
    pieces = [
        arrow_reader.Piece(file.uri, number, tuple(map(file.partition.get, partitions)))
        for file, footer in zip(part.files, part.footers, strict=True)
        for number in range(footer.pieces)
    ]
    tasks = min(len(pieces), max(sum(footer.size for footer in part.footers) // _TASK_BYTES, _MIN_TASKS))
    numbers = spark.range(len(pieces), numPartitions=max(tasks, 1))
    fields += [StructField(name, StringType()) for name in partitions]
    frame = map_batches(numbers, arrow_reader.ArrowReader(part.kind, pieces, columns), StructType(fields))
    return PartFrame(part, frame, warnings)


def _wanted(schema: pa.Schema, request: ReadRequest) -> set[str]:
    """Spark cannot tell a task which columns a query uses. Where one is missing, the error should list them all."""
    columns = Names(schema.names)
    found = [columns.matching(columns.holder(name)) for name in request.names]
    if not (request.only_named and all(found)):
        return set(schema.names)
    return {name for matches in found for name in matches} | {*schema.names[:1]}
