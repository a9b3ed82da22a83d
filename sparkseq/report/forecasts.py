"""A forecast's part of the report: sample series with their bands, the error by step ahead, and the worst series."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch

from sparkseq.columns.arrays import Floats
from sparkseq.dataset.manifest import Manifest
from sparkseq.dataset.sample import sample_rows
from sparkseq.dataset.series.window_loader import held_out
from sparkseq.dataset.series.windows import EncodedSeries, Windows
from sparkseq.model.networks import Forecaster
from sparkseq.model.store import load_network
from sparkseq.report.charts import Chart, Point, Series
from sparkseq.run.run_folder import RunFolder
from sparkseq.tasks.figures import ScoreTable
from sparkseq.tasks.forecast.head import column_of
from sparkseq.training.checkpoints import Checkpoints

_MOST_SERIES, _MOST_FORECASTS = 10_000, 200_000
_SAMPLES, _WORST_DRAWN, _WORST_LISTED = 4, 2, 10
_LONGEST_KEY = 60


@dataclass(frozen=True)
class ForecastSection:
    split: str | None
    """None where no period is held out from weights that are still there. The samples are then of the future."""
    series: int
    samples: list[Chart]
    by_step: list[Chart]
    worst: list[Chart]
    worst_table: ScoreTable | None

    @classmethod
    def of(cls, run: RunFolder, manifest: Manifest, metrics: dict[str, dict[str, object]]) -> Self:
        network = load_network(run.model)  # One of its own, since it may be given other weights.
        assert isinstance(network, Forecaster)
        split = _scored_split(network, run, metrics)
        forecasts = _Forecasts.of(network, run, manifest, split)
        some = np.random.default_rng(0).permutation(len(forecasts.keys))[:_SAMPLES]
        scores = _mean(forecasts.scaled_errors(forecasts.median), axis=1)
        worst = np.argsort(-scores)[: min(_WORST_LISTED, np.count_nonzero(~np.isnan(scores)))]
        return cls(
            split=split,
            series=len(forecasts.keys),
            samples=list(map(forecasts.chart, some)),
            by_step=forecasts.by_step() if split else [],
            worst=list(map(forecasts.chart, worst[:_WORST_DRAWN])) if len(scores) > _SAMPLES else [],
            worst_table=forecasts.table(worst) if len(worst) > 1 else None,
        )


def _scored_split(network: Forecaster, run: RunFolder, metrics: dict[str, dict[str, object]]) -> str | None:
    """A refitted model has learned the validation split, so it is given back the weights that were scored on that."""
    if metrics["validation"] and not metrics["training"]["refit_epochs"]:
        return "validation"
    if metrics["validation"] and (latest := Checkpoints(run.checkpoints, run.config().train, writes=False).latest()):
        network.take(latest[1]["best"])
        return "validation"
    return "test" if metrics["test"] else None


@dataclass(frozen=True)
class _Forecasts:
    """From the latest origin of each series in a bounded sample. The arrays are (series, horizon)."""

    target: str
    keys: list[str]
    windows: Windows
    median: Floats
    low: Floats
    high: Floats
    quantiles: list[float]

    @classmethod
    def of(cls, network: Forecaster, run: RunFolder, manifest: Manifest, split: str | None) -> Self:
        task = network.tasks.forecast
        assert task
        encoded = sample_rows(run.data, manifest.splits["train"], min(_MOST_SERIES, _MOST_FORECASTS // task.horizon))
        series, rows = EncodedSeries(encoded, network.preprocessor), np.arange(len(encoded))
        if split:
            rows, windows = series.tiles(rows, np.zeros_like(rows), *held_out(series, split))
        else:
            windows = series.cut(rows, series["test_end"], series["length"])
        columns = network.forecast(windows)
        names = ("prediction", column_of(task.quantiles[0]), column_of(task.quantiles[-1]))
        median, low, high = (np.array(columns[name]).reshape(len(rows), task.horizon) for name in names)
        return cls(task.target, encoded["key"].take(rows).to_pylist(), windows, median, low, high, task.quantiles)

    def scaled_errors(self, forecasts: Floats) -> Floats:
        return np.abs(self.windows.truth.numpy() - forecasts) / self.windows.mase_scales.numpy()[:, None]

    def chart(self, row: int) -> Chart:
        horizon = self.median.shape[1]
        past = self.windows.past[row, -max(3 * horizon, 40) :].numpy()
        known = np.append(past, self.windows.truth[row].numpy())
        outline = _points(self.low[row]) + _points(self.high[row])[::-1]
        stretches = np.split(np.arange(len(known)), np.flatnonzero(np.isnan(known)))  # A line must not bridge a gap.
        lines = [_points(known[own], first=int(own[0]) + 1 - len(past)) for own in stretches if len(own)]
        series = [
            Series("", "band", "model", outline),
            *(
                Series("" if number else "true", "line" if len(points) > 1 else "cloud", "training", points)
                for number, points in enumerate(filter(None, lines))
            ),
            Series("forecast", "line" if horizon > 1 else "dots", "model", _points(self.median[row])),
        ]
        return Chart.of(self.keys[row][:_LONGEST_KEY] or self.target, "periods ahead", "", series)

    def by_step(self) -> list[Chart]:
        def line(forecasts: Floats) -> list[Point]:
            return _points(_mean(self.scaled_errors(forecasts), axis=0))

        errors = [
            Series("model", "dots", "model", line(self.median)),
            Series("baseline", "dashes", "baseline", line(self.windows.naive.numpy())),
        ]
        charts = [Chart.of("Error by step ahead", "periods ahead", "mase", errors, from_zero=True)]
        if len(self.quantiles) > 1:
            truth, claimed = self.windows.truth.numpy(), self.quantiles[-1] - self.quantiles[0]
            held = np.where(np.isnan(truth + self.low), np.nan, (self.low <= truth) & (truth <= self.high))
            shares = [
                Series("held", "dots", "model", _points(_mean(held, axis=0))),
                Series("claimed", "dashes", "baseline", _points(np.full(truth.shape[1], claimed))),
            ]
            charts.append(Chart.of("The band by step ahead", "periods ahead", "coverage", shares, from_zero=True))
        return charts

    def table(self, rows: np.ndarray) -> ScoreTable:
        columns = [
            self.scaled_errors(self.median),
            self.scaled_errors(self.windows.naive.numpy()),
            np.abs(self.windows.truth.numpy() - self.median),
        ]
        scores = np.stack([_mean(own[rows], axis=1) for own in columns], axis=1).tolist()
        by_key = {self.keys[row]: own for row, own in zip(rows, scores, strict=True)}
        return ScoreTable("The highest errors", ["mase", "baseline", "mae"], by_key)


def _mean(values: Floats, axis: int) -> Floats:
    """Of those that are not NaN, with no warning where all are."""
    return torch.from_numpy(values).nanmean(axis).numpy()


def _points(values: Floats, first: int = 1) -> list[Point]:
    return [(step, value) for step, value in enumerate(values.tolist(), first) if not np.isnan(value)]
