"""`regress`: a number or a vector for each sequence, or for each token."""

import pyarrow as pa
import torch
from torch import Tensor

from sparkseq.columns.column import Column, Per
from sparkseq.columns.number import Number, Scaling
from sparkseq.dataset.batch import Batch
from sparkseq.dataset.preprocessor import Preprocessor
from sparkseq.settings import added_key
from sparkseq.tasks.encoder_output import EncoderOutput
from sparkseq.tasks.metrics.sums import Metrics, MetricSums
from sparkseq.tasks.outputs.quantities import Quantities
from sparkseq.tasks.supervised import Supervised, SupervisedHead
from sparkseq.tasks.task import Features, Head


class Regress(Supervised):
    prediction_keys = ("scale",)

    scale: Scaling = added_key("robust")
    """`robust` does not learn from outliers that would flatten all other targets. `standard` learns from all."""

    def target_column(self) -> Column:
        return Number(per=self.per, scale=self.scale)

    def metric_names(self, preprocessor: Preprocessor) -> list[str]:
        return ["rmse", "mae"]

    def head(self, preprocessor: Preprocessor, features: Features) -> Head:
        return _Head(self, preprocessor, features)


class _Head(SupervisedHead):
    def __init__(self, task: Regress, preprocessor: Preprocessor, features: Features) -> None:
        super().__init__(task, features)
        self.output = Quantities(features.width, preprocessor, features.grid)
        self.outputs = self.output.scale.width

    def loss(self, encoded: EncoderOutput, batch: Batch) -> Tensor:
        return self.output.loss(self.output(self.vectors(encoded, batch)), self.targets(batch))

    def metric_sums(self, encoded: EncoderOutput, batch: Batch) -> MetricSums:
        estimates = self.output(self.vectors(encoded, batch))
        training_mean = torch.zeros_like(estimates)
        return self.output.metric_sums(estimates, self.targets(batch), baseline=training_mean)

    def metrics(self, sums: MetricSums) -> Metrics:
        return self.output.metrics(sums)

    def predict(self, encoded: EncoderOutput, batch: Batch, per: Per) -> pa.RecordBatch:
        return self.output.predictions(self.output(self.vectors(encoded, batch)))
