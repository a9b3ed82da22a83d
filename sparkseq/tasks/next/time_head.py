"""The head of `next` for a time: the seconds until the next token."""

import pyarrow as pa
import torch
from torch import Tensor, nn

from sparkseq.columns.time import CYCLES
from sparkseq.dataset.batch import Batch
from sparkseq.nn.state import State
from sparkseq.tasks.encoder_output import EncoderOutput
from sparkseq.tasks.head import Features
from sparkseq.tasks.metrics.sums import PREFIXES, Metrics, MetricSums, ratio, root
from sparkseq.tasks.next.transitions import Guess, NextHead, Transitions
from sparkseq.tasks.outputs.quantities import known_errors
from sparkseq.tasks.target import Target

LONGEST = 26.0
"""Of a gap's logarithm: about 6,000 years."""


def seconds(gaps: Tensor, target: Target) -> Tensor:
    """From the first feature of a time, which is the standardised logarithm of its gap."""
    logarithms = gaps.double() * target.scale.deviation[0] + target.scale.mean[0]
    return logarithms.sign() * logarithms.abs().clamp(max=LONGEST).expm1()


class NextTime(NextHead):
    """Gaps run from seconds to months, so it learns their logarithms, by absolute error. That aims at the median."""

    outputs = 1

    def __init__(self, target: Target, features: Features, scores_last: bool) -> None:
        super().__init__(target, features.dropout, scores_last)
        self._target = target
        self.output = nn.Linear(features.width, 1)

    def loss(self, encoded: EncoderOutput, batch: Batch) -> Tensor:
        transitions = self.transitions(encoded, batch)
        return known_errors(self._estimate(transitions), transitions.following[:, 0]).abs().sum()

    def metric_sums(self, encoded: EncoderOutput, batch: Batch) -> MetricSums:
        transitions = self.transitions(encoded, batch, self.scores_last)
        true = transitions.following[:, 0]
        sums = {"gaps": (~true.isnan()).sum()}
        for prefix, gaps in zip(PREFIXES, (self._estimate(transitions), torch.zeros_like(true)), strict=True):
            errors = known_errors(self._predicted_seconds(gaps), seconds(true, self._target))
            sums[f"{prefix}loss"] = known_errors(gaps, true).double().abs().sum()
            sums |= {f"{prefix}squares": errors.square().sum(), f"{prefix}distances": errors.abs().sum()}
        return sums

    def metrics(self, sums: MetricSums) -> Metrics:
        metrics: Metrics = {}
        for prefix in PREFIXES:
            metrics[f"{prefix}mae"] = ratio(sums[f"{prefix}distances"], sums["gaps"])
            metrics[f"{prefix}rmse"] = root(ratio(sums[f"{prefix}squares"], sums["gaps"]))
            metrics[f"{prefix}loss"] = ratio(sums[f"{prefix}loss"], sums["gaps"])
        return metrics

    def predict_next(self, transitions: Transitions, batch: Batch, carried: State) -> tuple[pa.RecordBatch, Tensor]:
        gaps = self._estimate(transitions)
        return pa.record_batch({"prediction": self.decode(gaps[:, None])}), (gaps - transitions.following[:, 0]).abs()

    def guess(self, transitions: Transitions, batch: Batch, carried: State) -> Guess:
        """The day, the week and the year each turn on by the gap."""
        gaps = self._estimate(transitions)
        sines, cosines = transitions.current[:, 1:].double().chunk(2, dim=1)
        phases = sines.atan2(cosines) + 2 * torch.pi * self._predicted_seconds(gaps)[:, None] / sines.new_tensor(CYCLES)
        return Guess(torch.cat([gaps[:, None], phases.sin().to(gaps), phases.cos().to(gaps)], dim=1))

    def decode(self, values: Tensor) -> pa.Array:
        return pa.array(self._predicted_seconds(values[:, 0]).cpu().numpy())

    def _estimate(self, transitions: Transitions) -> Tensor:
        return self.output(transitions.vectors).squeeze(1)

    def _predicted_seconds(self, gaps: Tensor) -> Tensor:
        return seconds(gaps, self._target).clamp(min=0)
