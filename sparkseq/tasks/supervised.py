"""What the tasks share whose target is a column of its own."""

from collections.abc import Iterator
from typing import Any, Literal

from torch import Tensor

from sparkseq.columns.column import Column
from sparkseq.dataset.batch import Batch
from sparkseq.examples.fields import Field
from sparkseq.examples.spec import DataSpec, matching
from sparkseq.nn import Padded
from sparkseq.nn.layers.dropout import Dropout
from sparkseq.tasks.encoder_output import EncoderOutput
from sparkseq.tasks.head import Features, Head
from sparkseq.tasks.target import Target
from sparkseq.tasks.task import Task


class Supervised(Task):
    reduce: Literal["last"] | None = None
    """For a per-sequence target that varies among a key's events: `last` takes the last value that is not null.
    Default: such a target is refused. It has no effect on sequence rows, or with a label table."""

    @property
    def takes_histories(self) -> bool:
        return self.per == "sequence" and not self.has_decoder

    def check(self, inputs: dict[str, Column], bidirectional: bool | None) -> None:
        if matching(self.target, list(inputs)):
            raise ValueError(
                f'{self.section}.target: "{self.target}" is also an input, so the model would see its answer.\n'
                f"Remove it from inputs. To predict its next value, set {self.section}.type to next."
            )
        if self.reduce and self.per == "token":
            raise ValueError(
                f"{self.section}.reduce: it makes one target of a group's many, but {self.section}.per is token."
            )

    def target_field(self, column: Column | None, **options: Any) -> Field:
        return super().target_field(column, reduce=self.reduce, **options)

    def unused_keys(self, target: Target, spec: DataSpec) -> Iterator[tuple[str, str]]:
        if self.reduce and (spec.label_table or not spec.events):
            yield "reduce", "each row has a target of its own"

    def looks_ahead(self, events: bool) -> bool:
        """A prediction at an event is usually wanted when it happens, before the later ones exist."""
        return not (events and self.per == "token")


class SupervisedHead(Head):
    def __init__(self, task: Supervised, features: Features) -> None:
        super().__init__()
        self.target = task.target
        self.per = task.per
        self.dropout = Dropout(features.dropout)

    def vectors(self, encoded: EncoderOutput, batch: Batch) -> Tensor:
        """(predictions, width)"""
        return self.dropout(batch.scored(encoded.outputs) if self.per == "token" else encoded.whole())

    def targets(self, batch: Batch) -> Tensor:
        return self.at_predictions(batch, self.target)

    def at_predictions(self, batch: Batch, name: str) -> Tensor:
        """A column as (predictions, ...)."""
        values = batch.columns[name].values
        if self.per == "sequence":
            return values[:, 0]
        return batch.scored(Padded(values.expand(-1, batch.total_length, *values.shape[2:]), batch.lengths))
