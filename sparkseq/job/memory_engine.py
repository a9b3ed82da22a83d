"""The engine for pandas and Arrow tables. Arrow does the grouping, summing and sorting that Spark would."""

import hashlib
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from sparkseq.columns import arrays
from sparkseq.columns.fingerprint import fingerprint
from sparkseq.config.schema import Config
from sparkseq.dataset import shards
from sparkseq.dataset.manifest import Shard
from sparkseq.dataset.statistics_rows import ROWS
from sparkseq.examples import tables
from sparkseq.examples.spec import DataSpec
from sparkseq.examples.splits import SOURCE
from sparkseq.files.arrow_reader import spark_type
from sparkseq.job.engine import OpenTable, kept_columns
from sparkseq.job.passes import AssignShards, Count
from sparkseq.job.tables import columns_read
from sparkseq.storage import Folder


class MemoryEngine:
    def __init__(self, config: Config, frames: Mapping[str, Any]) -> None:
        """`frames` has every table of the config, by its key in `data`."""
        self._sources = config.data.tables()
        self._frames = frames

    def check_sources(self) -> None:
        pass

    def check_output(self) -> None:
        pass

    def source_files(self) -> str | None:
        """So a new run always prepares anew, which costs little here."""
        return None

    def columns(self, key: str, spec: DataSpec, names: list[str]) -> list[str]:
        frame = self._frame(key)
        return list(map(str, frame.columns)) if isinstance(frame, pd.DataFrame) else frame.schema.names

    def read(self, key: str, spec: DataSpec, names: list[str]) -> OpenTable[pa.Table]:
        table = tables.to_arrow(self._frame(key), names, f"data.{key}")
        needed = spec.locate(names, table.column_names, str(self._sources[key])).values()
        is_plain = [dtype in (pa.int32(), pa.int64()) or arrays.is_text(dtype) for dtype in table.schema.types]
        table = table.select(kept_columns(table.column_names, is_plain, needed, spec))
        table = pa.table(list(map(_signed, table.columns)), names=table.column_names)
        return OpenTable(table, table.schema)

    def stack(self, opened: Mapping[str, OpenTable[pa.Table]], spec: DataSpec, names: list[str]) -> pa.Table:
        parts = []
        for key, own in opened.items():
            part = own.table.select(list(spec.locate(names, own.schema.names).values())).rename_columns(names)
            parts.append(part.append_column(SOURCE, pa.repeat(key, len(part))))
        return pa.concat_tables(parts, promote_options="permissive")

    def snapshot(self, table: pa.Table, labels: pa.Table | None, spec: DataSpec) -> AbstractContextManager[pa.Table]:
        return nullcontext(tables.grouped(table, labels, spec))

    def count(self, passes: Sequence[tuple[pa.Table, Count]], most_keys: Mapping[str, int]) -> pa.Table:
        rows = pa.Table.from_batches([rows for table, gather in passes for rows in gather(tables.batches(table))], ROWS)
        totals = rows.group_by(["topic", "key"], use_threads=False).aggregate([("count", "sum")])
        totals = totals.select(["topic", "key", "count_sum"]).rename_columns(ROWS.names)
        for found in pc.value_counts(totals["topic"]).to_pylist():
            topic = found["values"]
            if topic in most_keys and found["counts"] > most_keys[topic]:
                is_own = pc.equal(totals["topic"], topic)
                commonest = totals.filter(is_own).sort_by([("count", "descending"), ("key", "ascending")])
                totals = pa.concat_tables([totals.filter(pc.invert(is_own)), commonest[: most_keys[topic]]])
        return totals

    def write(self, snapshot: pa.Table, assign: AssignShards, folder: Folder) -> list[tuple[str, Shard]]:
        assigned = list(assign(tables.batches(snapshot)))
        if not assigned:
            return []
        in_order = pa.Table.from_batches(assigned).sort_by([(name, "ascending") for name in shards.SORT_KEY])
        return list(shards.write_shards(in_order.to_batches(), folder, assign.layouts))

    def digest(self, spec: DataSpec) -> str:
        """Of the columns that a job reads. Like the prepared data, it does not depend on the order of the rows."""
        digest = hashlib.sha256()
        for key in sorted(self._sources):
            names = columns_read(spec, key)
            table = self.read(key, spec, names).table
            table = table.select(sorted(set(spec.locate(names, table.column_names).values())))
            hashes = [fingerprint(rows.columns, len(rows)) for rows in tables.batches(table)]
            digest.update(f"{key} {len(table)}".encode())
            digest.update(np.sort(np.concatenate([np.empty(0, np.uint64), *hashes])).tobytes())
        return digest.hexdigest()

    def _frame(self, key: str) -> Any:
        return self._frames[key]


def _signed(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """As Spark reads unsigned integers. A model gives its labels in their type, and must do so in Spark too."""
    if not pa.types.is_unsigned_integer(arrays.innermost(column.type)):
        return column
    return column.cast(arrays.widen(spark_type(column.type)))
