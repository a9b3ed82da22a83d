"""`regress`: a number or a vector for each sequence, or for each token."""

import pyarrow as pa
import torch
from torch import Tensor

from sparkseq.columns.column import Per
from sparkseq.columns.number import Number, Scaling
from sparkseq.dataset.batch import Batch
from sparkseq.examples.fields import Field
from sparkseq.settings import added_key
from sparkseq.tasks.encoder_output import EncoderOutput
from sparkseq.tasks.head import Features, Head
from sparkseq.tasks.metrics.sums import Metrics, MetricSums
from sparkseq.tasks.outputs.quantities import Quantities
from sparkseq.tasks.supervised import Supervised, SupervisedHead
from sparkseq.tasks.target import Target


class Regress(Supervised):
    prediction_keys = ("scale",)
    lower_is_better = ("rmse", "mae")
    plain_metrics = ("rmse",)

    scale: Scaling = added_key("robust")
    """`robust` leaves extreme outliers out of the target's scale and of the loss. `standard` keeps every value."""

    def fields(self) -> list[Field]:
        return [self.target_field(Number(per=self.per, scale=self.scale))]

    def metric_names(self, target: Target) -> list[str]:
        return ["rmse", "mae"]

    def head(self, target: Target, features: Features) -> Head:
        return _Head(self, target, features)

    def baseline_in_words(self, target: Target) -> str:
        return "the training mean"


class _Head(SupervisedHead):
    def __init__(self, task: Regress, target: Target, features: Features) -> None:
        super().__init__(task, features)
        self.output = Quantities(features.width, target, features.grid)
        self.outputs = self.output.scale.width

    def loss(self, encoded: EncoderOutput, batch: Batch) -> Tensor:
        return self.output.loss(self.output(self.vectors(encoded, batch)), self.targets(batch))

    def metric_sums(self, encoded: EncoderOutput, batch: Batch) -> MetricSums:
        estimates = self.output(self.vectors(encoded, batch))
        training_mean = torch.zeros_like(estimates)
        return self.output.metric_sums(estimates, self.targets(batch), baseline=training_mean)

    def metrics(self, sums: MetricSums) -> Metrics:
        return self.output.metrics(sums)

    def scores(self, encoded: EncoderOutput, batch: Batch) -> Tensor | None:
        """A single number, in its own unit."""
        if self.per == "token" or self.outputs > 1:
            return None
        return self.output(self.vectors(encoded, batch)) * self.output.scale.deviation[0]

    def predict(self, encoded: EncoderOutput, batch: Batch, per: Per) -> pa.RecordBatch:
        return self.output.predictions(self.output(self.vectors(encoded, batch)))
