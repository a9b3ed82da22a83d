"""The report's words for what differs from one kind of run to another."""

from sparkseq.examples.spec import DataSpec
from sparkseq.tasks.target import Target
from sparkseq.tasks.task import Task


def token_word(spec: DataSpec) -> str:
    if not spec.history:
        return "period" if spec.series else "token"
    return "moment" if spec.history.merges else "event"


def explained_score(task: Task, target: Target) -> str:
    """What an input's contribution is a part of."""
    if not target.has_labels:
        return f"the predicted {target.name}, in its own unit"
    if not task.has_class_probabilities:
        return "the log-odds of the likeliest label"
    if len(target.vocabulary.values) == 2:
        return "the log-odds of the positive class"
    return "the log-odds of the predicted class against the average class"
