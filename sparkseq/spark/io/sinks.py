"""Predictions, in the format that their extension names: a folder of parts or, of text on a local path, one file."""

import itertools
import re
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.types import ArrayType, DataType, MapType, NullType, StringType, StructType, UserDefinedType

from sparkseq import ownership
from sparkseq.config.data import Options
from sparkseq.errors import InputError
from sparkseq.files.extensions import TEXT, format_of
from sparkseq.files.predictions import Columns, Output
from sparkseq.spark.frames import numbered_columns, with_leaves
from sparkseq.spark.io import csv_rows, hadoop
from sparkseq.spark.io.logins import without_login
from sparkseq.storage import Folder

_FORMULA = r"^(?![+-]?[\d.]*([eE][+-]?\d+)?$)(\s*[=+\-@]|[\t\r])"
"""How text begins that a spreadsheet would run. A signed number is harmless."""
_TIMES: Options = {
    "timestampFormat": "yyyy-MM-dd'T'HH:mm:ss.SSSSSSXXX",
    "timestampNTZFormat": "yyyy-MM-dd'T'HH:mm:ss.SSSSSS",
}
"""Spark's own patterns stop at milliseconds."""


@dataclass(frozen=True)
class Sink:
    output: Output
    kind: str
    options: Options
    store: str
    """Goes before a path of `output` for Spark."""

    @classmethod
    def at(cls, spark: Callable[[], SparkSession], given: str) -> "Sink":
        """`spark` is called only for a path that is not local."""
        path, login = without_login(given, "OUTPUT")
        kind = format_of(path) or "parquet"
        if kind in ("feather", "excel"):
            raise InputError(f"OUTPUT: predictions are not written as {kind}.\nName a folder, or a .csv file.")
        options: Options = {**login}
        if path.lower().endswith(".gz"):
            options["compression"] = "gzip"
        if local := hadoop.local(path):
            return cls(Output(Folder(local.real), kind in TEXT and "://" not in path), kind, options, "file://")
        return cls(Output(hadoop.reach(spark(), path, login), is_one_file=False), kind, options, "")

    def write(self, frame: DataFrame, columns: Columns) -> None:
        """The new files are whole before the old go. Spark's own overwriting would delete first, and everything."""
        output = self.output
        output.replaceable(columns)
        is_new = not output.staging.has()
        if output.staging == output.location:
            ownership.sweep_scratch(output.location)
        try:
            with ownership.scratch(output.staging) as scratch:
                staged = scratch / "new"
                self._stage(frame, scratch, staged)
                output.replace(output.replaceable(columns), staged)
        finally:
            if is_new:
                output.staging.remove("")  # Only if it is empty.

    def _stage(self, frame: DataFrame, scratch: Folder, staged: Folder) -> None:
        frame, options = self._writable(frame)
        kind = {"tsv": "csv", "jsonl": "json"}.get(self.kind, self.kind)

        def save(rows: DataFrame, folder: Folder, **more: bool) -> None:
            path = folder.uri if self.store or isinstance(folder, hadoop.HadoopFolder) else unquote(folder.uri)
            rows.write.format(kind).options(**(options | self.options | more)).save(self.store + path)

        if not self.output.is_one_file:
            save(frame, staged)
            return
        save(frame.limit(0).coalesce(1), scratch / "0-header")
        save(frame, scratch / "1-rows", header=False)
        _join(sorted(Path(scratch.uri).glob("*/part-*")), Path(staged.uri, self.output.location.name))

    def _writable(self, frame: DataFrame) -> tuple[DataFrame, Options]:
        """With the format's options."""
        numbered = numbered_columns(frame)
        names = _distinct(frame.columns)
        is_csv = self.kind in ("csv", "tsv")
        convert = _for_csv if is_csv else _stored
        converted = [convert(F.col(field.name), field.dataType) for field in numbered.schema]
        if not is_csv:
            as_json: Options = _TIMES | {"ignoreNullFields": False} if self.kind == "jsonl" else {}
            return numbered.select(*converted).toDF(*names), as_json
        exact: Options = {"ignoreLeadingWhiteSpace": False, "ignoreTrailingWhiteSpace": False}
        options = csv_rows.OPTIONS | _TIMES | exact | {"sep": "\t" if self.kind == "tsv" else ","}
        return numbered.select(*converted).toDF(*(re.sub(_FORMULA, r"'\g<0>", name) for name in names)), options


def _distinct(names: list[str]) -> list[str]:
    """Spark writes no table that has a name twice, as one from a join may. A repeat gets the first free number."""
    taken = {name.lower() for name in names}
    seen = set()
    distinct = []
    for name in names:
        if name.lower() in seen:
            numbered = (f"{name}_{number}" for number in itertools.count(2))
            distinct.append(next(own for own in numbered if own.lower() not in taken))
            taken.add(distinct[-1].lower())
        else:
            distinct.append(name)
            seen.add(name.lower())
    return distinct


def _join(parts: list[Path], whole: Path) -> None:
    """Files of lines, end to end, are one such file. So are their gzips."""
    whole.parent.mkdir()
    with whole.open("wb") as sink:
        for part in parts:
            with part.open("rb") as source:
                shutil.copyfileobj(source, sink)


def _stored(values: Column, dtype: DataType) -> Column:
    return values if _storable(dtype) == dtype else values.cast(_storable(dtype))


def _storable(dtype: DataType) -> DataType:
    """Not every format has a type for a column of nothing, or for a calendar's intervals."""
    return with_leaves(dtype, lambda leaf: StringType() if leaf.typeName() in ("void", "interval") else leaf)


def _for_csv(values: Column, dtype: DataType) -> Column:
    """Nested values as JSON, and what looks like a formula behind an apostrophe."""
    if isinstance(dtype, ArrayType | MapType | StructType):
        return F.to_json(values, {key: str(value) for key, value in _TIMES.items()})
    if isinstance(dtype, StringType):
        return F.regexp_replace(values, _FORMULA, "'$0")
    if isinstance(dtype, UserDefinedType | NullType) or dtype.simpleString() in ("interval", "variant"):
        return values.cast("string")
    return values
