"""What a Parquet, ORC or Feather file says of itself."""

import re
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.orc
import pyarrow.parquet as pq

from sparkseq.storage import Folder

_NOT_IN_SPARK = re.compile(r"timeUnit=nanoseconds|^(Time\(|Float16|UUID|Interval)")
"""Of Parquet's logical types. pandas writes its times in nanoseconds."""
MAX_DIGITS = 38
"""Of a decimal in Spark."""


@dataclass(frozen=True)
class Footer:
    schema: pa.Schema
    is_empty: bool
    pieces: int
    """That can be read apart."""
    size: int
    needs_arrow: bool
    """Whether Spark's own reader would refuse it."""


def read_footer(file: Folder, kind: str) -> Footer:
    with file.open() as content:
        if kind == "orc":
            stripes = pyarrow.orc.ORCFile(content)
            return Footer(stripes.schema, not stripes.nrows, 1, content.size(), needs_arrow=False)
        if kind == "feather":
            batches = pa.ipc.open_file(content)
            count = batches.num_record_batches
            return Footer(batches.schema, not count, count, content.size(), needs_arrow=True)
        parquet = pq.ParquetFile(content)
        leaves = list(parquet.schema)
        has_case_duplicates = any(len(set(map(str.lower, own))) < len(own) for own in _name_lists(parquet.schema_arrow))
        is_odd = any(_NOT_IN_SPARK.search(str(own.logical_type)) or own.precision > MAX_DIGITS for own in leaves)
        is_odd |= file.is_local and ":" in file.name  # Hadoop takes it for a URI.
        is_empty = not parquet.metadata.num_rows
        return Footer(
            parquet.schema_arrow, is_empty, parquet.num_row_groups, content.size(), has_case_duplicates or is_odd
        )


def _name_lists(fields: pa.Schema | pa.DataType) -> list[list[str]]:
    """The names of the columns, and those of each struct's fields."""
    own = list(fields) if isinstance(fields, pa.Schema) else list(map(fields.field, range(fields.num_fields)))
    return [[field.name for field in own], *(names for field in own for names in _name_lists(field.type))]
