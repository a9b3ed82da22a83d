"""An output layer over a vocabulary."""

import numpy as np
import pyarrow as pa
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from sparkseq.columns import arrays
from sparkseq.columns.vocabulary import FIRST_ID, MISSING, UNSEEN
from sparkseq.errors import InputError
from sparkseq.tasks.metrics.sums import Metrics, MetricSums, ratio
from sparkseq.tasks.outputs.lookup import Lookup
from sparkseq.tasks.outputs.softmax import cross_entropy
from sparkseq.tasks.target import Target


def check_labels(target: Target) -> None:
    if len(target.vocabulary.values) < 2:
        raise InputError(
            f'{target.field.key}: "{target.name}" has fewer than two values in the training split.\n'
            "There is nothing to tell apart. Check the column, and any min_count or max_vocab on it."
        )


def smoothed(counts: list[int]) -> NDArray[np.float64]:
    """The counts, with none at 0. A warm start keeps labels that its own training split does not have.

    Those share as much as the labels seen once have, which is Good and Turing's estimate, and each gets under 1.
    """
    own = np.array(counts, np.float64)
    each = max(counts.count(1), 1) / max(counts.count(0), 1)
    return np.where(own > 0, own, min(each, 0.5))


def surprises(counts: NDArray[np.float64]) -> Tensor:
    """Each class's loss under the baseline, which knows only how common each is."""
    return torch.tensor(np.log(counts.sum() / counts), dtype=torch.float32)


class LabelLayer(nn.Module):
    """A logit for each label of the training split.

    Targets are ids. A missing one counts for nothing. An unseen one counts as wrong, and has no loss.
    """

    bias: nn.Parameter
    baseline: Tensor
    surprises: Tensor

    def _take_labels(self, target: Target) -> None:
        self.labels = target.labels
        self.has_end = bool(target.field.end)
        counts = torch.from_numpy(smoothed(target.vocabulary.counts))
        lookup = Lookup.of(target)
        self.cue = lookup.cue if lookup else None
        guesses = lookup.labels if lookup else int(counts.argmax())
        self.register_buffer("baseline", torch.tensor(guesses), persistent=False)
        self.register_buffer("surprises", surprises(counts.numpy()), persistent=False)

    def guesses(self, ids: Tensor, cues: Tensor | None) -> Tensor:
        """The baseline's id for each of these targets."""
        return (self.baseline.expand(len(ids)) if cues is None else self.baseline[cues]) + FIRST_ID

    def sums(self, losses: Tensor, predicted: Tensor, ids: Tensor, guesses: Tensor) -> MetricSums:
        """From each target's loss and the class that is predicted for it."""
        classes = classes_of(ids)
        return {
            "loss": losses.sum(),
            "baseline_loss": self.surprises[classes].where(classes >= 0, 0).sum(),
            "targets": (ids != MISSING).sum(),
            "unseen_targets": (ids == UNSEEN).sum(),
            "right": ((predicted == classes) & (classes >= 0)).sum(),
            "baseline_right": (guesses == ids).sum(),
        }

    def metrics(self, sums: MetricSums) -> Metrics:
        return {
            "accuracy": ratio(sums["right"], sums["targets"]),
            "baseline_accuracy": ratio(sums["baseline_right"], sums["targets"]),
            "loss": ratio(sums["loss"], sums["targets"] - sums["unseen_targets"]),
            "baseline_loss": ratio(sums["baseline_loss"], sums["targets"] - sums["unseen_targets"]),
            "unseen_target_rate": ratio(sums["unseen_targets"], sums["targets"]),
        }

    def named(self, classes: Tensor) -> pa.Array:
        """The labels of these classes, in the target's own type. The class -1 is null."""
        return arrays.pick(self.labels, classes.flatten().cpu().numpy())


class Labels(nn.Linear, LabelLayer):
    """With weights of its own. It starts from how common each label is."""

    def __init__(self, width: int, target: Target) -> None:
        super().__init__(width, len(target.vocabulary.values))
        self._take_labels(target)
        counts = torch.from_numpy(smoothed(target.vocabulary.counts))
        self.bias.data.copy_(counts.log() - counts.log().mean())

    def losses(
        self, vectors: Tensor, ids: Tensor, class_weights: Tensor | None = None, shift: Tensor | None = None
    ) -> Tensor:
        return cross_entropy(self, vectors, classes_of(ids), class_weights, shift=shift)

    @torch.no_grad()
    def rescale(self, slope: float) -> None:
        """Multiply every logit."""
        self.weight.mul_(slope)
        self.bias.mul_(slope)

    def metric_sums(self, logits: Tensor, ids: Tensor, guesses: Tensor) -> MetricSums:
        losses = functional.cross_entropy(logits, classes_of(ids), ignore_index=-1, reduction="none")
        return self.sums(losses, logits.argmax(dim=1), ids, guesses)


def classes_of(ids: Tensor) -> Tensor:
    """-1 for what is no label."""
    return (ids.long() - FIRST_ID).clamp(min=-1)


def doubles(values: Tensor) -> pa.Array:
    return pa.array(values.flatten().double().cpu().numpy())
