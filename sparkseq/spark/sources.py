"""A source in a config, as a DataFrame."""

import hashlib
from collections.abc import Iterable
from pathlib import PurePosixPath

import pyarrow as pa
import pyarrow.parquet as pq
from pyspark.errors import AnalysisException
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.types import StructField, StructType

from sparkseq.config.data import Source
from sparkseq.dataset.recipe import Recipe
from sparkseq.errors import InputError
from sparkseq.spark.csv_types import with_types
from sparkseq.spark.failures import translated
from sparkseq.spark.frames import column
from sparkseq.spark.logins import without_login
from sparkseq.storage import Folder

# Quotes as RFC 4180 has them. Spark's defaults end a row inside quotes, and turn a bad row into nulls.
_CSV = {"header": "true", "escape": '"', "multiLine": "true"}
_CSV |= {"ignoreLeadingWhiteSpace": "true", "ignoreTrailingWhiteSpace": "true"}
_STRICT = {"mode": "FAILFAST"}

FORMATS: dict[str, tuple[str, dict[str, str]]] = {
    "parquet": ("parquet", {}),
    "orc": ("orc", {}),
    "csv": ("csv", _CSV | _STRICT),
    "tsv": ("csv", _CSV | _STRICT | {"sep": "\t"}),
    "json": ("json", _STRICT),
    "jsonl": ("json", _STRICT),
    "ndjson": ("json", _STRICT),
}
"""By extension: Spark's format, and its options."""


def format_of(path: str) -> str | None:
    """The format that a file's extensions name, as in `events.csv.gz`."""
    extensions = [suffix[1:].lower() for suffix in PurePosixPath(path).suffixes[-2:]]
    return next((extension for extension in reversed(extensions) if extension in FORMATS), None)


def check_exists(source: Source, key: str) -> None:
    """Catch a mistyped local path without waiting for Spark to start."""
    path = source.path
    if path and "://" not in path and not set(path) & set("*?[{") and not Folder(path).has():
        raise InputError(f"{key}: there is nothing at {path}.\nA relative path starts in the working directory.")


def read(spark: SparkSession, source: Source, recipe: Recipe, names: list[str], key: str) -> DataFrame:
    """The source's rows, once it is known to have the columns `names`. `key` names it in errors."""
    with translated(key):
        if source.path is None:
            frame, kind = spark.sql(source.sql) if source.sql else spark.table(str(source.table)), None
        else:
            frame, kind = _read_files(spark, source, key)
        try:
            located = recipe.locate(names, frame.columns, str(source))
        except InputError as error:
            if kind == "csv" and len(frame.columns) == 1:
                hint = 'The header has one column. If commas do not part its fields, set options: {sep: ";"}.'
                raise InputError(f"{error}\n{hint}") from None
            raise
        if kind != "csv":
            return frame
        return with_types(frame, recipe, located, source)


def _read_files(spark: SparkSession, source: Source, key: str) -> tuple[DataFrame, str]:
    source = _for_spark(source, key)
    files = _files(spark, source, key)
    name = source.format or format_of(files[0]) or format_of(str(source.path))
    if name is None and PurePosixPath(files[0]).suffix not in ("", ".parq", ".pq"):
        raise InputError(
            f"{key}: the extension of {files[0]} names no format that sparkseq reads.\n"
            "Write the source as {path: ..., format: ...}, with parquet, orc, csv, tsv or jsonl."
        )
    kind, options = FORMATS[name or "parquet"]
    nanoseconds = _nanosecond_fields(files[0]) if kind == "parquet" else []
    if nanoseconds:
        spark.conf.set("spark.sql.legacy.parquet.nanosAsLong", "true")
    # A parser that skips the unused columns does not notice a row with too many.
    spark.conf.set("spark.sql.csv.parser.columnPruning.enabled", "false")
    reader = spark.read.format(kind).options(**(options | source.options))
    frame = reader.load(source.path)
    if kind == "csv" and len(files) > 1:
        # Spark would read every file by the first one's header. It calls a nameless column `_c0`, `_c1` and so on.
        header = [StructField("" if f.name == f"_c{i}" else f.name, f.dataType) for i, f in enumerate(frame.schema)]
        frame = (
            reader.option("enforceSchema", "false").schema(StructType(header)).load(source.path).toDF(*frame.columns)
        )
    for field in nanoseconds:
        frame = frame.withColumn(field.name, _from_nanoseconds(column(field.name), field.type))
    return frame, kind


def _for_spark(source: Source, key: str) -> Source:
    path, login = without_login(str(source.path), key)
    return source.model_copy(update={"path": path, "options": login | source.options})


def _files(spark: SparkSession, source: Source, key: str) -> list[str]:
    try:
        files = spark.read.format("binaryFile").options(**source.options).load(source.path).inputFiles()
    except AnalysisException as error:
        if error.getCondition() != "PATH_NOT_FOUND":
            raise
        files = []
    if not files:
        raise InputError(f"{key}: there are no files at {source.path}.")
    return sorted(files)


def _nanosecond_fields(file: str) -> list[pa.Field]:
    """pandas writes its timestamps in nanoseconds, which Spark reads only as integers."""
    try:
        with Folder(file).open() as content:
            metadata = pq.read_metadata(content)
    except (InputError, OSError, pa.ArrowException):
        return []  # Spark may reach what Arrow cannot, and will say so if the file is no Parquet.
    in_nanoseconds = {c.path for c in metadata.schema if "timeUnit=nanoseconds" in str(c.logical_type)}
    return [
        field
        for field in metadata.schema.to_arrow_schema()
        if "timestamp" in str(field.type) and {field.name, f"{field.name}.list.element"} & in_nanoseconds
    ]


def _from_nanoseconds(values: Column, dtype: pa.DataType) -> Column:
    if not pa.types.is_timestamp(dtype):
        return F.transform(values, lambda value: _from_nanoseconds(value, dtype.value_type))
    instant = F.timestamp_micros(F.call_function("div", values, F.lit(1000)))
    if dtype.tz:
        return instant
    return F.convert_timezone(F.current_timezone(), F.lit("UTC"), instant.cast("timestamp_ntz"))


def digest(spark: SparkSession, sources: Iterable[Source]) -> str | None:
    """Changes when any of the sources' files does. None if that cannot be known."""
    facts = []
    for source in sources:
        if source.path is None:
            return None
        try:
            with translated("data"):
                found = [Folder(file).info() for file in _files(spark, _for_spark(source, "data"), "data")]
        except (InputError, OSError):
            return None
        if not all(info.is_file for info in found):
            return None
        facts.append([(info.path, info.size, info.mtime_ns) for info in found])
    return hashlib.sha256(repr(facts).encode()).hexdigest()
