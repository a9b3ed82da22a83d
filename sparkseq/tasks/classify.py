"""`classify`: a label for each sequence, or for each token."""

from typing import Self

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from sparkseq.columns import arrays
from sparkseq.columns.category import Category, as_text
from sparkseq.columns.column import Column
from sparkseq.columns.vocabulary import FIRST_ID, MISSING
from sparkseq.dataset.batch import Batch
from sparkseq.dataset.encoding import Encoding
from sparkseq.dataset.survey import CLASS_LIMIT
from sparkseq.errors import InputError, suggest
from sparkseq.nn import Padded
from sparkseq.tasks.labels import Labels, doubles, vocabulary_of
from sparkseq.tasks.ranking import ranking_metrics, score_histogram
from sparkseq.tasks.spans import Spans, is_bio
from sparkseq.tasks.supervised import Supervised, SupervisedHead
from sparkseq.tasks.tally import Metrics, Tally, ratio
from sparkseq.tasks.task import Features, Head


class Classify(Supervised):
    positive: str | bool | int | None = None
    """Of two classes, the one that `auc` and `average_precision` look for. By default, the last in order."""

    def target_column(self) -> Column:
        return Category(per=self.per, max_vocab=CLASS_LIMIT + 1)

    def resolve(self, encoding: Encoding) -> Self:
        labels = vocabulary_of(encoding).values
        if self.positive is None:
            return self.model_copy(update={"positive": labels[1]}) if len(labels) == 2 else self
        if len(labels) != 2:
            raise InputError(f'task.positive: it is for two classes, and "{self.target}" has {len(labels)}.')
        positive = as_text(pa.array([self.positive]))[0].as_py()
        if positive not in labels:
            hint = suggest(positive, labels, "The labels")
            raise InputError(f'task.positive: "{self.target}" has no label "{positive}".\n{hint}')
        return self.model_copy(update={"positive": positive})

    def has_spans(self, encoding: Encoding) -> bool:
        return self.per == "token" and is_bio(vocabulary_of(encoding).values)

    def metric_names(self, encoding: Encoding) -> list[str]:
        names = ["accuracy", "macro_f1"]
        if len(vocabulary_of(encoding).values) == 2:
            names = ["auc", *names, "average_precision"]
        return ["span_f1", *names] if self.has_spans(encoding) else names

    def head(self, encoding: Encoding, features: Features) -> Head:
        return _Head(self.resolve(encoding), encoding, features)


class _Head(SupervisedHead):
    def __init__(self, task: Classify, encoding: Encoding, features: Features) -> None:
        super().__init__(task, features)
        labels = vocabulary_of(encoding).values
        self.output, self.outputs = Labels(features.width, encoding), len(labels)
        self.positive = None if task.positive is None else labels.index(str(task.positive))
        self.spans = Spans(labels) if task.has_spans(encoding) else None

    def loss(self, encoded: Padded, batch: Batch) -> Tensor:
        return self.output.loss(self.output(self.vectors(encoded)), self.targets(batch))

    def tally(self, encoded: Padded, batch: Batch) -> Tally:
        logits, true = self.output(self.vectors(encoded)), self.targets(batch).long()
        cues = None if self.output.cue is None else batch.columns[self.output.cue].to_ragged().values
        known = true != MISSING
        predicted = (logits.argmax(dim=1) + FIRST_ID).where(known, MISSING)
        tally = self.output.tally(logits, true, cues)
        by_class = (true[known & (predicted == true)], predicted[known], true[known])
        tally["by_class"] = torch.stack([ids.bincount(minlength=FIRST_ID + self.outputs) for ids in by_class])
        if self.positive is not None:
            margins = logits[known, self.positive] - logits[known, 1 - self.positive]
            tally["scores"] = score_histogram(margins, true[known] == FIRST_ID + self.positive)
        if self.spans:
            tally["spans"] = self.spans.count(predicted, true, batch.lengths)
        return tally

    def metrics(self, tally: Tally) -> Metrics:
        right, predicted, true = tally["by_class"]
        f1 = 2 * right / (predicted + true).clamp(min=1)
        metrics = self.output.metrics(tally) | {"macro_f1": ratio(f1.sum(), (predicted + true > 0).sum())}
        if self.positive is not None:
            metrics |= ranking_metrics(tally["scores"])
        if self.spans:
            metrics["span_f1"] = ratio(2 * tally["spans"][0], tally["spans"][1:].sum())
        return metrics

    def predict(self, encoded: Padded, batch: Batch) -> pa.RecordBatch:
        probabilities = self.output(self.vectors(encoded)).double().softmax(dim=1)
        probability, classes = probabilities.max(dim=1)
        sizes = np.full(len(classes), self.outputs)
        return pa.record_batch(
            {
                "prediction": self.output.named(classes),
                "probability": doubles(probability),
                "probabilities": arrays.nest(doubles(probabilities), sizes),
            }
        )
