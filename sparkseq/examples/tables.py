"""A user's table in memory, as the stream of rows that a Spark task would get."""

import contextlib
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from sparkseq.columns import arrays
from sparkseq.columns.arrow_types import plain
from sparkseq.errors import InputError
from sparkseq.examples.names import Names, field_values, named_fields, starts
from sparkseq.examples.ordering import sorted_by
from sparkseq.examples.rows import IS_LABEL, KEY_PREFIX, LABEL_PREFIX, ROW_NUMBER, Rows
from sparkseq.examples.spec import DataSpec

_CHUNK_ROWS = 10_000
_CHUNK_BYTES = 64 << 20


def to_arrow(frame: Any, needed: list[str], argument: str) -> pa.Table:
    """With a column for each field of a struct that is `needed`.

    The other columns may hold anything. Those that convert help to order ties.
    """
    if isinstance(frame, pa.Table | pa.RecordBatch):
        given = list(zip(frame.schema.names, frame.columns, strict=True))
    elif isinstance(frame, pd.DataFrame):
        given = [(str(name), series) for name, series in frame.items()]
    else:
        raise TypeError(f"{argument}: expected a pandas DataFrame or an Arrow table, got {type(frame).__name__}")
    names, columns = [], []
    for name, values in given:
        try:
            converted = _from_series(values) if isinstance(values, pd.Series) else values
            if isinstance(converted, pa.ChunkedArray):
                columns.append(pa.chunked_array(list(map(plain, converted.chunks or [pa.nulls(0, converted.type)]))))
            else:
                columns.append(plain(converted))
            names.append(name)
        except (pa.ArrowException, OverflowError, ValueError, TypeError) as error:
            if Names([start for own in needed for start in starts(own)]).matching(name):
                raise InputError(f'the values of the column "{name}" are not all of one type: {error}') from None
    table = pa.Table.from_arrays(columns, names)
    for name, (holder, *steps) in named_fields(needed, table.schema).items():
        table = table.append_column(name, field_values(table[holder].combine_chunks(), steps))
    return table


def numbered(table: pa.Table) -> pa.Table:
    return table.append_column(ROW_NUMBER, pa.array(np.arange(len(table))))


def stream(table: pa.Table, labels: pa.Table | None, spec: DataSpec) -> list[pa.RecordBatch]:
    return batches(grouped(table, labels, spec))


def grouped(table: pa.Table, labels: pa.Table | None, spec: DataSpec) -> pa.Table:
    """With each key's rows adjacent, and its label rows first."""
    if spec.events:
        table = _widened(table) if labels is None else _union(_widened(table), _widened(labels), spec)
        if len(table) and (keys := Rows(table, spec).keys):
            table = arrays.take(table, sorted_by(keys)).combine_chunks()
    return table


def batches(table: pa.Table) -> list[pa.RecordBatch]:
    """Each of a bounded size."""
    is_small = table.get_total_buffer_size() <= _CHUNK_BYTES  # That is quicker to find than `nbytes`, and never less.
    fit = len(table) if is_small else _CHUNK_BYTES * len(table) // max(table.nbytes, 1)
    return table.to_batches(max_chunksize=min(max(fit, 1), _CHUNK_ROWS))


def _union(events: pa.Table, labels: pa.Table, spec: DataSpec) -> pa.Table:
    """Label rows, then event rows. Each has nulls in the other's columns."""
    of_events, of_labels = Rows(events, spec), Rows(labels, spec)
    keys = {}
    for name in spec.group_by:
        own, theirs = of_events[name], of_labels[name]
        if own.type == theirs.type:
            keys[of_events.own_name(name)] = theirs
        else:
            events = events.append_column(KEY_PREFIX + name, of_events.spelled_key(name, theirs.type))
            keys[KEY_PREFIX + name] = of_labels.spelled_key(name, own.type)
    names = [*events.column_names, *(LABEL_PREFIX + name for name in labels.column_names), IS_LABEL]
    own_columns = [*labels.columns, pa.repeat(True, len(labels))]
    label_rows = [keys.get(field.name, pa.nulls(len(labels), field.type)) for field in events.schema] + own_columns
    event_rows = events.columns + [pa.nulls(len(events), column.type) for column in own_columns]
    return pa.concat_tables([pa.table(label_rows, names=names), pa.table(event_rows, names=names)])


def _widened(table: pa.Table) -> pa.Table:
    if table.schema.metadata is None and all(dtype == arrays.widen(dtype) for dtype in table.schema.types):
        return table
    return pa.table(list(map(arrays.widened, table.columns)), names=table.column_names)


def _plain_cell(cell: Any) -> Any:
    """A set's order differs from process to process, and NumPy calls an empty array floats, whatever it stands for."""
    if isinstance(cell, set | frozenset):
        return sorted(cell, key=str)
    return [] if isinstance(cell, np.ndarray) and cell.shape == (0,) else cell


def _from_series(series: pd.Series) -> pa.Array:
    cells = series.values if isinstance(series.dtype, np.dtype) else series.array
    is_missing = np.asarray(pd.isna(cells))
    if is_missing.all():  # pandas calls a column of nothing floats, whatever it stands for.
        return pa.nulls(len(cells))
    if isinstance(cells[int(is_missing.argmin())], np.ndarray | set | frozenset):
        series = series.map(_plain_cell)
        cells = series.values
    with contextlib.suppress(pa.ArrowInvalid):
        return pa.array(cells if isinstance(cells, np.ndarray) else series, from_pandas=True)
    # Arrow takes only one-dimensional numpy arrays, and a sequence of frames is usually held with more.
    return pa.array(series.map(lambda cell: cell.tolist() if isinstance(cell, np.ndarray) else cell))
