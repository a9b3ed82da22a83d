"""Predictions, in the format that their extension names: a folder of parts or, of text on a local path, one file."""

import re
import shutil
import tempfile
from pathlib import Path

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import ArrayType, DataType, MapType, StringType, StructType

from sparkseq.errors import InputError
from sparkseq.spark.frames import numbered_columns
from sparkseq.spark.logins import without_login
from sparkseq.spark.sources import FORMATS, format_of
from sparkseq.storage import Folder

_FORMULA = r"^(?![+-]?[\d.]*$)(\s*[=+\-@]|[\t\r])"
"""How text begins that a spreadsheet would run. A signed number is harmless."""


def check_free(path: str, overwrite: bool, in_use: list[str]) -> None:
    """Refuse an output that exists, and one whose replacement would delete any of `in_use`."""
    path, _ = without_login(path, "OUTPUT")
    for other in in_use:
        if f"{other}/".startswith(f"{path}/") or path.startswith(f"{other}/"):
            raise InputError(f"the output {path} overlaps {other}, which is being read.\nChoose another.")
    folder = Folder(path)
    if "://" in path or not folder.has():
        return
    names = [] if folder.info().is_file else folder.names()
    if any(not name.startswith(("part-", ".", "_")) for name in names):
        raise InputError(f"the output {path} holds files that are not predictions.\nChoose another.")
    if not overwrite and (names or folder.info().is_file):
        raise InputError(f"the output {path} already exists.\nChoose another, or pass --overwrite.")


def write(frame: DataFrame, path: str, overwrite: bool) -> None:
    kind, options = FORMATS[format_of(path) or "parquet"]
    if kind == "csv":
        numbered = numbered_columns(frame)
        cells = [_cell(F.col(field.name), field.dataType) for field in numbered.schema]
        frame = numbered.select(*cells).toDF(*(re.sub(_FORMULA, r"'\g<0>", name) for name in frame.columns))
        options = options | {"ignoreLeadingWhiteSpace": "false", "ignoreTrailingWhiteSpace": "false"}
    elif kind == "json":
        options = {"ignoreNullFields": "false"}
    if path.endswith(".gz"):
        options = options | {"compression": "gzip"}
    path, login = without_login(path, "OUTPUT")
    writer = frame.write.format(kind).options(**options, **login)
    if "://" in path:
        writer.mode("overwrite" if overwrite else "errorifexists").save(path)
        return
    # Spark would delete the old output first, and a failure would then leave neither.
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".sparkseq-", dir=Path(path).parent) as scratch:
        Path(scratch).chmod(Path(path).parent.stat().st_mode)
        new = Path(scratch, "new")
        if kind in ("csv", "json"):
            frame.limit(0).coalesce(1).write.format(kind).options(**options).save(f"file://{scratch}/0-header")
            writer.option("header", "false").save(f"file://{scratch}/1-rows")
            _join(sorted(Path(scratch).glob("*/part-*")), new)
        else:
            writer.save(f"file://{new}")
        Folder(path).remove("")
        new.rename(path)


def _join(parts: list[Path], whole: Path) -> None:
    """Files of lines, end to end, are one such file. So are their gzips."""
    with whole.open("wb") as sink:
        for part in parts:
            with part.open("rb") as source:
                shutil.copyfileobj(source, sink)


def _cell(values: Column, dtype: DataType) -> Column:
    """Nested values as JSON, and what looks like a formula behind an apostrophe."""
    if isinstance(dtype, ArrayType | MapType | StructType):
        return F.to_json(values)
    if isinstance(dtype, StringType):
        return F.regexp_replace(values, _FORMULA, "'$0")
    return values
