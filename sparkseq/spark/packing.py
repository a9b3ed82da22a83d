"""A partition's Arrow batches as cells of bytes, which Spark stores and passes on without looking at their rows.

Spark sends Python up to 10,000 cells at once, whatever their size. So a batch is cut into small cells, and a null
cell ends it.
"""

from collections.abc import Callable, Iterator

import pyarrow as pa

from sparkseq.spark.executor import Batches

CELLS = pa.schema([("cell", pa.binary())])
_CELL_BYTES = 2 << 10
_JOINED_BYTES = 4 << 20


def pack(most_rows: int, batches: Batches) -> Iterator[pa.RecordBatch]:
    """Small batches are first joined into ones of up to `most_rows`."""
    for batch in _joined(batches, most_rows):
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, batch.schema) as writer:
            writer.write_batch(batch)
        content = sink.getvalue().to_pybytes()
        cells = [content[start : start + _CELL_BYTES] for start in range(0, len(content), _CELL_BYTES)]
        yield from pa.table({"cell": [*cells, None]}, CELLS).to_batches()


def unpack(packed: Batches) -> Iterator[pa.RecordBatch]:
    cells: list[bytes] = []
    for cell in (cell for batch in packed for cell in batch["cell"].to_pylist()):
        if cell is None:
            yield from pa.ipc.open_stream(b"".join(cells))
            cells = []
        else:
            cells.append(cell)


def on_unpacked(work: Callable[[Batches], Iterator[pa.RecordBatch]], packed: Batches) -> Iterator[pa.RecordBatch]:
    return work(unpack(packed))


def _joined(batches: Batches, most_rows: int) -> Iterator[pa.RecordBatch]:
    held: list[pa.RecordBatch] = []
    rows = size = 0
    for batch in filter(len, batches):
        if held and (rows + len(batch) > most_rows or size + batch.nbytes > _JOINED_BYTES):
            yield pa.concat_batches(held)
            held, rows, size = [], 0, 0
        held.append(batch)
        rows, size = rows + len(batch), size + batch.nbytes
    if held:
        yield pa.concat_batches(held)
