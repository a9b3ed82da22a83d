"""A source in a config, as a DataFrame."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import PurePosixPath

import pyarrow as pa
import pyarrow.parquet as pq
from pyspark.errors import AnalysisException
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F

from sparkseq.config.data import Options, Source
from sparkseq.dataset.recipe import Recipe, locate
from sparkseq.errors import InputError
from sparkseq.spark import csv_rows
from sparkseq.spark.cell_types import UNKNOWN, UNUSED, Role, role_of, with_types
from sparkseq.spark.failures import translated
from sparkseq.spark.frames import column
from sparkseq.spark.logins import without_login
from sparkseq.storage import Folder

# Quotes as RFC 4180 has them. Spark's defaults end a row inside quotes, and turn a bad row into nulls.
_STRICT: Options = {"mode": "FAILFAST"}
_QUOTES: Options = {"escape": '"', "multiLine": True, "unescapedQuoteHandling": "RAISE_ERROR"}
_CSV = _STRICT | _QUOTES | {"header": True, "ignoreLeadingWhiteSpace": True, "ignoreTrailingWhiteSpace": True}

FORMATS: dict[str, tuple[str, Options]] = {
    "parquet": ("parquet", {}),
    "orc": ("orc", {}),
    "csv": ("csv", _CSV | {"sep": ","}),
    "tsv": ("csv", _CSV | {"sep": "\t"}),
    "json": ("json", _STRICT),
    "jsonl": ("json", _STRICT),
    "ndjson": ("json", _STRICT),
}
"""By extension: Spark's format, and its options."""


@dataclass(frozen=True)
class _Opened:
    frame: DataFrame
    kind: str | None = None
    separator: str | None = None

    def typed(self, roles: dict[str, Role], source: Source) -> DataFrame:
        """JSON has its own types, so there only a string that must be a number or a time is read further."""
        if self.kind == "csv":
            return with_types(self.frame, roles, source, self.separator)
        if self.kind == "json":
            further = {name: role for name, role in roles.items() if role.numbers or role.times}
            return with_types(self.frame, further, source)
        return self.frame


def format_of(path: str) -> str | None:
    """The format that a file's extensions name, as in `events.csv.gz`."""
    extensions = [suffix[1:].lower() for suffix in PurePosixPath(path).suffixes[-2:]]
    return next((extension for extension in reversed(extensions) if extension in FORMATS), None)


def check_exists(source: Source, key: str) -> None:
    """Catch a mistyped local path without waiting for Spark to start."""
    path = source.path
    if path and "://" not in path and not set(path) & set("*?[{") and not Folder(path).has():
        raise InputError(f"{key}: there is nothing at {path}.\nA relative path starts in the working directory.")


def read(
    spark: SparkSession, source: Source, recipe: Recipe, names: list[str], key: str, only_named: bool = False
) -> DataFrame:
    """The source's rows, once it is known to have the columns `names`. `key` names it in errors.

    With `only_named`, a text file's other columns stay text, which spares checking all their cells.
    """
    with translated(key):
        opened = _open(spark, source, names, key)
        located = recipe.locate(names, opened.frame.columns, str(source))
        others = {} if only_named else dict.fromkeys(opened.frame.columns, UNUSED)
        return opened.typed(others | {own: role_of(name, recipe) for name, own in located.items()}, source)


def read_unknown(spark: SparkSession, source: Source, names: dict[str, str], key: str) -> DataFrame:
    """The source's rows with no config to go by. `names` has some of its columns, each with what asked for it."""
    with translated(key):
        opened = _open(spark, source, list(names), key)
        for name, option in names.items():  # Before the typing, which reads every row.
            locate(name, opened.frame.columns, "the table", option)
        return opened.typed(dict.fromkeys(opened.frame.columns, replace(UNKNOWN, key=key)), source)


def _open(spark: SparkSession, source: Source, names: list[str], key: str) -> _Opened:
    if source.path is None:
        return _Opened(spark.sql(source.sql) if source.sql else spark.table(str(source.table)))
    source = _for_spark(source, key)
    files = _files(spark, source, key)
    kind, options = FORMATS[_format(source, files[0], key)]
    if kind == "csv":
        rows, separator = csv_rows.read_rows(spark, source, options, names, len(files))
        return _Opened(rows, kind, separator)
    if kind == "json" and _is_one_array(csv_rows.first_lines(spark, source)):
        options = options | {"multiLine": True}
    nanoseconds = _nanosecond_fields(files[0]) if kind == "parquet" else []
    if nanoseconds:
        spark.conf.set("spark.sql.legacy.parquet.nanosAsLong", "true")
    frame = spark.read.format(kind).options(**(options | source.options)).load(source.path)
    if not frame.columns:
        raise InputError(f"{key}: {source} is empty.")
    for field in nanoseconds:
        frame = frame.withColumn(field.name, _from_nanoseconds(column(field.name), field.type))
    return _Opened(frame, kind)


def _format(source: Source, file: str, key: str) -> str:
    name, suffix = source.format or format_of(file) or format_of(str(source.path)), PurePosixPath(file).suffix.lower()
    if suffix in (".zip", ".xz", ".7z", ".tar", ".tgz"):
        raise InputError(f"{key}: Spark cannot unpack {file}.\nUnpack it first, or pack it with gzip.")
    if name is None and suffix not in ("", ".parq", ".pq"):
        raise InputError(
            f"{key}: the extension of {file} names no format that sparkseq reads.\n"
            "Write the source as {path: ..., format: ...}, with parquet, orc, csv, tsv or jsonl."
        )
    return name or "parquet"


def _is_one_array(lines: list[str]) -> bool:
    """Of JSON that is one array over many lines. Read that way, JSON Lines would lose all lines but the first."""
    return bool(lines) and lines[0].strip().startswith("[") and lines[0].strip().endswith(("[", "{", ","))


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
