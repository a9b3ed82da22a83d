"""An output layer over a vocabulary."""

import pyarrow as pa
import torch
from torch import Tensor, nn
from torch.nn import functional

from sparkseq.columns.vocabulary import FIRST_ID, MISSING, UNSEEN, Vocabulary
from sparkseq.dataset.encoding import Encoding
from sparkseq.tasks.tally import Metrics, Tally, ratio


def vocabulary_of(encoding: Encoding) -> Vocabulary:
    vocabulary = encoding.codecs[encoding.recipe.target]
    assert isinstance(vocabulary, Vocabulary)
    return vocabulary


def labels_of(encoding: Encoding) -> pa.Array:
    """The labels in the target's own type."""
    return vocabulary_of(encoding).array.cast(pa.type_for_alias(encoding.recipe.label_type))


class Labels(nn.Linear):
    """A logit for each label of the training split, starting from how common each is.

    Targets are ids. A missing one counts for nothing. An unseen one counts as wrong, and has no loss.
    """

    baseline: Tensor

    def __init__(self, width: int, encoding: Encoding) -> None:
        vocabulary = vocabulary_of(encoding)
        super().__init__(width, len(vocabulary.values))
        self.labels = labels_of(encoding)
        counts = torch.tensor(vocabulary.counts, dtype=torch.float64)
        self.bias.data.copy_(counts.log() - counts.log().mean())
        self.cue = encoding.lookup.cue if encoding.lookup else None
        guesses = encoding.lookup.labels if encoding.lookup else int(counts.argmax())
        self.register_buffer("baseline", torch.tensor(guesses), persistent=False)

    def loss(self, logits: Tensor, ids: Tensor) -> Tensor:
        return self.losses(logits, ids).sum()

    def losses(self, logits: Tensor, ids: Tensor, class_weights: Tensor | None = None) -> Tensor:
        classes = (ids.long() - FIRST_ID).clamp(min=-1)
        return functional.cross_entropy(logits, classes, class_weights, ignore_index=-1, reduction="none")

    def tally(self, logits: Tensor, ids: Tensor, cues: Tensor | None) -> Tally:
        guesses = self.baseline if cues is None else self.baseline[cues]
        return {
            "loss": self.loss(logits, ids),
            "targets": (ids != MISSING).sum(),
            "unseen_targets": (ids == UNSEEN).sum(),
            "right": (logits.argmax(dim=1) + FIRST_ID == ids).sum(),
            "baseline_right": (guesses + FIRST_ID == ids).sum(),
        }

    def metrics(self, tally: Tally) -> Metrics:
        return {
            "accuracy": ratio(tally["right"], tally["targets"]),
            "baseline_accuracy": ratio(tally["baseline_right"], tally["targets"]),
            "loss": ratio(tally["loss"], tally["targets"] - tally["unseen_targets"]),
            "unseen_target_rate": ratio(tally["unseen_targets"], tally["targets"]),
        }

    def named(self, classes: Tensor) -> pa.Array:
        """The labels of these classes, in the target's own type."""
        return self.labels.take(classes.flatten().cpu().numpy())


def doubles(values: Tensor) -> pa.Array:
    return pa.array(values.flatten().double().cpu().numpy())
