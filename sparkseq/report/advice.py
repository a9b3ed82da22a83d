"""What a run's figures suggest doing next. A key is advised only where the run's config can take it."""

from collections.abc import Iterator
from typing import Any

from sparkseq.config.schema import Config
from sparkseq.dataset.data_warnings import vocabulary_warnings
from sparkseq.dataset.preprocessor import Preprocessor
from sparkseq.report.figures import figure
from sparkseq.tasks.metrics.names import baseline_of, split_name
from sparkseq.tasks.registry import TASKS, lower_is_better
from sparkseq.tasks.target import Target
from sparkseq.tasks.task import CHECK_THE_INPUTS, Task

_FEW_SEQUENCES = 50
_MANY_SKIPPED = 0.05
_MANY_UNSEEN = 0.1
_LONG_WAIT = 0.2
_CLEAR_CHANGE = 0.1
_TIE = 0.001
"""A model must remove more than this share of the baseline's error to beat it."""
_SHORT_RUN_SECONDS = 10
_WARNED_OF = ("null_key", "null_order", "null_as_of", "null_target", "no_events", "empty_sequence")
"""The reasons to skip a row that a run's own warnings cover."""
_UNNEEDED = ("in_no_example", "future")
_PLAIN_METRICS = dict.fromkeys(name for task in TASKS.values() for name in task.plain_metrics)


def beats_baseline(scores: dict[str, Any], metric: str) -> bool | None:
    score, baseline = scores.get(metric), scores.get(baseline_of(metric))
    if score is None or baseline is None:
        return None
    error, baseline_error = (own if lower_is_better(metric) else 1 - own for own in (score, baseline))
    return bool(error < (1 - _TIE) * baseline_error)


def missed(scores: dict[str, Any], metric: str) -> list[str]:
    """Those of `metric` and of the task's plain one in which the baseline does as well.

    The baseline's guesses may be good where its probabilities are poor, so a win in perplexity or AUC is not enough.
    """
    prefix, _ = split_name(metric)
    names = dict.fromkeys([metric, *(prefix + name for name in _PLAIN_METRICS)])
    return [name for name in names if beats_baseline(scores, name) is False]


def leading_metric(task: Task, preprocessor: Preprocessor, metric: str) -> str:
    """The one by which to judge a task: `metric`, which picks the epoch, if it is this task's, and else its first."""
    if split_name(metric)[0] == task.metric_prefix:
        return metric
    return task.metric_prefix + next(iter(task.metric_names(Target.of(preprocessor, task.target))), "loss")


def advice(
    metrics: dict[str, Any],
    history: list[dict[str, Any]],
    preprocessor: Preprocessor,
    metric: str,
    config: Config | None = None,
) -> Iterator[str]:
    """The most pressing first. `metric` picks the epoch. With no `config`, only keys that every run has are advised."""
    scores, training = metrics["validation"] or metrics["test"], metrics["training"]
    if not scores:
        yield "Nothing was held out, so nothing shows how the model does on new data. Set data.validation."
    for task in config.task if config else [None]:
        leading = leading_metric(task, preprocessor, metric) if task else metric
        if missed(scores, leading):
            yield " ".join(_on_the_baseline(scores, leading, task))
    is_one_series = preprocessor.spec.events and not preprocessor.spec.group_by
    if scores and scores["sequences"] < _FEW_SEQUENCES and preprocessor.series:
        yield f"Only {scores['sequences']} forecast(s) were scored, so the scores are rough. Raise task.backtests."
    elif scores and scores["sequences"] < _FEW_SEQUENCES and not is_one_series:
        yield f"Only {scores['sequences']} sequence(s) were scored, so the scores are rough. Hold out more."
    yield from vocabulary_warnings(preprocessor)
    for split, row_counts in metrics["data"].items():
        skipped = sum(rows for why, rows in row_counts["skipped"].items() if why not in (*_WARNED_OF, *_UNNEEDED))
        if skipped > _MANY_SKIPPED * row_counts["read"]:
            yield f"{skipped / row_counts['read']:.0%} of the {split} rows were skipped. The table of rows says why."
    for name in preprocessor.spec.inputs:
        if (rate := scores.get(f"unseen_rate.{name}") or 0) > _MANY_UNSEEN:
            yield f'{rate:.0%} of the held-out values of "{name}" are new. {_on_new_values(name, preprocessor, config)}'
    yield from _on_the_curve([(line.get("validation") or {}).get("loss") for line in history], preprocessor, config)
    if training["phases"]["data"] > _LONG_WAIT * max(training["seconds"], _SHORT_RUN_SECONDS):
        yield "The workers often waited for data. Put output on a faster store."
    if metrics["validation"] and not metrics["test"] and not preprocessor.series:
        yield "Validation scores flatter a model once you have tuned by them. For a final figure, set data.test."
    if not preprocessor.spec.targets:
        yield (
            "This loss shows only that the embeddings tell sequences apart. To learn from labels, train a classifier "
            "on the same inputs, with this run's folder as its train.warm_start."
        )


def _on_the_baseline(scores: dict[str, Any], metric: str, task: Task | None) -> Iterator[str]:
    names = missed(scores, metric)
    figures = (f"{name} ({figure(scores[name])} against {figure(scores[baseline_of(name)])})" for name in names)
    wins = bool(beats_baseline(scores, metric))
    though = f", though it is in {metric}" if wins else ""
    yield f"The model is no better than the baseline in {' or '.join(figures)}{though}."
    yield from task.advice(metric, wins, scores) if task else [CHECK_THE_INPUTS]


def _on_new_values(name: str, preprocessor: Preprocessor, config: Config | None) -> str:
    if config and config.train.warm_start and not config.train.grow_vocabularies:
        return "This run kept its first model's values. To learn the new ones, set train.grow_vocabularies to true."
    if name in preprocessor.spec.targets:
        return "The model can never predict those, so train on data that has more of them."
    others = (other for other in preprocessor.spec.inputs if other != name)
    if any(preprocessor.history or preprocessor.spec.is_aligned(other) for other in others):
        return "If it is an identifier, leave it out."
    return "If it is an identifier, the model needs another input."


def _on_the_curve(maybe_losses: list[float | None], preprocessor: Preprocessor, config: Config | None) -> Iterator[str]:
    losses = [loss for loss in maybe_losses if loss is not None]
    if len(losses) < 2:
        return
    if losses[-1] > (1 + _CLEAR_CHANGE) * min(losses):
        sparser = "raise model.sparsity, " if preprocessor.has_members else ""
        remedies = f"{sparser}lower train.epochs or raise model.dropout"
        yield (
            f"The validation loss was lowest after epoch {losses.index(min(losses)) + 1} and then rose, so the model "
            f"overfits. {remedies.capitalize()}."
        )
    elif losses[-1] < (1 - _CLEAR_CHANGE) * min(losses[: len(losses) * 2 // 3]):
        can_widen = config and not (config.model.encoder or config.train.warm_start)
        wider = ", or raise model.hidden" if can_widen else ""
        yield f"The validation loss was still falling near the end. Raise train.epochs{wider}."
