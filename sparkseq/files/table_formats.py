"""Delta, Iceberg and Hudi tables. Their Parquet files still hold the rows that were deleted or replaced."""

from collections.abc import Collection, Iterator

from sparkseq.files.file import PARTITION
from sparkseq.storage import Folder

_MARKERS = {"_delta_log": "delta", ".hoodie": "hudi", ".hoodie_partition_metadata": "hudi"}
NAMES = (*_MARKERS, "metadata")
"""All that `table_format` looks at."""


def table_format(folder: Folder, names: Collection[str]) -> str | None:
    """Spark's name for the format of a folder that has these entries."""
    if "metadata" in names and not folder.info("metadata").is_file:
        metadata = (folder / "metadata").names()
        if any(name.endswith((".metadata.json", ".metadata.json.gz")) for name in metadata):
            return "iceberg"
    return next((kind for marker, kind in _MARKERS.items() if marker in names), None)


def enclosing(folder: Folder) -> Iterator[Folder]:
    """The folders above that could be a table of which this is a partition, or the data."""
    while PARTITION.fullmatch(folder.name) or folder.name == "data":
        folder = folder.parent
        yield folder
