"""What the tasks share whose target is a column of its own."""

from typing import Any, Literal

from torch import Tensor

from sparkseq.columns.column import Column
from sparkseq.dataset.batch import Batch
from sparkseq.examples.spec import matching
from sparkseq.nn import Padded
from sparkseq.nn.layers.dropout import Dropout
from sparkseq.tasks.encoder_output import EncoderOutput
from sparkseq.tasks.task import Features, Head, Task


class Supervised(Task):
    reduce: Literal["last"] | None = None
    """Where a per-sequence target varies among a group's events, take the last that is not null. It has no effect on
    sequence rows, or with a label table."""

    def check(self, inputs: dict[str, Column], bidirectional: bool | None) -> None:
        if matching(self.target, list(inputs)):
            raise ValueError(
                f'task.target: "{self.target}" is also an input, so the model would see its answer.\n'
                "Remove it from inputs. To predict its next value, set task.type to next."
            )
        if self.reduce and self.per == "token":
            raise ValueError("task.reduce: it makes one target of a group's many, but task.per is token.")

    def reading(self) -> dict[str, Any]:
        return super().reading() | {"reduce": self.reduce}

    def looks_ahead(self, events: bool) -> bool:
        """A prediction at an event is usually wanted when it happens, before the later ones exist."""
        return not (events and self.per == "token")


class SupervisedHead(Head):
    def __init__(self, task: Supervised, features: Features) -> None:
        super().__init__()
        self.target, self.per = task.target, task.per
        self.dropout = Dropout(features.dropout)

    def vectors(self, encoded: EncoderOutput, batch: Batch) -> Tensor:
        """(predictions, width)"""
        return self.dropout(batch.scored(encoded.outputs) if self.per == "token" else encoded.pooled())

    def targets(self, batch: Batch) -> Tensor:
        return self.at_predictions(batch, self.target)

    def at_predictions(self, batch: Batch, name: str) -> Tensor:
        """A column as (predictions, ...)."""
        values = batch.columns[name].values
        if self.per == "sequence":
            return values[:, 0]
        return batch.scored(Padded(values.expand(-1, batch.total_length, *values.shape[2:]), batch.lengths))
