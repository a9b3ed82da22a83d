"""Forecasts and their metrics for a stream of rows: the same code in a Spark task and without Spark."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import torch

from sparkseq.columns import arrays
from sparkseq.columns.arrays import Ints
from sparkseq.dataset.batch import Batch
from sparkseq.dataset.series.encoding import encode_series
from sparkseq.dataset.series.windows import EncodedSeries
from sparkseq.errors import InputError
from sparkseq.examples.row_counts import SKIP_REASONS
from sparkseq.examples.series.grid import Grid
from sparkseq.examples.series.rows import read_grids
from sparkseq.inference.drift.tally import Tally
from sparkseq.inference.request import Request
from sparkseq.inference.scorer import Scorer, States
from sparkseq.model.network import Network
from sparkseq.model.networks import Forecaster
from sparkseq.tasks.metrics.sums import Metrics, MetricSums, add

STEPS_AHEAD, MISSING_INPUTS = "steps_ahead", "missing_inputs"

_NUMBERS = 1 << 22
"""About the most in one of a batch's tensors."""
_NOT_FOR_FORECASTS = ("embeddings", "explain", "evidence", "summaries")


def scorer_for(network: Network, request: Request) -> Scorer:
    return (SeriesScorer if network.preprocessor.series else Scorer)(network, request)


class SeriesScorer(Scorer):
    """It answers with a row for each key and step, of which it `keeps` the keys and the `order_by` column."""

    network: Forecaster

    def __init__(self, network: Network, request: Request) -> None:
        asked = {"labels": request.label_table} | {key: getattr(request, key) for key in _NOT_FOR_FORECASTS}
        if refused := [key for key, is_asked in asked.items() if is_asked]:
            raise InputError(f"{refused[0]}: a forecast does not offer it.\nLeave it out.")
        super().__init__(network, request)
        assert network.preprocessor.series
        assert network.tasks.forecast
        self._layout, self._backtests = network.preprocessor.series, network.tasks.forecast.backtests
        channels = sum(self.network.inputs.token_shape) // self._layout.patch
        self._batch = max(_NUMBERS // max(network.floats_per_token, self._layout.context * channels), 1)

    def kept(self, columns: Sequence[str]) -> list[int]:
        names = [*self.spec.group_by, *self.spec.order_by]
        return [columns.index(own) for own in self.spec.locate(names, columns).values()]

    def _offered(self) -> Iterator[tuple[pa.Field, bool]]:
        yield pa.field(self.request.prefix + STEPS_AHEAD, pa.int32()), False
        yield from super()._offered()
        if self._layout.may_be_missing:
            yield pa.field(self.request.prefix + MISSING_INPUTS, pa.large_string()), False

    def predict(
        self,
        batches: Iterable[pa.RecordBatch],
        columns: Sequence[str],
        states: States | None = None,
        tally: Tally | None = None,
    ) -> Iterator[tuple[pa.Table, list[pa.Array]]]:
        """Each row that is answered is its series' first, with the time that is forecast."""
        steps = np.arange(self._layout.horizon)
        for grid in read_grids(batches, self.spec):
            origins = self._origins(grid)
            encoded = self._encoded(grid, origins, tally)
            for chosen in self._in_batches(np.flatnonzero(grid.lengths)):
                windows = encoded.cut(chosen, origins[chosen], grid.lengths[chosen])
                series, periods = chosen.repeat(len(steps)), (origins[chosen, None] + steps).ravel()
                times = grid.times(series, periods)
                added = [pa.array(np.tile(steps + 1, len(chosen)), pa.int32()), *self.network.forecast(windows).columns]
                added += self._missing_inputs(grid, series, periods, times, ~arrays.missing(added[1]))

                rows = grid.groups.rows.take(grid.groups.firsts[series])
                order = rows.own_name(self.spec.order_by[0])
                times = arrays.as_type(times, rows.table[order].type)
                yield rows.table.set_column(rows.table.column_names.index(order), order, times), added

    def observe(self, batches: Iterable[pa.RecordBatch], tally: Tally) -> None:
        for grid in read_grids(batches, self.spec):
            self._encoded(grid, self._origins(grid), tally)

    def _origins(self, grid: Grid) -> Ints:
        return grid.period_from(self.request.as_of) if self.request.as_of else grid.ends

    def _encoded(self, grid: Grid, origins: Ints, tally: Tally | None) -> EncodedSeries:
        encoded = encode_series(grid, self.preprocessor.codecs, self._layout.events)
        if tally:
            tally.add_series(grid, encoded, origins)
        return EncodedSeries(encoded, self.preprocessor)

    def _in_batches(self, series: Ints) -> Iterator[Ints]:
        return (series[start : start + self._batch] for start in range(0, len(series), self._batch))

    def _missing_inputs(
        self, grid: Grid, series: Ints, periods: Ints, times: pa.Array, is_forecast: arrays.Flags
    ) -> list[pa.Array]:
        """Refuses an input that the model never had to do without. The others are named in a column."""
        rows, names = grid.rows_of(series, periods), np.full(len(series), "", object)
        for name in self.spec.known_ahead:
            is_empty = arrays.missing(arrays.pick(grid.groups.values(name), rows))
            is_missing = (rows < 0 if name in self._layout.events else is_empty) & is_forecast
            if is_missing.any() and name not in self._layout.may_be_missing:
                first = int(is_missing.argmax())
                keys = grid.groups.rows.take(grid.groups.firsts[series[first : first + 1]])
                where = [f"{key}={keys[key][0]}" for key in self.spec.group_by]
                raise InputError(
                    f'inputs.{name}: "{name}" is known ahead, but has no value for '
                    f"{', '.join([*where, f'{self.spec.order_by[0]}={times[first]}'])}, which is in the horizon.\n"
                    f"After each series' last known target, add {self._layout.horizon:,} rows that have the inputs "
                    "that are known ahead, and an empty target. If this series has ended, leave it out, or forecast "
                    "all from one time with --as-of (as_of= in Python)."
                )
            names[is_missing] += f", {name}"
        listed = pa.array([own[2:] or None for own in names], pa.large_string())
        return [listed] if self._layout.may_be_missing else []

    def metric_sums(self, batches: Iterable[pa.RecordBatch], tally: Tally | None = None) -> MetricSums:
        """Of each series' last horizons, one for each backtest. A horizon with no past is not scored."""
        total, horizon = self.network.metric_sums(), self._layout.horizon
        skipped: Counter[str] = Counter()
        for grid in read_grids(batches, self.spec):
            encoded = self._encoded(grid, grid.ends, tally)
            begins = grid.ends - horizon * ((grid.ends - 1) // horizon).clip(0, self._backtests)
            groups = grid.groups
            for reason, rows in {
                "null_key": (groups.sizes - groups.lengths)[groups.null_key],
                "null_order": (groups.sizes - groups.lengths)[~groups.null_key],
                "null_target": groups.lengths[grid.ends == 0],
                "no_history": groups.lengths[(grid.ends > 0) & (begins == grid.ends)],
            }.items():
                skipped[reason] += int(rows.sum())
            for chosen in self._in_batches(np.arange(len(grid) * self._backtests)):
                _, windows = encoded.tiles(*np.divmod(chosen, self._backtests), begins, grid.ends)
                total = add(total, self.network.metric_sums(Batch.of_windows(windows, self.preprocessor)))
        counts = torch.tensor([skipped[reason] for reason in SKIP_REASONS], dtype=torch.float64)
        return total | {"skipped": counts, "without_events": torch.tensor(0)}

    def metrics(self, total: MetricSums) -> Metrics:
        metrics = super().metrics(total)
        if not metrics["sequences"]:
            raise InputError(
                f"evaluate: no series has a known value before its last {self._layout.horizon:,} periods, to forecast "
                "them from.\nGive the history and the periods to score in one table."
            )
        return metrics


def forecast_warnings(rows: int, unforecast: int, incomplete: int, examples: list[dict[str, Any]]) -> list[str]:
    """Of a whole table of forecasts. An example is an `incomplete` row's keys and time, and last what it lacks."""
    example = ""
    if examples:
        *placing, (_, lacking) = examples[0].items()
        example = f"{lacking} for " + ", ".join(f"{name}={value}" for name, value in placing)
    if incomplete and incomplete == rows - unforecast:
        raise InputError(
            f"inputs: every period of the horizon lacks an input that is known ahead, such as {example}.\n"
            "After each series' last known target, add rows that have those inputs, and an empty target."
        )
    warnings = []
    if unforecast:
        warnings.append(
            f"{unforecast:,} of {rows:,} forecasts are empty, since their series have no recent known value. A "
            "forecast needs the series' history in the same table."
        )
    if incomplete:
        warnings.append(
            f"{incomplete:,} of {rows:,} forecasts lack an input that is known ahead, such as {example}. They assume "
            f'its usual value, and the column "{MISSING_INPUTS}" marks them.'
        )
    return warnings
