"""`classify`: a label for each sequence, or for each token."""

from collections.abc import Iterable
from functools import reduce
from typing import Any, Literal, Self

import numpy as np
import pyarrow as pa
import torch
from pydantic import NonNegativeFloat, PositiveInt, field_validator
from torch import Tensor

from sparkseq import limits
from sparkseq.columns import arrays
from sparkseq.columns.category import Category, as_text
from sparkseq.columns.column import Column, Per
from sparkseq.columns.vocabulary import FIRST_ID, MISSING, Vocabulary
from sparkseq.columns.weight import Weight
from sparkseq.dataset.batch import Batch
from sparkseq.dataset.preprocessor import Preprocessor
from sparkseq.errors import InputError, suggest
from sparkseq.examples.spec import matching
from sparkseq.tasks.encoder_output import EncoderOutput
from sparkseq.tasks.metrics.ranking import ranking_metrics, score_histogram
from sparkseq.tasks.metrics.spans import Spans, is_bio
from sparkseq.tasks.metrics.sums import PREFIXES, Metrics, MetricSums, add, ratio
from sparkseq.tasks.outputs.labels import Labels, doubles, vocabulary_of
from sparkseq.tasks.outputs.softmax import chunks
from sparkseq.tasks.supervised import Supervised, SupervisedHead
from sparkseq.tasks.task import Features, Head


class Classify(Supervised):
    positive: str | bool | int | None = None
    """Of two classes, the one that `auc` and `average_precision` look for. By default, the last in order."""
    class_weights: Literal["balanced"] | dict[str, NonNegativeFloat] | None = None
    """`balanced` gives each class the same weight in all. A label that a mapping leaves out weighs 1."""
    weight: str | None = None
    """A column with each target's weight in the training loss."""
    max_classes: PositiveInt = limits.CLASSES
    """A target with more labels is refused."""

    @field_validator("class_weights", mode="before")
    @classmethod
    def _labels_as_text(cls, given: Any) -> Any:
        if isinstance(given, dict):
            return {as_text(pa.array([label]))[0].as_py(): weight for label, weight in given.items()}
        if given not in (None, "balanced"):
            raise ValueError(f"expected balanced, or a weight for each label as in {{fraud: 20}}, got {given!r}.")
        return given

    def check(self, inputs: dict[str, Column], bidirectional: bool | None) -> None:
        super().check(inputs, bidirectional)
        if self.weight and matching(self.weight, [*inputs, self.target]):
            raise ValueError(
                f'task.weight: "{self.weight}" is also an input or the target.\n'
                "If it is meant to be both, copy it under another name with {sql: ...}."
            )

    def reading(self) -> dict[str, Any]:
        column = Weight(per="sequence" if self.per == "sequence" else None) if self.weight else None
        return super().reading() | {"weight": self.weight, "weight_column": column}

    def weights_by_class(self, preprocessor: Preprocessor) -> Tensor | None:
        """Scaled so that the mean training target weighs 1."""
        if self.class_weights is None:
            return None
        vocabulary = vocabulary_of(preprocessor)
        counts = np.array(vocabulary.counts, np.float64)
        # A warm start may keep a class that has no example here, and so no share of the weight.
        weights = (counts > 0) / counts.clip(min=1) if self.class_weights == "balanced" else np.ones_like(counts)
        for label, weight in self.class_weights.items() if isinstance(self.class_weights, dict) else ():
            weights[self._class_of(label, vocabulary, "class_weights")] = weight
        if not weights @ counts:
            raise InputError("task.class_weights: every class weighs 0.\nThere is nothing to learn from.")
        return torch.tensor(weights * counts.sum() / (weights @ counts), dtype=torch.float32)

    def _class_of(self, label: str, vocabulary: Vocabulary, key: str) -> int:
        index = vocabulary.encode(pa.array([label], pa.large_string()))[0].as_py() - FIRST_ID
        if index < 0:
            hint = suggest(label, vocabulary.values, "The labels")
            raise InputError(f'task.{key}: "{self.target}" has no label "{label}".\n{hint}')
        return int(index)

    def target_column(self) -> Column:
        return Category(per=self.per, max_vocab=self.max_classes + 1)

    def resolve(self, preprocessor: Preprocessor) -> Self:
        labels = vocabulary_of(preprocessor).values
        if self.positive is None:
            return self.model_copy(update={"positive": labels[1]}) if len(labels) == 2 else self
        if len(labels) != 2:
            raise InputError(f'task.positive: it is for two classes, and "{self.target}" has {len(labels)}.')
        positive = as_text(pa.array([self.positive]))[0].as_py()
        index = self._class_of(positive, vocabulary_of(preprocessor), "positive")
        return self.model_copy(update={"positive": labels[index]})

    def has_spans(self, preprocessor: Preprocessor) -> bool:
        return self.per == "token" and is_bio(vocabulary_of(preprocessor).values)

    def metric_names(self, preprocessor: Preprocessor) -> list[str]:
        # Accuracy would pick the epoch that cares least for the classes that were given weight.
        names = ["macro_f1", "accuracy"] if self.class_weights else ["accuracy", "macro_f1"]
        if len(vocabulary_of(preprocessor).values) == 2:
            names = ["auc", *names, "average_precision"]
        return ["span_f1", *names] if self.has_spans(preprocessor) else names

    def head(self, preprocessor: Preprocessor, features: Features) -> Head:
        return _Head(self.resolve(preprocessor), preprocessor, features)


class _Head(SupervisedHead):
    class_weights: Tensor | None

    def __init__(self, task: Classify, preprocessor: Preprocessor, features: Features) -> None:
        super().__init__(task, features)
        labels = vocabulary_of(preprocessor).values
        self.output, self.outputs = Labels(features.width, preprocessor), len(labels)
        self.positive = None if task.positive is None else labels.index(str(task.positive))
        self.spans = Spans(labels) if task.has_spans(preprocessor) else None
        self.weighted_by = task.weight
        self.register_buffer("class_weights", task.weights_by_class(preprocessor), persistent=False)
        if self.class_weights is not None:
            self.output.bias.data += self.class_weights.clamp(min=1e-3).log()

    def loss(self, encoded: EncoderOutput, batch: Batch) -> Tensor:
        losses = self.output.losses(self.vectors(encoded, batch), self.targets(batch), self.class_weights)
        return losses @ self.at_predictions(batch, self.weighted_by).flatten() if self.weighted_by else losses.sum()

    def metric_sums(self, encoded: EncoderOutput, batch: Batch) -> MetricSums:
        return self.window_sums([(encoded, batch)])

    def window_sums(self, windows: Iterable[tuple[EncoderOutput, Batch]]) -> MetricSums:
        """A span may cross from one window into the next, so spans are counted when all have been read."""
        total: list[MetricSums] = []
        tags, owners = [], []
        for encoded, batch in windows:
            vectors, true = self.vectors(encoded, batch), self.targets(batch).long()
            cues = None if self.output.cue is None else self.at_predictions(batch, self.output.cue)
            guesses = self.output.guesses(true, cues)
            for rows in chunks(len(true), self.outputs):
                sums, ids = self._sums(vectors[rows], true[rows], guesses[rows])
                total = [reduce(add, total, sums)]
                if self.spans:
                    tags.append(ids.cpu())
            if self.spans:
                owners.append(torch.arange(len(batch)).repeat_interleave(batch.scored_lengths))
        if self.spans:
            sequences, order = torch.cat(owners).sort(stable=True)
            true, *answers = torch.cat(tags, dim=1)[:, order]
            lengths = sequences.unique_consecutive(return_counts=True)[1]
            for prefix, ids in zip(PREFIXES, answers, strict=True):
                total[0][f"{prefix}spans"] = self.spans.count(ids, true, lengths)
        return total[0]

    def _sums(self, vectors: Tensor, true: Tensor, guesses: Tensor) -> tuple[MetricSums, Tensor]:
        """With three rows of ids: the true ones, the model's and the baseline's."""
        logits, known = self.output(vectors), true != MISSING
        sums = self.output.metric_sums(logits, true, guesses)
        answers = [ids.where(known, MISSING) for ids in (logits.argmax(dim=1) + FIRST_ID, guesses)]
        for prefix, predicted in zip(PREFIXES, answers, strict=True):
            by_class = (true[known & (predicted == true)], predicted[known], true[known])
            counts = [ids.bincount(minlength=FIRST_ID + self.outputs) for ids in by_class]
            sums[f"{prefix}by_class"] = torch.stack(counts)
        if self.positive is not None:
            margins = logits[known, self.positive] - logits[known, 1 - self.positive]
            is_positive, is_guessed = (ids[known] == FIRST_ID + self.positive for ids in (true, guesses))
            sums["scores"] = score_histogram(margins, is_positive)
            # The baseline has only two scores: it guesses the positive class, or it does not.
            sums["baseline_scores"] = (2 * is_positive + is_guessed).bincount(minlength=4).view(2, 2)
        return sums, torch.stack([true, *answers])

    def metrics(self, sums: MetricSums) -> Metrics:
        metrics = self.output.metrics(sums)
        for prefix in PREFIXES:
            right, predicted, true = sums[f"{prefix}by_class"]
            f1 = 2 * right / (predicted + true).clamp(min=1)
            own = {"macro_f1": ratio(f1.sum(), (predicted + true > 0).sum())}
            if self.positive is not None:
                own |= ranking_metrics(sums[f"{prefix}scores"])
            if self.spans:
                own["span_f1"] = ratio(2 * sums[f"{prefix}spans"][0], sums[f"{prefix}spans"][1:].sum())
            metrics |= {prefix + name: score for name, score in own.items()}
        return metrics

    def predict(self, encoded: EncoderOutput, batch: Batch, per: Per) -> pa.RecordBatch:
        probabilities = self.output(self.vectors(encoded, batch)).double().softmax(dim=1)
        probability, classes = probabilities.max(dim=1)
        sizes = np.full(len(classes), self.outputs)
        return pa.record_batch(
            {
                "prediction": self.output.named(classes),
                "probability": doubles(probability),
                "probabilities": arrays.nest(doubles(probabilities), sizes),
            }
        )
