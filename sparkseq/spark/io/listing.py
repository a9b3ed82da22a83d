"""The files that a path stands for: all below it, at any depth."""

import os
import posixpath
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from urllib.parse import unquote

from pyspark.errors import AnalysisException
from pyspark.sql import SparkSession

from sparkseq.config.data import Options, Source
from sparkseq.errors import InputError
from sparkseq.files.file import File, listed
from sparkseq.files.folder_scan import scan_folders
from sparkseq.spark.io import hadoop
from sparkseq.spark.io.logins import without_login
from sparkseq.spark.io.paths import elsewhere
from sparkseq.spark.versions import condition
from sparkseq.storage import Folder, absolute

_GLOB = re.compile(r"[*?\[\]{}\\]")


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


def check_exists(spark: Callable[[], SparkSession], source: Source, key: str) -> None:
    """Catch a mistyped local path without waiting for Spark to start."""
    path = source.path
    if path and "://" not in path and not _GLOB.search(path) and not Folder(path).has() and not elsewhere(spark, path):
        raise InputError(f"{key}: there is nothing at {path}.\nA relative path starts in the working directory.")


def list_files(spark: SparkSession, given: Source, key: str, output: Folder | None = None) -> Listing:
    """`output` is the run's own folder, which may lie among them."""
    assert given.path
    path, login = without_login(_qualified(spark, given.path), key)
    source = given.model_copy(update={"path": path, "options": login | given.options})
    fixed, pattern = _split_glob(spark, path, source.options)
    if not (uris := _uris(spark, escaped(fixed) + pattern, source.options)):
        raise InputError(f"{key}: there are no files at {path}.{_no_files_hint(given.path, path)}")
    login_store = hadoop.split(given.path)[0] if login else None
    root, files, is_folder = _files_below(spark, source.options, fixed, uris, login_store)
    is_folder = is_folder and not pattern
    scan = scan_folders(root, files)
    if scan.tables:
        folder, kind = next(iter(scan.tables.items()))
        if folder == root and is_folder:
            return Listing(source, files, [], kind)
        raise InputError(
            f"{key}: {folder} is a {kind.title()} table, whose files still hold the rows that were deleted.\n"
            "Give the table's own path and no other, or its name as {table: ...}. To read a part, use {sql: ...}."
        )

    own = [output] if output and root.holds(output) and not output.holds(root) else []
    files = _outside(files, scan.runs + own)
    unread = [run for run in scan.runs if not (own and own[0].holds(run))]
    if others := _outside(files, scan.predictions):  # With no others, these are the table.
        unread += [location for location in scan.predictions if len(_outside(files, [location])) < len(files)]
        files = others
    if not files:
        raise InputError(f"{key}: there are no files at {path}, but for those of runs.")
    once = {file.real: file for file in reversed(files)}
    twice = [file for file in files if once[file.real] is not file]
    passed_over: dict[str, Sequence[object]] = {
        "hold runs or predictions": unread,
        "are links to files that are read anyway": twice,
        "have names that Spark passes over": scan.hidden if is_folder else [],
    }
    warnings = [f"{key}: these {why}, and were not read: {listed(own)}." for why, own in passed_over.items() if own]
    return Listing(source, list(reversed(once.values())), warnings)


def _qualified(spark: SparkSession, path: str) -> str:
    return hadoop.qualified(spark, path) if "://" not in path and hadoop.home(spark) else str(path)


def _no_files_hint(given: str, qualified: str) -> str:
    if "://" not in given and not hadoop.local(qualified):
        hint = "\nA path with no scheme is on Spark's default file system."
        if Folder(given).has():
            hint += f" For what is on the driver's disk, write file://{given}, if all hosts have it."
        return hint
    is_hidden = Folder(qualified).name.startswith((".", "_"))
    return "\nSpark passes over a name that begins with . or _, so rename it." if is_hidden else ""


def _files_below(
    spark: SparkSession, options: Options, fixed: str, uris: list[str], login_store: str | None
) -> tuple[Folder, list[File], bool]:
    """The folder from which partitions count, the files, and whether `fixed` is a folder and no file."""
    store, first = hadoop.split(unquote(uris[0]))
    start = posixpath.normpath(hadoop.split(fixed)[1] or "/")
    top = posixpath.dirname(start) if first == start else start
    if "basePath" in options:
        top = hadoop.split(hadoop.qualified(spark, str(options["basePath"])))[1]
    root = hadoop.reach(spark, store + top, options)
    files = [_file(spark, uri, root, store + top.rstrip("/"), login_store, options) for uri in uris]
    return root, files, first != start


def _outside(files: list[File], folders: list[Folder]) -> list[File]:
    starts = tuple(f"{folder.real}/" for folder in folders)
    return [file for file in files if not (starts and f"{file.real}/".startswith(starts))]


def _split_glob(spark: SparkSession, path: str, options: Options) -> tuple[str, str]:
    """The start that is meant as it is spelled, and the glob after it. A name that exists is no glob."""
    steps = path.split("/")
    for index, step in enumerate(steps):
        if _GLOB.search(step) and not hadoop.reach(spark, "/".join(steps[: index + 1]), options).has():
            return _resolved("/".join(steps[:index])), "/" + "/".join(steps[index:])
    return _resolved(path), ""


def _resolved(path: str) -> str:
    """Hadoop would take `link/..` for the folder that holds the link."""
    store, own = hadoop.split(path)
    return store + os.path.realpath(own) if ".." in own.split("/") and hadoop.local(path) else path


def _uris(spark: SparkSession, pattern: str, options: Options) -> list[str]:
    reader = spark.read.format("binaryFile").options(**options).option("recursiveFileLookup", True)
    try:
        return sorted({absolute(uri) for uri in reader.load(pattern).inputFiles()})
    except AnalysisException as error:
        if condition(error) != "PATH_NOT_FOUND":
            raise
        return []


def _file(spark: SparkSession, uri: str, root: Folder, top: str, login_store: str | None, options: Options) -> File:
    path = unquote(uri)
    if not path.startswith(f"{top}/"):  # A stream's log can list a file elsewhere.
        return File(path, hadoop.reach(spark, path, options), uri, ())
    *folders, name = path.removeprefix(f"{top}/").split("/")
    location = root / "/".join([*folders, name])
    if not (root.is_local or isinstance(root, hadoop.HadoopFolder)):
        location = Folder(uri)
    return File(path, location, login_store + hadoop.split(uri)[1] if login_store else uri, tuple(folders))
