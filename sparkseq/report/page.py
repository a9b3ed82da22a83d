"""`report.html`: one file with no script, that asks for no other."""

import shlex
from typing import Any

import jinja2
import numpy as np

from sparkseq import __version__
from sparkseq.columns.vocabulary import Vocabulary
from sparkseq.config.files import to_yaml
from sparkseq.dataset.manifest import Manifest, Split
from sparkseq.examples.row_counts import SKIP_REASONS
from sparkseq.model.network import Network
from sparkseq.model.store import load_network
from sparkseq.report import charts, error_analysis, plots
from sparkseq.report.advice import advice, beats_baseline, missed
from sparkseq.report.figures import figure, score_table
from sparkseq.report.sample_evaluation import SampleEvaluation
from sparkseq.report.samples import samples, shown_input
from sparkseq.run.run_folder import METRICS, REPORT, RunFolder


def write_report(run: RunFolder) -> None:
    """Of a finished run that still has its prepared data."""
    config, manifest, history = run.config(), Manifest.load(run.data), run.history()
    metrics, network = run.root.read_json(METRICS), load_network(run.model)
    scores = {split: metrics[split] for split in ("validation", "test") if metrics[split]}
    training, tried_on = metrics["training"], next(iter(scores), "train")
    evaluation = SampleEvaluation.of(network, run.data, manifest.splits[tried_on])
    metric = config.train.metric or network.task.metric_names(network.preprocessor)[0]
    curves = [plots.loss_curves(history)] if history else []
    if history and metrics["validation"]:
        curves.append(plots.score_curve(history, metric, training["best_epoch"]))
    # Short bands may each hold one class, and so have no AUC.
    banded = metric if all(band.metrics[metric] is not None for band in evaluation.bands) else "loss"

    pages = jinja2.Environment(
        loader=jinja2.PackageLoader("sparkseq.report", ""),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    pages.filters |= {"figure": figure, "count": "{:,.0f}".format, "share": "{:.1%}".format, "quoted": shlex.quote}
    pages.globals |= {"frame": charts, "beats_baseline": beats_baseline, "missed": missed}
    page = pages.get_template("page.html").render(
        version=__version__,
        folder=str(run.root),
        config=config,
        config_text=to_yaml(config).decode(),
        metrics=metrics,
        warnings=metrics.get("warnings", []),
        metric=metric,
        scores=scores,
        score_rows=score_table(scores, metric) if scores else [],
        advice=list(advice(metrics, history, network.preprocessor, metric, config)),
        curves=curves,
        tried_on=tried_on,
        evaluation=evaluation,
        by_length=plots.by_length(evaluation.bands, banded),
        **_error_analysis(network, evaluation),
        shown_input=shown_input(network),
        samples=samples(network, evaluation.answers),
        split=manifest.splits["train"],
        lengths=plots.lengths(manifest.splits["train"]),
        padding=paddings(manifest.splits["train"], config.train.batch_tokens or 1),
        reasons=SKIP_REASONS,
        phases={phase: spent / training["seconds"] for phase, spent in training["phases"].items()},
        baseline=network.task.baseline_in_words(network.preprocessor),
    )
    run.root.write(REPORT, page.encode())


def _error_analysis(network: Network, evaluation: SampleEvaluation) -> dict[str, Any]:
    codec = network.preprocessor.codecs[network.task.target]
    if not isinstance(codec, Vocabulary):
        true, predicted = error_analysis.numbers(evaluation.answers)
        return {"confusion": None, "errors": plots.residuals(true, predicted) if len(true) else []}
    if network.task.decodes:
        return {"confusion": None, "errors": [plots.edit_counts(error_analysis.edits(evaluation.answers, codec))]}
    return {"confusion": error_analysis.confusion(evaluation.answers, codec), "errors": []}


def paddings(split: Split, batch_tokens: int) -> dict[str, float]:
    """The share of an epoch's positions that is padding, as it was batched and as it might have been."""
    by_size = sorted(zip((bucket.positions for bucket in split.buckets), split.bucket_rows(), strict=True))
    sizes, rows = np.array(by_size, np.float64).T
    mean = split.tokens / split.sequences
    # The chance that a random batch has no row longer than each size gives the mean of its longest.
    at_most = (np.cumsum(rows) / rows.sum()) ** min(max(batch_tokens // mean, 1), split.sequences)
    return {
        "bucketed by length, as in this run": split.padding,
        "shuffled batches, each padded to its longest": 1 - mean / (sizes @ np.diff(at_most, prepend=0)),
        "all padded to the longest": 1 - mean / sizes[rows > 0].max(),
    }
