"""`report.html`: one file with no script, that asks for no other."""

import shlex

import jinja2
import numpy as np

from sparkseq import __version__
from sparkseq.config.files import to_yaml
from sparkseq.dataset.manifest import Manifest, Split
from sparkseq.examples.row_counts import SKIP_REASONS
from sparkseq.model.store import load_network
from sparkseq.report import charts, plots
from sparkseq.report.advice import advice, beats_baseline, leading_metric, missed
from sparkseq.report.figures import figure, score_table
from sparkseq.report.forecasts import ForecastSection
from sparkseq.report.input_ranking import InputRanking
from sparkseq.report.rival.comparison import Rival
from sparkseq.report.sample_evaluation import SampleEvaluation
from sparkseq.report.task_sections import TaskSection
from sparkseq.report.wording import token_word
from sparkseq.run.run_folder import METRICS, REPORT, RunFolder
from sparkseq.tasks.metrics.names import baseline_of


def write_report(run: RunFolder) -> None:
    """Of a finished run that still has its prepared data."""
    config, manifest, history = run.config(), Manifest.load(run.data), run.history()
    metrics, network = run.root.read_json(METRICS), load_network(run.model)
    scores = {split: metrics[split] for split in ("validation", "test") if metrics[split]}
    training, tried_on = metrics["training"], next(iter(scores), "train")
    preprocessor, tasks = network.preprocessor, list(network.tasks.with_targets(network.preprocessor))
    metric = config.train.metric or network.tasks.metric_names(preprocessor)[0]
    curves = [plots.loss_curves(history, bool(network.members and config.model.sparsity))] if history else []
    if history and metrics["validation"]:
        curves.append(plots.score_curve(history, metric, training["best_epoch"]))
    evaluation, sections = None, []
    forecast = ForecastSection.of(run, manifest, metrics) if preprocessor.series else None
    if preprocessor.spec.targets and not forecast:  # With no target, no prediction is right or wrong.
        evaluation = SampleEvaluation.of(network, run.data, manifest.splits[tried_on])
        sections = [
            TaskSection.of(task, preprocessor, metric, evaluation.bands, answers)
            for task, answers in zip(network.tasks, evaluation.answers, strict=True)
        ]

    pages = jinja2.Environment(
        loader=jinja2.PackageLoader("sparkseq.report", ""),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    pages.filters |= {"figure": figure, "count": "{:,.0f}".format, "share": "{:.1%}".format, "quoted": shlex.quote}
    pages.filters["signed"] = "{:+,.4f}".format
    pages.globals |= {"frame": charts, "beats_baseline": beats_baseline, "missed": missed, "baseline_of": baseline_of}
    page = pages.get_template("page.html").render(
        version=__version__,
        folder=str(run.root),
        config=config,
        config_text=to_yaml(config).decode(),
        metrics=metrics,
        warnings=metrics.get("warnings", []),
        scores=scores,
        score_rows=score_table(scores, metric) if scores else [],
        advice=list(advice(metrics, history, preprocessor, metric, config)),
        curves=curves,
        tried_on=tried_on,
        evaluation=evaluation,
        sections=sections,
        headlines=[leading_metric(task, preprocessor, metric) for task in network.tasks],
        baselines=[(task.name, task.baseline_in_words(target)) for task, target in tasks],
        forecast=forecast,
        calendar=manifest.calendar,
        ranking=InputRanking() if forecast else InputRanking.of(network, run.data, manifest.splits[tried_on]),
        rival=Rival.of(network, run.data, manifest),
        spec=preprocessor.spec,
        has_members=preprocessor.has_members,
        token=token_word(preprocessor.spec),
        split=manifest.splits["train"],
        lengths=plots.lengths(manifest.splits["train"], token_word(preprocessor.spec)),
        padding=paddings(manifest.splits["train"], config.train.batch_tokens or 1),
        reasons=SKIP_REASONS,
        phases={phase: spent / training["seconds"] for phase, spent in training["phases"].items()},
    )
    run.root.write(REPORT, page.encode())


def paddings(split: Split, batch_tokens: int) -> dict[str, float]:
    """The share of an epoch's positions that is padding, as it was batched and as it might have been."""
    by_size = sorted(zip((bucket.positions for bucket in split.buckets), split.bucket_rows(), strict=True))
    sizes, rows = np.array(by_size, np.float64).T
    mean = split.tokens / split.rows
    # The chance that a random batch has no row longer than each size gives the mean of its longest.
    at_most = (np.cumsum(rows) / rows.sum()) ** min(max(batch_tokens // mean, 1), split.rows)
    return {
        "bucketed by length, as in this run": split.padding,
        "shuffled batches, each padded to its longest": 1 - mean / (sizes @ np.diff(at_most, prepend=0)),
        "all padded to the longest": 1 - mean / sizes[rows > 0].max(),
    }
