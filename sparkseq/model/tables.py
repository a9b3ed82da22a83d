"""A user's table in memory, as the stream of rows that a Spark task would get."""

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from sparkseq.columns import arrays
from sparkseq.dataset.recipe import Recipe, matching
from sparkseq.dataset.rows import IS_LABEL, LABEL_PREFIX, ROW_NUMBER, Rows
from sparkseq.errors import InputError

_CHUNK_ROWS = 10_000
_CHUNK_BYTES = 64 << 20


def to_arrow(frame: Any, needed: list[str], argument: str) -> pa.Table:
    """Columns that are not `needed` may hold anything. Those that convert help to order ties."""
    if isinstance(frame, pa.Table | pa.RecordBatch):
        return pa.table(frame)
    if not isinstance(frame, pd.DataFrame):
        raise TypeError(f"{argument}: expected a pandas DataFrame or an Arrow table, got {type(frame).__name__}")
    names, columns = [], []
    for name, series in frame.items():
        try:
            columns.append(_from_series(series))
            names.append(str(name))
        except (pa.ArrowException, OverflowError) as error:
            if matching(str(name), needed):
                raise InputError(f'the values of the column "{name}" are not all of one type: {error}') from None
    return pa.table(columns, names=names)


def numbered(table: pa.Table) -> pa.Table:
    return table.append_column(ROW_NUMBER, pa.array(np.arange(len(table))))


def stream(table: pa.Table, labels: pa.Table | None, recipe: Recipe) -> Iterator[pa.RecordBatch]:
    """In bounded batches, with each key's rows adjacent and its label rows first."""
    if recipe.events:
        table = _widened(table) if labels is None else _union(_widened(table), _widened(labels), recipe)
        keys = [(Rows(table, recipe).own_name(name), "ascending") for name in recipe.group_by]
        table = table.take(pc.sort_indices(table, keys)) if len(table) else table
    fit = _CHUNK_BYTES * len(table) // max(table.nbytes, 1)
    yield from table.to_batches(max_chunksize=min(max(fit, 1), _CHUNK_ROWS))


def _union(events: pa.Table, labels: pa.Table, recipe: Recipe) -> pa.Table:
    """Keys of different types are compared as text."""
    among = labels.rename_columns([LABEL_PREFIX + name for name in labels.column_names])
    among = among.append_column(IS_LABEL, pa.repeat(True, len(labels)))
    for name in recipe.group_by:
        own, keys = Rows(events, recipe).own_name(name), Rows(labels, recipe)[name]
        if keys.type != events[own].type:
            events = events.set_column(events.column_names.index(own), own, events[own].cast(pa.large_string()))
            keys = keys.cast(pa.large_string())
        among = among.append_column(own, keys)
    return pa.concat_tables([among, events], promote_options="default")


def _widened(table: pa.Table) -> pa.Table:
    return pa.table(list(map(arrays.widened, table.columns)), names=table.column_names)


def _from_series(series: pd.Series) -> pa.Array:
    if series.isna().all():  # pandas calls a column of nothing floats, whatever it stands for.
        return pa.nulls(len(series))
    with contextlib.suppress(pa.ArrowInvalid):
        return pa.array(series, from_pandas=True)
    # Arrow takes only one-dimensional numpy arrays, and a sequence of frames is usually held with more.
    return pa.array(series.map(lambda cell: cell.tolist() if isinstance(cell, np.ndarray) else cell))
