"""The head of `next` for a number, a vector or a frame."""

import pyarrow as pa
import torch
from torch import Tensor, nn

from sparkseq.dataset.batch import Batch
from sparkseq.nn.state import State
from sparkseq.tasks.encoder_output import EncoderOutput
from sparkseq.tasks.head import Features
from sparkseq.tasks.metrics.sums import Metrics, MetricSums
from sparkseq.tasks.next.transitions import Guess, NextHead, Transitions
from sparkseq.tasks.outputs.quantities import Quantities
from sparkseq.tasks.target import Target


class NextNumber(NextHead):
    """Adds a learned share of the current value, so that it starts as the baseline of repeating it."""

    def __init__(self, target: Target, features: Features, scores_last: bool) -> None:
        super().__init__(target, features.dropout, scores_last)
        self.output = Quantities(features.width, target, features.grid)
        self.outputs = self.output.scale.width
        self.persistence = nn.Parameter(torch.ones(1 if features.grid else self.outputs))

    def loss(self, encoded: EncoderOutput, batch: Batch) -> Tensor:
        transitions = self.transitions(encoded, batch)
        return self.output.loss(self._estimate(transitions), transitions.following)

    def metric_sums(self, encoded: EncoderOutput, batch: Batch) -> MetricSums:
        transitions = self.transitions(encoded, batch, self.scores_last)
        return self.output.metric_sums(
            self._estimate(transitions), transitions.following, transitions.current.nan_to_num()
        )

    def metrics(self, sums: MetricSums) -> Metrics:
        return self.output.metrics(sums)

    def predict_next(self, transitions: Transitions, batch: Batch, carried: State) -> tuple[pa.RecordBatch, Tensor]:
        estimates = self._estimate(transitions)
        return self.output.predictions(estimates), (estimates - transitions.following).double().square().nanmean(dim=1)

    def guess(self, transitions: Transitions, batch: Batch, carried: State) -> Guess:
        return Guess(self._estimate(transitions))

    def decode(self, values: Tensor) -> pa.Array:
        return self.output.predictions(values)["prediction"]

    def _estimate(self, transitions: Transitions) -> Tensor:
        return self.output(transitions.vectors) + self.persistence * self.output.usual(transitions.current).nan_to_num()
