"""A trained model, used on tables in memory. It needs neither Spark nor Java."""

from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import torch

from sparkseq.columns.column import Per
from sparkseq.errors import InputError
from sparkseq.examples import tables
from sparkseq.examples.binding import Schema
from sparkseq.examples.rows import ROW_NUMBER
from sparkseq.examples.spec import matching
from sparkseq.inference import saving
from sparkseq.inference.scorer import Request, Scorer
from sparkseq.inference.state_table import STATE, Records, StateTable
from sparkseq.model import store
from sparkseq.model.gpu_faults import gpu_fault
from sparkseq.model.network import Network
from sparkseq.storage import Folder
from sparkseq.tasks.metrics.sums import Metrics


def load(path: str | Path, *, device: str = "cpu") -> "Model":
    """Open a saved model, a model's folder, or the folder of a finished run."""
    wanted = torch.device(device)
    if wanted.type == "cuda" and (fault := gpu_fault(wanted.index or 0)):
        raise InputError(f'device: {fault}.\nOr pass device="cpu".')
    folder = store.model_folder(path)
    return Model(store.load_network(folder).to(device), saving.metrics_beside(folder))


class Model:
    """Made by `fit` or `load`. Its methods take a pandas DataFrame, or an Arrow table or record batch."""

    def __init__(self, network: Network, metrics: dict[str, Any] | None = None) -> None:
        self.metrics = metrics or {}
        """What its run has in `metrics.json`. Empty for a model's folder that was copied away from that."""
        self._network = network
        self._scorers: dict[Request, Scorer] = {}

    @property
    def labels(self) -> Any:
        """A categorical target's labels in the order of `probabilities`, else None. For named tasks, a dict."""
        return self._network.tasks.labels(self._network.preprocessor)

    def predict(
        self, frame: Any, *, prefix: str = "", embeddings: bool = False, per: Per | None = None, labels: Any = None
    ) -> Any:
        """`frame` with the predictions added, in its own order and of its own kind.

        Event rows under a per-sequence task give one row for each group instead, sorted by its keys. With
        `labels`, a table of keys and `as_of`, it is that table that gets the predictions.
        """
        scorer = self._scorer(Request(prefix, embeddings, per, label_table=labels is not None))
        return _answered(scorer, frame if labels is None else labels, *_read(scorer, frame, labels, with_targets=False))

    def advance(
        self, frame: Any, state: Any = None, *, prefix: str = "", embeddings: bool = False, per: Per | None = None
    ) -> tuple[Any, Any]:
        """Predictions from only the new events, as if their whole histories were given; and the new state.

        `state` is the table that the call before returned.
        """
        scorer = self._scorer(Request(prefix, embeddings, per))
        table, _ = _read(scorer, frame, None, with_targets=False)
        states = StateTable(self._records, table, None if state is None else tables.to_arrow(state, [STATE], "state"))
        predictions = _answered(scorer, frame, table, None, states)
        state = states.table()
        return predictions, state.to_pandas() if isinstance(frame, pd.DataFrame) else state

    def evaluate(self, frame: Any, *, labels: Any = None) -> Metrics:
        """The task's metrics on a table that has the target, or on events and a label table that has it."""
        scorer = self._scorer(Request(label_table=labels is not None))
        scorer.check_evaluable()
        rows = tables.stream(*_read(scorer, frame, labels, with_targets=True), scorer.spec)
        return scorer.metrics(scorer.metric_sums(rows))

    def save(self, path: str | Path) -> None:
        """Write it with its metrics into a folder. That replaces a model that was saved there, and nothing else."""
        saving.save(self._network, self.metrics, Folder.at(path))

    @cached_property
    def _records(self) -> Records:
        return Records(self._network)

    def _scorer(self, request: Request) -> Scorer:
        if request not in self._scorers:
            self._scorers[request] = Scorer(self._network, request)
        return self._scorers[request]


def _read(scorer: Scorer, frame: Any, labels: Any, with_targets: bool) -> tuple[pa.Table, pa.Table | None]:
    spec = scorer.spec
    table = tables.to_arrow(frame, spec.names(with_targets), "frame")
    rows = None if labels is None else tables.to_arrow(labels, spec.label_names(with_targets), "labels")
    if len(table) or rows is not None:
        scorer.check(
            Schema(table.schema, "the input"), None if rows is None else Schema(rows.schema, "labels"), with_targets
        )
    else:
        spec.locate(spec.names(with_targets), table.column_names, "the input")
    return tables.numbered(table), None if rows is None else tables.numbered(rows)


def _answered(
    scorer: Scorer, frame: Any, table: pa.Table, labels: pa.Table | None, states: StateTable | None = None
) -> Any:
    """`frame`, or the rows of it that stand for the groups, with the predictions beside it."""
    is_pandas = isinstance(frame, pd.DataFrame)
    names = [str(name) for name in frame.columns] if is_pandas else frame.schema.names
    if scorer.by_group and labels is None:
        frame, names = _with_fields(frame, names, table, scorer.spec.group_by)
    schema = scorer.added(names)
    numbers, parts = [np.empty(0, np.int64)], [schema.empty_table()]
    for rows, columns in scorer.predict(tables.stream(table, labels, scorer.spec), names, states):
        numbers.append(rows[ROW_NUMBER].to_numpy())
        parts.append(pa.table(columns, schema=schema))
    positions, added = np.concatenate(numbers), pa.concat_tables(parts)

    if scorer.by_group and labels is None:
        keys = scorer.kept(names)
        if not (is_pandas or keys):  # An Arrow table cannot have rows and no columns.
            whole = [column.combine_chunks() for column in added.columns]
            return type(frame).from_arrays(whole, schema=schema)
        frame = frame.iloc[positions, keys].reset_index(drop=True) if is_pandas else frame.select(keys).take(positions)
    else:
        added = added.take(np.argsort(positions))
    if is_pandas:
        return pd.concat([frame, added.to_pandas(integer_object_nulls=True).set_axis(frame.index)], axis=1)
    for field, column in zip(schema, added.columns, strict=True):
        frame = frame.append_column(field, column if isinstance(frame, pa.Table) else column.combine_chunks())
    return frame


def _with_fields(frame: Any, names: list[str], table: pa.Table, keys: list[str]) -> tuple[Any, list[str]]:
    """A key may be a field of a struct, which only `table` has as a column."""
    fields = [matching(key, table.column_names)[0] for key in keys if not matching(key, names)]
    for name in fields:
        if isinstance(frame, pd.DataFrame):
            frame = frame.assign(**{name: table[name].to_pandas(integer_object_nulls=True).to_numpy()})
        else:
            frame = frame.append_column(name, table[name].combine_chunks())
    return frame, names + fields
