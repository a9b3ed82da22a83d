"""Tasks: what is predicted, the loss that trains it, and the metrics that judge it."""

from typing import Annotated

from pydantic import BeforeValidator, SerializeAsAny

from sparkseq.settings import by_type
from sparkseq.tasks.classify import Classify
from sparkseq.tasks.next.task import Next
from sparkseq.tasks.regress import Regress
from sparkseq.tasks.seq2seq.task import Seq2seq
from sparkseq.tasks.task import Task

TASKS: dict[str, type[Task]] = {"classify": Classify, "regress": Regress, "next": Next, "seq2seq": Seq2seq}

AnyTask = Annotated[SerializeAsAny[Task], BeforeValidator(lambda given: by_type(given, TASKS))]
