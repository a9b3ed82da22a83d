"""A user's table in memory, as the stream of rows that a Spark task would get."""

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from sparkseq.columns import arrays
from sparkseq.columns.arrow_types import plain
from sparkseq.errors import InputError
from sparkseq.examples.names import Names, field_values, named_fields, starts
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
    wanted = Names([start for name in needed for start in starts(name)])
    fields, columns = [], []
    for name, values in given:
        try:
            converted = _from_series(values) if isinstance(values, pd.Series) else values
            chunks = converted.chunks if isinstance(converted, pa.ChunkedArray) else [converted]
            column = pa.chunked_array(list(map(plain, chunks or [pa.nulls(0, converted.type)])))
            fields.append(pa.field(name, column.type))
            columns.append(column)
        except (pa.ArrowException, OverflowError, ValueError, TypeError) as error:
            if wanted.matching(name):
                raise InputError(f'the values of the column "{name}" are not all of one type: {error}') from None
    table = pa.table(columns, schema=pa.schema(fields))
    for name, (holder, *steps) in named_fields(needed, table.schema).items():
        table = table.append_column(name, field_values(table[holder].combine_chunks(), steps))
    return table


def numbered(table: pa.Table) -> pa.Table:
    return table.append_column(ROW_NUMBER, pa.array(np.arange(len(table))))


def stream(table: pa.Table, labels: pa.Table | None, spec: DataSpec) -> Iterator[pa.RecordBatch]:
    yield from batches(grouped(table, labels, spec))


def grouped(table: pa.Table, labels: pa.Table | None, spec: DataSpec) -> pa.Table:
    """With each key's rows adjacent, and its label rows first."""
    if spec.events:
        table = _widened(table) if labels is None else _union(_widened(table), _widened(labels), spec)
        if len(table) and (keys := Rows(table, spec).keys):
            names = list(map(str, range(len(keys))))
            table = table.take(pc.sort_indices(pa.table(keys, names=names), [(name, "ascending") for name in names]))
    return table


def batches(table: pa.Table) -> Iterator[pa.RecordBatch]:
    """Each of a bounded size."""
    fit = _CHUNK_BYTES * len(table) // max(table.nbytes, 1)
    yield from table.to_batches(max_chunksize=min(max(fit, 1), _CHUNK_ROWS))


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
    return pa.table(list(map(arrays.widened, table.columns)), names=table.column_names)


def _plain_cell(cell: Any) -> Any:
    """A set's order differs from process to process, and NumPy calls an empty array floats, whatever it stands for."""
    if isinstance(cell, set | frozenset):
        return sorted(cell, key=str)
    return [] if isinstance(cell, np.ndarray) and cell.shape == (0,) else cell


def _from_series(series: pd.Series) -> pa.Array:
    if series.isna().all():  # pandas calls a column of nothing floats, whatever it stands for.
        return pa.nulls(len(series))
    if isinstance(series.iloc[int(series.notna().to_numpy().argmax())], np.ndarray | set | frozenset):
        series = series.map(_plain_cell)
    with contextlib.suppress(pa.ArrowInvalid):
        return pa.array(series, from_pandas=True)
    # Arrow takes only one-dimensional numpy arrays, and a sequence of frames is usually held with more.
    return pa.array(series.map(lambda cell: cell.tolist() if isinstance(cell, np.ndarray) else cell))
