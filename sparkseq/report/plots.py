"""The report's charts."""

from typing import Any

import numpy as np

from sparkseq.dataset.manifest import Split
from sparkseq.report.charts import Axis, Chart, Point, Series, bars
from sparkseq.report.sample_evaluation import Band
from sparkseq.tasks.figures import Deciles, Histogram, Residuals
from sparkseq.tasks.metrics.names import baseline_of

_History = list[dict[str, Any]]

_MOST_DOTS = 1_500
_BINS = 40
_LAST_BAR = 20


def loss_curves(history: _History, has_lasso: bool) -> Chart:
    epochs = [line for line in history if line["kind"] == "epoch"]
    steps_each = epochs[-1]["step"] / epochs[-1]["epoch"]
    steps = [(line["step"] / steps_each, line["loss"]) for line in history if line["kind"] == "step"]
    means = [np.mean(part, axis=0) for part in np.array_split(steps, min(len(steps), 100))] if steps else []
    series = [
        Series("training", "line", "training", [(float(x), float(y)) for x, y in means]),
        Series("validation", "dots", "model", _validated(history, "loss")),
    ]
    title = "Loss, with the lasso's penalty in training" if has_lasso else "Loss"
    return Chart.of(title, Axis.linear("epoch", [0, len(epochs)], whole=True), "loss", series)


def score_curve(history: _History, metric: str, kept: int) -> Chart:
    series = [
        Series("validation", "dots", "model", _validated(history, metric)),
        Series("baseline", "dashes", "baseline", _validated(history, baseline_of(metric))),
        Series("kept epoch", "rules", "training", [(kept, 0)]),
    ]
    return Chart.of(f"Validation {metric}", "epoch", metric, series)


def _validated(history: _History, name: str) -> list[Point]:
    scores = [(line["epoch"], (line.get("validation") or {}).get(name)) for line in history]
    return [(epoch, score) for epoch, score in scores if score is not None]


def by_length(bands: list[Band], metric: str, token: str) -> Chart:
    def points(name: str) -> list[Point]:
        return [(place, score) for place, band in enumerate(bands) if (score := band.metrics.get(name)) is not None]

    names = [f"{b.shortest}-{b.longest}" if b.shortest < b.longest else str(b.longest) for b in bands]
    axis = Axis(f"{token}s in a sequence", -0.5, len(bands) - 0.5, dict(enumerate(names)))
    series = [
        Series("model", "dots", "model", points(metric)),
        Series("baseline", "dashes", "baseline", points(baseline_of(metric))),
    ]
    return Chart.of(f"{metric} by length", axis, metric, series, from_zero=True)


def residuals(figure: Residuals) -> list[Chart]:
    true, predicted = figure.true, figure.predicted
    if not len(true):
        return []
    some = np.random.default_rng(0).permutation(len(true))[:_MOST_DOTS]
    ends = [(float(end), float(end)) for end in (true[some].min(), true[some].max())]
    cloud = Series("model", "cloud", "model", list(zip(true[some].tolist(), predicted[some].tolist(), strict=True)))
    errors = predicted - true
    counts, edges = np.histogram(errors.clip(*np.quantile(errors, [0.005, 0.995])), _BINS)
    spread = Series("", "bars", "model", bars(edges.tolist(), counts.tolist()))
    return [
        Chart.of("Predicted against true", "true", "predicted", [cloud, Series("exact", "dashes", "baseline", ends)]),
        Chart.of("Residuals", "predicted minus true; the end bars hold all beyond", "values", [spread]),
    ]


def calibration(figure: Deciles) -> Chart:
    points = list(zip(figure.predicted.tolist(), figure.observed.tolist(), strict=True))
    highest = max(map(max, points))
    series = [
        Series("deciles", "dots", "model", points),
        Series("exact", "dashes", "baseline", [(0.0, 0.0), (highest, highest)]),
    ]
    return Chart.of("Calibration", "predicted probability of the positive class", "observed share", series)


def histogram(figure: Histogram) -> Chart:
    counts = np.bincount(figure.values.clip(max=_LAST_BAR))
    series = Series("", "bars", "model", bars((np.arange(len(counts) + 1) - 0.5).tolist(), counts.tolist()))
    every = 2 if len(counts) > 12 else 1
    ticks = {float(n): f"{n}+" if n == _LAST_BAR else str(n) for n in range(0, len(counts), every)}
    return Chart.of(figure.title, Axis(figure.unit, -0.5, len(counts) - 0.5, ticks), "sequences", [series])


def lengths(split: Split, token: str) -> Chart:
    """Where lengths spread widely, on a logarithmic axis. A bar's height is per length, so its width hides nothing."""
    edges = sorted({bucket.total_length for bucket in split.buckets})
    counted = list(split.lengths.items()) or [
        (b.total_length, n) for b, n in zip(split.buckets, split.bucket_rows(), strict=True)
    ]
    values, counts = np.array(counted).T
    low, high = int(values.min()) - 1, int(values.max())
    is_wide = high > 20 * (low + 1) and high > 100
    rough = np.geomspace(low + 1, high, _BINS) if is_wide else np.linspace(low + 1, high, _BINS)
    # Stored lengths have two digits, so a bar must end on such a number.
    bounds = np.unique([low, high, *(min(float(f"{round(bound):.2g}"), high) for bound in rough)]).clip(min=low) + 0.5
    bounds = np.unique(bounds)
    heights = np.histogram(values, bounds, weights=counts)[0] / np.diff(bounds)
    label = f"{token}s in a sequence"
    axis = Axis.logarithmic(label, bounds[0], bounds[-1]) if is_wide else Axis.linear(label, bounds.tolist(), True)
    series = [
        Series("sequences", "bars", "model", bars(bounds.tolist(), heights.tolist())),
        Series("a bucket ends", "rules", "baseline", [(edge + 0.5, 0) for edge in edges]),
    ]
    return Chart.of("Lengths and buckets", axis, "sequences of one length", series)
