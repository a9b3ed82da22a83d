"""The files that a path stands for: all below it, at any depth."""

import os
import posixpath
import re
from dataclasses import dataclass
from urllib.parse import unquote

from pyspark.errors import AnalysisException
from pyspark.sql import SparkSession

from sparkseq.config.data import Options, Source
from sparkseq.errors import InputError
from sparkseq.files.file import File, listed
from sparkseq.files.surroundings import look_around
from sparkseq.spark import hadoop
from sparkseq.spark.logins import without_login
from sparkseq.storage import Folder, absolute

_GLOB = re.compile(r"[*?\[\]{}\\]")
_STORE = re.compile(r"^([^/]*://[^/]*)?(.*)", re.DOTALL)


@dataclass(frozen=True)
class Listing:
    source: Source
    """With any login among its options, and not in its path."""
    files: list[File]
    warnings: list[str]
    table_format: str | None = None
    """Where the path is a whole Delta, Iceberg or Hudi table."""


def escaped(path: str) -> str:
    """So that Spark takes none of it for a glob."""
    return _GLOB.sub(r"\\\g<0>", path)


def check_exists(source: Source, key: str) -> None:
    """Catch a mistyped local path without waiting for Spark to start."""
    path = source.path
    if path and "://" not in path and not _GLOB.search(path) and not Folder(path).has():
        raise InputError(f"{key}: there is nothing at {path}.\nA relative path starts in the working directory.")


def list_files(spark: SparkSession, given: Source, key: str, output: Folder | None = None) -> Listing:
    """`output` is the run's own folder, which may lie among them."""
    path, login = without_login(str(given.path), key)
    source = given.model_copy(update={"path": path, "options": login | given.options})
    fixed, pattern = _parted(spark, path, source.options)
    uris = _uris(spark, escaped(fixed) + pattern, source.options)
    if not uris:
        hidden = "\nSpark passes over a name that begins with . or _, so rename it." * (Folder(path).name[:1] in "._")
        raise InputError(f"{key}: there are no files at {path}.{hidden}")

    store, start = _split(unquote(uris[0]))[0], posixpath.normpath(_split(fixed)[1] or "/")
    is_file = not pattern and len(uris) == 1 and _split(unquote(uris[0]))[1] == start
    if "basePath" in source.options:
        top = _split(absolute(str(source.options["basePath"])))[1].rstrip("/")
    else:
        top = (posixpath.dirname(start) if is_file else start).rstrip("/")
    root, login_store = hadoop.reach(spark, store + (top or "/"), source.options), _split(str(given.path))[0]
    files = [_file(spark, uri, root, store + top, login_store if login else None, source.options) for uri in uris]

    around = look_around(root, files)
    for folder, kind in around.tables.items():
        if folder == root and not (pattern or is_file):
            return Listing(source, files, [], kind)
        raise InputError(
            f"{key}: {folder} is a {kind.title()} table, whose files still hold the rows that were deleted.\n"
            "Give the table's own path and no other, or its name as {table: ...}. To read a part, use {sql: ...}."
        )
    own = [output] if output and root.holds(output) and not output.holds(root) else []
    files, unread = _outside(files, around.runs + own), [run for run in around.runs if not (own and own[0].holds(run))]
    if not pattern and (others := _outside(files, around.predictions)):  # With no others, these are the table.
        files, unread = others, unread + around.predictions
    if not files:
        raise InputError(f"{key}: there are no files at {path}, but for those of runs.")
    warnings = [f"{key}: these hold runs or predictions, and were not read: {listed(unread)}."] if unread else []
    if around.hidden and not (pattern or is_file):
        warnings.append(f"{key}: Spark passes over these names, so they were not read: {listed(around.hidden)}.")
    return Listing(source, files, warnings)


def _outside(files: list[File], folders: list[Folder]) -> list[File]:
    starts = tuple(f"{folder.real}/" for folder in folders)
    return [file for file in files if not (starts and file.place.real.startswith(starts))]


def _parted(spark: SparkSession, path: str, options: Options) -> tuple[str, str]:
    """The start that is meant as it is spelled, and the glob after it. A name that exists is no glob."""
    steps = path.split("/")
    for index, step in enumerate(steps):
        if _GLOB.search(step) and not hadoop.reach(spark, "/".join(steps[: index + 1]), options).has():
            return _resolved("/".join(steps[:index])), "/" + "/".join(steps[index:])
    return _resolved(path), ""


def _resolved(path: str) -> str:
    """Hadoop would take `link/..` for the folder that holds the link."""
    store, own = _split(path)
    return store + os.path.realpath(own) if ".." in own.split("/") and hadoop.local(path) else path


def _uris(spark: SparkSession, pattern: str, options: Options) -> list[str]:
    reader = spark.read.format("binaryFile").options(**options).option("recursiveFileLookup", True)
    try:
        return sorted(set(reader.load(pattern).inputFiles()))
    except AnalysisException as error:
        if error.getCondition() != "PATH_NOT_FOUND":
            raise
        return []


def _file(spark: SparkSession, uri: str, root: Folder, top: str, login_store: str | None, options: Options) -> File:
    path = unquote(uri)
    if not path.startswith(f"{top}/"):  # A stream's log can list a file elsewhere.
        return File(path, hadoop.reach(spark, path, options), uri, ())
    *folders, name = path.removeprefix(f"{top}/").split("/")
    place = root / "/".join([*folders, name])
    if not (root.is_local or isinstance(root, hadoop.HadoopFolder)):
        place = Folder(uri)
    return File(path, place, login_store + _split(uri)[1] if login_store else uri, tuple(folders))


def _split(path: str) -> tuple[str, str]:
    """The store, and the path in it."""
    found = _STORE.match(path)
    assert found
    return found[1] or "", found[2]
