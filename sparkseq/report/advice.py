"""What a run's figures suggest doing next."""

from collections.abc import Iterator
from typing import Any

from sparkseq.dataset.encoding import Encoding
from sparkseq.tasks.task import LOWER_IS_BETTER

_FEW_SEQUENCES, _MANY_SKIPPED, _MANY_UNSEEN, _LONG_WAIT, _CLEAR_CHANGE = 50, 0.05, 0.1, 0.2, 0.1


def beats_baseline(scores: dict[str, Any], metric: str) -> bool | None:
    score, baseline = scores.get(metric), scores.get(f"baseline_{metric}")
    if score is None or baseline is None:
        return None
    return bool(score < baseline if metric in LOWER_IS_BETTER else score > baseline)


def advice(metrics: dict[str, Any], history: list[dict[str, Any]], encoding: Encoding, metric: str) -> Iterator[str]:
    """The most pressing first. `metric` is one that the baseline has too."""
    scores, training = metrics["validation"] or metrics["test"], metrics["training"]
    if not scores:
        yield "Nothing was held out, so nothing shows how the model does on new data. Set data.validation."
    elif beats_baseline(scores, metric) is False:
        yield (
            f"The model is no better than the baseline in {metric}. Check that the inputs can tell the target, "
            "then raise train.epochs. If one class is rare, go by auc, and set task.class_weights to balanced."
        )
    if scores and scores["sequences"] < _FEW_SEQUENCES:
        yield f"Only {scores['sequences']} sequences were scored, so the scores are rough. Hold out a larger share."
    yield from encoding.doubts()
    for split, account in metrics["data"].items():
        if (skipped := account["read"] - account["used"]) > _MANY_SKIPPED * account["read"]:
            yield f"{skipped / account['read']:.0%} of the {split} rows were skipped. The table of rows says why."
    for name in encoding.recipe.inputs:
        if (rate := scores.get(f"unseen_rate.{name}") or 0) > _MANY_UNSEEN:
            yield f'{rate:.0%} of the held-out values of "{name}" are new. If it is an identifier, leave it out.'
    yield from _on_the_curve([(line.get("validation") or {}).get("loss") for line in history])
    if training["phases"]["data"] > _LONG_WAIT * training["seconds"]:
        yield "The workers often waited for data. Put output on a faster store."
    if metrics["validation"] and not metrics["test"]:
        yield "Validation scores flatter a model once you have tuned by them. For a final figure, set data.test."


def _on_the_curve(maybe_losses: list[float | None]) -> Iterator[str]:
    losses = [loss for loss in maybe_losses if loss is not None]
    if len(losses) < 2:
        return
    if losses[-1] > (1 + _CLEAR_CHANGE) * min(losses):
        yield (
            f"The validation loss was lowest after epoch {losses.index(min(losses)) + 1} and then rose, so the model "
            "overfits. Lower train.epochs or raise model.dropout."
        )
    elif losses[-1] < (1 - _CLEAR_CHANGE) * min(losses[: len(losses) * 2 // 3]):
        yield "The validation loss was still falling near the end. Try more train.epochs, or a larger model.hidden."
