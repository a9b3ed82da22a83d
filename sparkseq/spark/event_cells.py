"""Rows as cells of Arrow bytes. Spark gives a stateful function pandas frames, which would change their values."""

from collections.abc import Iterable, Iterator

import pyarrow as pa

from sparkseq.columns import arrays


def pack(schema: pa.Schema, keys: list[int], batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """For each row, the columns at the positions `keys`, and then a cell with all its columns."""
    for batch in batches:
        rows = _in_schema(batch, schema)
        cells = pa.array([rows.slice(row, 1).serialize().to_pybytes() for row in range(len(rows))], pa.binary())
        columns = [*batch.select(keys).columns, cells]
        yield pa.record_batch(columns, names=[str(i) for i in range(len(columns))])


def unpack(schema: pa.Schema, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """The rows in the cells of the only column."""
    for batch in batches:
        yield from from_cells(schema, batch[0].to_pylist()).to_batches()


def to_cells(schema: pa.Schema, tables: Iterable[pa.Table]) -> list[bytes]:
    return [_in_schema(batch, schema).serialize().to_pybytes() for table in tables for batch in table.to_batches()]


def from_cells(schema: pa.Schema, cells: Iterable[bytes]) -> pa.Table:
    """A cell is one message of an Arrow stream, which lacks only its schema."""
    return pa.ipc.open_stream(b"".join([schema.serialize(), *cells])).read_all().combine_chunks()


def _in_schema(batch: pa.RecordBatch, schema: pa.Schema) -> pa.RecordBatch:
    columns = [arrays.as_type(values, field.type) for values, field in zip(batch.columns, schema, strict=True)]
    return pa.RecordBatch.from_arrays(columns, schema=schema)
