"""What else is in a source's folders, besides the files that Spark lists."""

from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field

from sparkseq.errors import InputError
from sparkseq.files import predictions, table_formats
from sparkseq.files.extensions import format_of
from sparkseq.files.file import File
from sparkseq.run import run_folder
from sparkseq.storage import Folder

THREADS = 16
_BOOKKEEPING = ("_temporary", "_spark_metadata", predictions.RECORD)


@dataclass
class FolderScan:
    tables: dict[Folder, str] = field(default_factory=dict)
    """Folders in a table format, each with Spark's name for it."""
    runs: list[Folder] = field(default_factory=list)
    """Below the source."""
    predictions: list[Folder] = field(default_factory=list)
    """Folders of them, and single files."""
    hidden: list[Folder] = field(default_factory=list)
    """What may hold rows, and has a name that makes Spark pass over it."""


def scan_folders(root: Folder, files: Iterable[File]) -> FolderScan:
    """`root` is the source's own folder, or the one that holds its file. What cannot be reached is passed over."""
    found = FolderScan()
    below = {file.folders[:depth] for file in files for depth in range(1, len(file.folders) + 1)}
    folders = [root, *(root / "/".join(steps) for steps in sorted(below))]
    with ThreadPoolExecutor(THREADS) as threads:
        listings = list(threads.map(_names, folders))
    for folder, names in zip(folders, listings, strict=True):
        if kind := table_formats.table_format(folder, names):
            found.tables[folder] = kind
        if folder != root and run_folder.FORMAT.file in names and run_folder.is_run(folder):
            found.runs.append(folder)
        if folder != root and predictions.RECORD in names:
            found.predictions.append(folder)
        sidecars = {name for name in names if name.endswith(predictions.SUFFIX)}
        found.predictions += [folder / name for name in names if predictions.sidecar_of(name) in sidecars]
        found.hidden += [folder / name for name in names if _may_hold_rows(folder, name)]
    for folder in table_formats.enclosing(root):
        with suppress(OSError, InputError):
            if kind := table_formats.table_format(folder, list(filter(folder.has, table_formats.NAMES))):
                found.tables[folder] = kind
    return found


def _names(folder: Folder) -> list[str]:
    with suppress(OSError, InputError):
        return folder.names()
    return []


def _may_hold_rows(folder: Folder, name: str) -> bool:
    if name.startswith("_") and "=" not in name and name not in _BOOKKEEPING:
        return bool(format_of(name)) or not folder.info(name).is_file
    is_sidecar = name.startswith("._") or name.endswith((".crc", predictions.SUFFIX))
    return name.startswith(".") and not is_sidecar and bool(format_of(name))
