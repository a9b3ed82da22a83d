"""The sources that the driver can read itself, in less time than Spark's first query takes."""

import os
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from sparkseq.columns import arrays
from sparkseq.config.data import Source
from sparkseq.files.extensions import FORMATS
from sparkseq.files.footers import read_footer
from sparkseq.storage import Folder

_MOST_BYTES = 16 << 20
"""Before compression."""
_MOST_VALUES = 1_000_000
_READ_ALIKE = (
    *(pa.bool_(), pa.int8(), pa.int16(), pa.int32(), pa.int64(), pa.float32(), pa.float64(), pa.large_string()),
    *(pa.date32(), pa.timestamp("us"), pa.timestamp("us", "UTC")),
)
"""The types that Spark and Arrow read in the same way, alone or in lists."""


def small_file(source: Source) -> Path | None:
    """The source's one local Parquet file, if it is small, and Spark would find nothing in it to convert or refuse."""
    if not source.path or "://" in source.path or source.options or source.format not in (None, "parquet"):
        return None
    path = Path(source.path)
    if FORMATS.get(path.suffix[1:].lower()) != "parquet" or path.name.startswith((".", "_")):
        return None
    if ".." in path.parts:  # As the listing spells it.
        path = Path(os.path.realpath(path))
    try:
        return path if path.is_file() and _is_small(pq.read_metadata(path)) and _is_plain(path) else None
    except (OSError, pa.ArrowException):  # Spark's engine explains what is wrong with it.
        return None


def _is_small(metadata: pq.FileMetaData) -> bool:
    groups = list(map(metadata.row_group, range(metadata.num_row_groups)))
    if sum(group.total_byte_size for group in groups) > _MOST_BYTES:
        return False
    # Repeated values take hardly any bytes in the file.
    values = sum(group.column(index).num_values for group in groups for index in range(group.num_columns))
    return 0 < values <= _MOST_VALUES


def _is_plain(path: Path) -> bool:
    footer = read_footer(Folder.at(path), "parquet")
    leaves = (arrays.innermost(arrays.widen(dtype)) for dtype in footer.schema.types)
    return not footer.needs_arrow and all(leaf in _READ_ALIKE for leaf in leaves)
