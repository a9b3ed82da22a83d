"""A trained model, used on tables in memory. It needs neither Spark nor Java."""

from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import torch

from sparkseq.columns import arrays
from sparkseq.columns.column import Per
from sparkseq.errors import InputError, log_warnings
from sparkseq.examples import tables
from sparkseq.examples.binding import Schema
from sparkseq.examples.rows import ROW_NUMBER
from sparkseq.examples.spec import matching
from sparkseq.examples.splits import AsOf
from sparkseq.inference import items, saving
from sparkseq.inference.drift.monitor import DriftMonitor
from sparkseq.inference.drift.recent_warnings import RecentWarnings
from sparkseq.inference.drift.tally import Tally
from sparkseq.inference.extras import attributor_for
from sparkseq.inference.forecast_tables import forecast_table
from sparkseq.inference.frames import pandas_columns, taken_columns
from sparkseq.inference.history_records import HistoryRecords
from sparkseq.inference.history_states import HistoryStates
from sparkseq.inference.recurrent_states import Records, RecurrentStates
from sparkseq.inference.request import Request, moment
from sparkseq.inference.scorer import Scorer, States
from sparkseq.inference.series_scorer import scorer_for
from sparkseq.inference.state_table import STATE
from sparkseq.model import store
from sparkseq.model.gpu_faults import gpu_fault
from sparkseq.model.network import Network
from sparkseq.storage import Folder
from sparkseq.tasks.metrics.sums import Metrics

_ANY_MOMENT = AsOf("", 0.0)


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
        self._recent_warnings = RecentWarnings()

    @property
    def labels(self) -> Any:
        """A categorical target's labels in the order of `probabilities`, else None. For named tasks, a dict."""
        return self._network.tasks.labels(self._network.preprocessor)

    def predict(
        self,
        frame: Any,
        *,
        prefix: str = "",
        embeddings: bool = False,
        per: Per | None = None,
        labels: Any = None,
        as_of: Any = None,
        explain: bool = False,
        evidence: bool = False,
        summaries: bool = False,
        allowed: Any = None,
        steps: int | None = None,
        queries: bool = False,
    ) -> Any:
        """`frame` with the predictions added, in its own order and of its own kind.

        Event rows under a per-sequence task give one row for each group instead, sorted by its keys. `as_of` is then
        the moment of prediction: only earlier events are read. With `labels`, a table of keys and moments, it is that
        table that gets the predictions.

        A forecast gives a row for each key and step ahead: from its last known target, or from `as_of`.

        `explain` adds each prediction's main inputs as `reasons`, `evidence` the events that mattered, and
        `summaries` those of each history.

        For `next`: `allowed` is a list of the only values that may be predicted, or a table with the target's column.
        `steps` continues each sequence, to its end or by that many tokens. `queries` adds the vector with which to
        search `item_vectors`.
        """
        request = Request(prefix, embeddings, per, labels is not None, (), moment(as_of), explain, evidence, summaries)
        scorer = self._scorer(self._for_next(request, allowed, steps, queries))
        table, rows = _read(scorer, frame, labels, with_targets=False)
        tally = self._monitor.tally()
        if scorer.spec.series:
            predictions, warnings = forecast_table(scorer, frame, table, tally)
        else:
            predictions = _answered(scorer, frame if labels is None else labels, table, rows, tally)
            warnings = scorer.empty_history_warnings(tally)
        log_warnings(warnings)
        self._warn_of_drift("predict", tally, table)
        return predictions

    def advance(
        self,
        frame: Any,
        state: Any = None,
        *,
        prefix: str = "",
        embeddings: bool = False,
        per: Per | None = None,
        labels: Any = None,
        as_of: Any = None,
        allowed: Any = None,
        steps: int | None = None,
        queries: bool = False,
    ) -> tuple[Any, Any]:
        """Predictions from only the new events, as if their whole histories were given; and the new state.

        `state` is the table that the call before returned. A model with summaries also takes `as_of` or `labels`, as
        `predict` does. A key in `labels` needs no new event.
        """
        preprocessor = self._network.preprocessor
        if preprocessor.series:
            raise InputError("advance: a forecast carries no state.\nUse predict, on each series' latest periods.")
        if not preprocessor.history and (labels is not None or as_of is not None):
            raise InputError("advance: only a model with summaries takes labels or as_of.\nUse predict.")
        request = Request(prefix, embeddings, per, labels is not None, as_of=moment(as_of))
        scorer = self._scorer(self._for_next(request, allowed, steps, queries))
        table, rows = _read(scorer, frame, labels, with_targets=False)
        saved = None if state is None else tables.to_arrow(state, [STATE], "state")
        if preprocessor.history:
            states: States = HistoryStates(self._history_records, table, rows, saved)
        else:
            states = RecurrentStates(self._records, table, saved)
        tally = self._monitor.tally()
        predictions = _answered(scorer, frame if labels is None else labels, table, rows, tally, states)
        self._warn_of_drift("advance", tally, table, are_whole=False)
        advanced = states.table()
        if as_of is not None and labels is None and len(advanced) > len(predictions):
            silent = len(advanced) - len(predictions)
            warning = f"{silent:,} key(s) of the state have no new event, and get no prediction. List them in labels."
            log_warnings([warning])
        return predictions, _of_its_kind(advanced, frame)

    def importance(self, frame: Any, labels: Any = None, *, as_of: Any = None) -> Any:
        """A table of each `input` and its `importance`, the highest first: the mean size of its contribution.

        The rows are read as `predict` reads them. For named tasks, the column `task` comes first.
        """
        scorer = self._scorer(Request(label_table=labels is not None, as_of=moment(as_of)))
        attributor = attributor_for(self._network, "importance")
        rows = tables.stream(*_read(scorer, frame, labels, with_targets=False), scorer.spec)
        found = [
            ({"task": task.name} if task.name else {}) | {"input": name, "importance": importance}
            for task, by_input in zip(attributor.tasks, attributor.importance(scorer.batches(rows)), strict=True)
            for name, importance in by_input.items()
        ]
        return _of_its_kind(pa.Table.from_pylist(found), frame)

    def item_vectors(self, target: str | None = None) -> pd.DataFrame:
        """Each value that `next` can predict, and its `vector`. The inner product with a `query` ranks them.

        `target` is needed only if the model predicts several categories.
        """
        return items.item_vectors(self._network, target).to_pandas()

    def evaluate(self, frame: Any, *, labels: Any = None) -> Metrics:
        """The task's metrics on a table that has the target, or on events and a label table that has it."""
        scorer = self._scorer(Request(label_table=labels is not None))
        scorer.check_evaluable()
        table, rows = _read(scorer, frame, labels, with_targets=True)
        tally = self._monitor.tally()
        metrics = scorer.metrics(scorer.metric_sums(tables.stream(table, rows, scorer.spec), tally))
        self._warn_of_drift("evaluate", tally, table)
        return metrics

    def drift(self, frame: Any, labels: Any = None, *, as_of: Any = None) -> Any:
        """How the inputs compare with training's: a row for each `input` and `check`, and whether it has `drifted`.

        The rows are read as `predict` reads them.
        """
        scorer = self._scorer(Request(label_table=labels is not None, as_of=moment(as_of)))
        tally = self._monitor.tally()
        scorer.observe(tables.stream(*_read(scorer, frame, labels, with_targets=False), scorer.spec), tally)
        log_warnings(scorer.empty_history_warnings(tally))
        return _of_its_kind(self._monitor.figures(tally), frame)

    def save(self, path: str | Path) -> None:
        """Write it with its metrics into a folder. That replaces a model that was saved there, and nothing else."""
        saving.save(self._network, self.metrics, Folder.at(path))

    @cached_property
    def _records(self) -> Records:
        return Records(self._network)

    @cached_property
    def _history_records(self) -> HistoryRecords:
        return HistoryRecords(self._network)

    @cached_property
    def _monitor(self) -> DriftMonitor:
        return DriftMonitor(self._network)

    def _warn_of_drift(self, method: str, tally: Tally, table: pa.Table, are_whole: bool = True) -> None:
        for subject, warning in self._monitor.warnings(tally, table.schema.names, are_whole).items():
            if self._recent_warnings.is_news((method, subject), warning):
                log_warnings([warning])

    def _for_next(self, request: Request, allowed: Any, steps: int | None, queries: bool) -> Request:
        if allowed is None and steps is None and not queries:
            return request
        return replace(request, allowed=items.allowed_table(self._network.tasks, allowed), steps=steps, queries=queries)

    def _make_scorer(self, request: Request) -> Scorer:
        scorer = scorer_for(self._network, request)
        log_warnings(scorer.warnings)
        return scorer

    def _scorer(self, request: Request) -> Scorer:
        """A service may pass another moment, or other allowed values, with every call."""
        if request.allowed is not None:
            return self._make_scorer(request)
        kind = replace(request, as_of=_ANY_MOMENT) if request.as_of else request
        if kind not in self._scorers:
            self._scorers[kind] = self._make_scorer(request)
        return self._scorers[kind].at(request.as_of) if request.as_of else self._scorers[kind]


def _of_its_kind(table: pa.Table, frame: Any) -> Any:
    return pd.DataFrame(pandas_columns(table), copy=False) if isinstance(frame, pd.DataFrame) else table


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
    scorer: Scorer, frame: Any, table: pa.Table, labels: pa.Table | None, tally: Tally, states: States | None = None
) -> Any:
    """`frame`, or the rows of it that stand for the groups, with the predictions beside it."""
    is_pandas = isinstance(frame, pd.DataFrame)
    names = [str(name) for name in frame.columns] if is_pandas else frame.schema.names
    if scorer.by_group and labels is None:
        frame, names = _with_fields(frame, names, table, scorer.spec.group_by)
    schema = scorer.added(names)
    numbers, parts = [np.empty(0, np.int64)], []
    for rows, columns in scorer.predict(tables.stream(table, labels, scorer.spec), names, states, tally):
        numbers.append(rows[ROW_NUMBER].to_numpy())
        parts.append(pa.Table.from_arrays(columns, schema=schema))
    positions, added = np.concatenate(numbers), pa.concat_tables(parts or [schema.empty_table()])

    if scorer.by_group and labels is None:
        keys = scorer.kept(names)
        if is_pandas:
            return pd.DataFrame(taken_columns(frame, positions, keys) | pandas_columns(added, True), copy=False)
        if not keys:  # An Arrow table cannot have rows and no columns.
            whole = [column.combine_chunks() for column in added.columns]
            return type(frame).from_arrays(whole, schema=schema)
        frame = frame.select(keys).take(positions)
    else:
        added = arrays.take(added, np.argsort(positions))
    if is_pandas:
        return pd.concat([frame, pd.DataFrame(pandas_columns(added, True), frame.index, copy=False)], axis=1)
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
