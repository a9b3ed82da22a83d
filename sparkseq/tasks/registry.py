"""The tasks, by the `type` that a config gives them."""

from typing import Annotated

from pydantic import BeforeValidator, SerializeAsAny

from sparkseq.settings import by_type
from sparkseq.tasks.classify import Classify
from sparkseq.tasks.embed import Embed
from sparkseq.tasks.forecast.task import Forecast
from sparkseq.tasks.metrics.names import split_name
from sparkseq.tasks.multilabel import Multilabel
from sparkseq.tasks.next.task import Next
from sparkseq.tasks.regress import Regress
from sparkseq.tasks.seq2seq.task import Seq2seq
from sparkseq.tasks.task import Task

TASKS: dict[str, type[Task]] = {
    "classify": Classify,
    "multilabel": Multilabel,
    "regress": Regress,
    "next": Next,
    "seq2seq": Seq2seq,
    "embed": Embed,
    "forecast": Forecast,
}

AnyTask = Annotated[SerializeAsAny[Task], BeforeValidator(lambda given: by_type(given, TASKS))]


def lower_is_better(metric: str) -> bool:
    _, name = split_name(metric)
    return name == "loss" or any(name in task.lower_is_better for task in TASKS.values())
