"""Reading in a task, with Arrow, the files that Spark's own readers do not take."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.parquet as pq

from sparkseq.columns.arrow_types import plain
from sparkseq.errors import InputError
from sparkseq.files.footers import MAX_DIGITS
from sparkseq.storage import Folder

_BATCH_ROWS = 10_000
_SIGNED = {pa.uint8(): pa.int16(), pa.uint16(): pa.int32(), pa.uint32(): pa.int64(), pa.uint64(): pa.decimal128(20)}


@dataclass(frozen=True)
class Piece:
    """A row group of Parquet, or a record batch of Feather."""

    uri: str
    number: int
    partition: tuple[str | None, ...]


@dataclass(frozen=True)
class ArrowReader:
    kind: str
    pieces: list[Piece]
    columns: dict[int, pa.DataType]
    """The positions of those to read, each with the type to give it."""

    def __call__(self, numbers: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        """The rows of the pieces with these numbers, each with its partition's values at the end."""
        for piece in (self.pieces[number] for batch in numbers for number in batch[0].to_pylist()):
            try:
                for rows, own in self._batches(piece):
                    columns = [plain(a).cast(b, safe=False) for a, b in zip(own, self.columns.values(), strict=True)]
                    columns += [pa.repeat(pa.scalar(value, pa.string()), rows) for value in piece.partition]
                    yield pa.record_batch(columns, names=list(map(str, range(len(columns)))))
            except (pa.ArrowException, FileNotFoundError) as error:
                raise InputError(
                    f"{Folder(piece.uri)} cannot be read: {error}\nCheck that it is whole, and that executors see it."
                ) from None

    def _batches(self, piece: Piece) -> Iterator[tuple[int, list[pa.Array]]]:
        with Folder(piece.uri).open() as content:
            if self.kind == "feather":
                whole = pa.ipc.open_file(content).get_batch(piece.number).select(list(self.columns))
                batches = pa.table(whole).to_batches(_BATCH_ROWS)
            else:
                batches = self._row_group(pq.ParquetFile(content), piece.number)
            for batch in batches:
                yield len(batch), batch.columns

    def _row_group(self, file: pq.ParquetFile, number: int) -> Iterator[pa.RecordBatch]:
        names = file.schema_arrow.names
        wanted = [names[index] for index in self.columns]
        if len(set(names)) == len(names) and not any("." in name for name in wanted):
            return file.iter_batches(_BATCH_ROWS, [number], wanted, use_threads=False)
        # Arrow selects by name, and takes a dot for a step into a struct.
        return (batch.select(list(self.columns)) for batch in file.iter_batches(_BATCH_ROWS, [number]))


def spark_type(dtype: pa.DataType) -> pa.DataType:
    """The type in which Spark can hold a column of `dtype`. Raises an Arrow error if there is none."""
    return _in_spark(plain(pa.nulls(0, dtype)).type)


def _in_spark(dtype: pa.DataType) -> pa.DataType:
    if pa.types.is_large_list(dtype) or pa.types.is_list(dtype):
        return pa.list_(_in_spark(dtype.value_type))
    if pa.types.is_map(dtype):
        return pa.map_(_in_spark(dtype.key_type), _in_spark(dtype.item_type))
    if pa.types.is_struct(dtype):
        return pa.struct([(field.name, _in_spark(field.type)) for field in dtype])
    if pa.types.is_timestamp(dtype):
        return pa.timestamp("us", dtype.tz and "UTC")
    if pa.types.is_decimal(dtype):
        return pa.decimal128(dtype.precision, dtype.scale) if dtype.precision <= MAX_DIGITS else pa.string()
    if pa.types.is_duration(dtype):  # A count of its unit, as Spark's own reader gives it.
        return pa.int64()
    if pa.types.is_time(dtype) or pa.types.is_large_string(dtype):
        return pa.string()
    others = {pa.date64(): pa.date32(), pa.large_binary(): pa.binary(), pa.float16(): pa.float32()}
    return (_SIGNED | others).get(dtype, dtype)
