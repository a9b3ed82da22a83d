"""A trained model, used on tables in memory. It needs neither Spark nor Java."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from sparkseq.columns import arrays
from sparkseq.dataset.rows import ROW_NUMBER, Rows
from sparkseq.errors import InputError
from sparkseq.model import store
from sparkseq.model.network import Network
from sparkseq.model.scorer import Scorer
from sparkseq.tasks.labels import labels_of
from sparkseq.tasks.tally import Metrics

_CHUNK_ROWS = 10_000
_CHUNK_BYTES = 64 << 20


def load(path: str | Path, *, device: str = "cpu") -> "Model":
    """Open a model's folder, or the folder of a finished run."""
    return Model(store.load_network(store.model_folder(path)).to(device))


class Model:
    """Made by `load`. Its methods take a pandas DataFrame, or an Arrow table or record batch."""

    def __init__(self, network: Network) -> None:
        self._scorer = Scorer(network)

    @property
    def labels(self) -> list[Any] | None:
        """A categorical target's labels, in the order of `probabilities`."""
        encoding = self._scorer.encoding
        return labels_of(encoding).to_pylist() if encoding.recipe.label_type else None

    def predict(self, frame: Any, *, prefix: str = "") -> Any:
        """`frame` with the predictions added, in its own order and of its own kind.

        Event rows under a per-sequence task give one row for each group instead, sorted by its keys.
        """
        table = self._table(frame, labelled=False)
        is_pandas = isinstance(frame, pd.DataFrame)
        names = [str(name) for name in frame.columns] if is_pandas else frame.schema.names
        schema = self._scorer.added(names, prefix)
        numbers, parts = [np.empty(0, np.int64)], [schema.empty_table()]
        for rows, columns in self._scorer.predict(self._stream(table)):
            numbers.append(rows[ROW_NUMBER].to_numpy())
            parts.append(pa.table(columns, schema=schema))
        positions, added = np.concatenate(numbers), pa.concat_tables(parts)

        if self._scorer.by_group:
            keys = self._scorer.kept(names)
            if is_pandas:
                frame = frame.iloc[positions, keys].reset_index(drop=True)
            else:
                frame = frame.select(keys).take(positions)
        else:
            added = added.take(np.argsort(positions))
        if is_pandas:
            return pd.concat([frame, added.to_pandas(integer_object_nulls=True).set_axis(frame.index)], axis=1)
        for field, column in zip(schema, added.columns, strict=True):
            frame = frame.append_column(field, column if isinstance(frame, pa.Table) else column.combine_chunks())
        return frame

    def evaluate(self, frame: Any) -> Metrics:
        """The task's metrics on a table that has the target."""
        return self._scorer.network.metrics(self._scorer.tally(self._stream(self._table(frame, labelled=True))))

    def _table(self, frame: Any, labelled: bool) -> pa.Table:
        recipe = self._scorer.recipe
        if isinstance(frame, pd.DataFrame):
            needed = recipe.locate([str(name) for name in frame.columns], labelled, "the input").values()
            table = _from_pandas(frame, set(needed))
        elif isinstance(frame, pa.Table | pa.RecordBatch):
            table = pa.table(frame)
        else:
            raise TypeError(f"expected a pandas DataFrame or an Arrow table, got {type(frame).__name__}")
        if len(table):
            recipe.bind(table.schema, labelled, "the input")
        return table.append_column(ROW_NUMBER, pa.array(np.arange(len(table))))

    def _stream(self, table: pa.Table) -> Iterator[pa.RecordBatch]:
        """The table as Spark would give it to a task: in bounded batches, with each key's rows adjacent."""
        recipe = self._scorer.recipe
        if recipe.events and len(table):
            table = pa.table(list(map(arrays.widened, table.columns)), names=table.column_names)
            keys = [(Rows(table, recipe).own_name(name), "ascending") for name in recipe.group_by]
            table = table.take(pc.sort_indices(table, keys))
        fit = _CHUNK_BYTES * len(table) // max(table.nbytes, 1)
        yield from table.to_batches(max_chunksize=min(max(fit, 1), _CHUNK_ROWS))


def _from_pandas(frame: pd.DataFrame, needed: set[str]) -> pa.Table:
    """Columns that the model does not read may hold anything. Those that convert help to order ties."""
    columns = {}
    for name, series in frame.items():
        try:
            columns[str(name)] = _from_series(series)
        except (pa.ArrowException, OverflowError) as error:
            if str(name) in needed:
                raise InputError(f'the values of the column "{name}" are not all of one type: {error}') from None
    return pa.table(columns)


def _from_series(series: pd.Series) -> pa.Array:
    if series.isna().all():  # pandas calls a column of nothing floats, whatever it stands for.
        return pa.nulls(len(series))
    with contextlib.suppress(pa.ArrowInvalid):
        return pa.array(series, from_pandas=True)
    # Arrow takes only one-dimensional numpy arrays, and a sequence of frames is usually held with more.
    return pa.array(series.map(lambda cell: cell.tolist() if isinstance(cell, np.ndarray) else cell))
