"""`multilabel`: any number of labels for each sequence."""

from collections.abc import Iterator, Set
from typing import Any, Literal, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pydantic
import torch
from pydantic import PositiveInt
from torch import Tensor, nn
from torch.nn import functional

from sparkseq import limits
from sparkseq.columns import arrays
from sparkseq.columns.category import Category
from sparkseq.columns.column import Per
from sparkseq.columns.vocabulary import FIRST_ID, MISSING, UNSEEN
from sparkseq.dataset.bags import Bags
from sparkseq.dataset.batch import Batch
from sparkseq.dataset.documents import Baseline
from sparkseq.dataset.preprocessor import Preprocessor
from sparkseq.dataset.statistics import DatasetStatistics
from sparkseq.errors import InputError
from sparkseq.examples.fields import Field
from sparkseq.settings import added_key
from sparkseq.tasks.answers import Answers
from sparkseq.tasks.encoder_output import EncoderOutput
from sparkseq.tasks.figures import MOST_LABELS, Figure, ScoreTable
from sparkseq.tasks.head import Features, Head
from sparkseq.tasks.metrics.sums import PREFIXES, Metrics, MetricSums, macro_f1, ratio
from sparkseq.tasks.outputs.labels import doubles
from sparkseq.tasks.outputs.thresholds import fit_thresholds, probability_counts
from sparkseq.tasks.supervised import Supervised, SupervisedHead
from sparkseq.tasks.target import Target


class Multilabel(Supervised):
    prediction_keys = ("threshold", "fit_thresholds")
    higher_is_better = ("micro_f1", "macro_f1")
    plain_metrics = ("micro_f1",)

    per: Literal["sequence"] = "sequence"
    threshold: float = pydantic.Field(0.5, gt=0, lt=1)
    """A label is predicted when its probability is at least this."""
    fit_thresholds: bool | None = added_key(None)
    """Whether each label gets the threshold that does best on the validation split, in place of `threshold`. Default:
    true, unless `threshold` is set."""
    max_classes: PositiveInt = limits.CLASSES
    """The most classes that the target may have. More are refused."""

    def continuing(self, source: Self, target: Target, given: Set[str]) -> Self:
        if "threshold" in given:  # It would have no effect if the run inherited `fit_thresholds`.
            given = given | {"fit_thresholds"}
        return super().continuing(source, target, given)

    def for_new_run(self) -> Self:
        is_open = self.fit_thresholds is None and "threshold" not in self.model_fields_set
        return self.model_copy(update={"fit_thresholds": True}) if is_open else self

    def fields(self) -> list[Field]:
        # One label more than the limit is kept, which shows `check_data` that there are too many.
        return [self.target_field(Category(per="sequence", max_vocab=self.max_classes + 1), is_set=True)]

    def check_data(self, target: Target) -> None:
        if not any(target.vocabulary.counts):
            raise InputError(
                f'{self.section}.target: every list in "{self.target}" is empty in the training split.\n'
                "There is nothing to learn from. Check the column."
            )
        if target.vocabulary.values in (["0", "1"], ["false", "true"]):
            raise InputError(
                f'{self.section}.target: "{self.target}" has only {" and ".join(target.vocabulary.values)} in its '
                "lists, so it seems to hold a flag for each label.\n"
                'List the labels that apply instead, by name or by number, as in ["joy", "surprise"] or [3, 17].'
            )
        if fragment := next((label for label in target.vocabulary.values if label.startswith(("['", '["'))), None):
            raise InputError(
                f'{self.section}.target: "{self.target}" has the label {fragment}, which seems to be a piece of a list '
                "that was saved as text.\nParse the text as a list: in pandas, with ast.literal_eval."
            )
        if len(target.vocabulary.values) > self.max_classes:
            raise InputError(
                f'{self.section}.target: "{self.target}" has more than {self.max_classes:,} labels, which is the '
                f"limit.\nTo raise it, set {self.section}.max_classes."
            )

    def fit_baseline(self, statistics: DatasetStatistics, preprocessor: Preprocessor) -> Baseline:
        """With the vocabulary's counts, this gives each label's frequency."""
        return {"sequences": statistics.known_targets()[self.target]}

    def metric_names(self, target: Target) -> list[str]:
        return ["micro_f1", "macro_f1"]

    def gradient_deviation(self, target: Target) -> float:
        shares = np.array(target.vocabulary.counts) / target.baseline["sequences"]
        return float(np.sqrt(shares @ (1 - shares)))

    def head(self, target: Target, features: Features) -> Head:
        return _Head(self, target, features)

    def baseline_in_words(self, target: Target) -> str:
        return "the commonest labels, as many as give the best micro_f1 in training"

    def advice(self, metric: str, wins: bool, scores: dict[str, Any]) -> Iterator[str]:
        if not self.fit_thresholds:
            yield f"If the recall is far below the precision, lower {self.section}.threshold."
        yield from super().advice(metric, wins, scores)

    def answers(self, target: Target, batch: Batch, predictions: pa.RecordBatch) -> Answers:
        """Each set as one text, with its labels in the vocabulary's order."""
        has_label, is_known = _indicators(batch, target)
        true = _as_text(_label_lists(has_label, target.vocabulary.array))
        true = arrays.pick(true, np.where(is_known.numpy(), np.arange(len(batch)), -1))
        one_each = np.ones(len(batch), np.int64)
        predicted = _as_text(predictions["prediction"])
        return Answers(batch, predictions, arrays.nest(true, one_each), arrays.nest(predicted, one_each))

    def figures(self, target: Target, answers: list[Answers]) -> list[Figure]:
        counts = torch.zeros(3, len(target.vocabulary.values), dtype=torch.long)
        for own in answers:
            has_label, is_known = _indicators(own.batch, target)
            lists = own.predictions["prediction"]
            is_predicted = torch.zeros_like(has_label)
            labels = arrays.to_numpy(pc.index_in(lists.flatten(), value_set=target.labels))
            is_predicted[arrays.owners_of(arrays.lengths_of(lists)).tolist(), labels.tolist()] = True
            counts += _counts(is_predicted, has_label, is_known)
        rows: dict[str, list[float | int | None]] = {}
        for index in counts[2].argsort(descending=True, stable=True)[:MOST_LABELS].tolist():
            right, predicted, true = counts[:, index]
            scores = [ratio(right, predicted), ratio(right, true), ratio(2 * right, predicted + true)]
            rows[target.vocabulary.values[index]] = [int(true), *scores]
        return [ScoreTable("The commonest labels", ["sequences", "precision", "recall", "F1"], rows)]


class _Head(SupervisedHead):
    """A logit for each label, starting from how common it is, and trained by binary cross-entropy."""

    prior_logits: Tensor
    baseline: Tensor
    thresholds: Tensor

    def __init__(self, task: Multilabel, target: Target, features: Features) -> None:
        super().__init__(task, features)
        self._target = target
        self._labels = target.labels
        self.outputs = len(self._labels)
        self.wants_calibration = bool(task.fit_thresholds)
        thresholds = torch.full((self.outputs,), task.threshold, dtype=torch.float64)
        self.register_buffer("thresholds", thresholds, persistent=self.wants_calibration)
        counts = torch.tensor(target.vocabulary.counts, dtype=torch.float64)
        sequences = target.baseline["sequences"]
        prior_logits = ((counts + 0.5) / (sequences + 1)).logit().float()
        self.register_buffer("prior_logits", prior_logits, persistent=False)
        self.register_buffer("baseline", _best_constant_guess(counts, sequences), persistent=False)
        self.output = nn.Linear(features.width, self.outputs)
        self.output.bias.data.copy_(prior_logits)

    def loss(self, encoded: EncoderOutput, batch: Batch) -> Tensor:
        return _loss(self.output(self.vectors(encoded, batch)), *_indicators(batch, self._target))

    def metric_sums(self, encoded: EncoderOutput, batch: Batch) -> MetricSums:
        has_label, is_known = _indicators(batch, self._target)
        logits = self.output(self.vectors(encoded, batch))
        probabilities = logits.double().sigmoid()
        sums = {
            "targets": is_known.sum(),
            "unseen_labels": (_bags(batch, self._target).ids == UNSEEN).sum(),
            "loss": _loss(logits, has_label, is_known),
            "baseline_loss": _loss(self.prior_logits.expand_as(logits), has_label, is_known),
            "by_label": _counts(probabilities >= self.thresholds, has_label, is_known),
            "baseline_by_label": _counts(self.baseline.expand_as(logits), has_label, is_known),
        }
        if self.wants_calibration:
            sums["by_probability"] = probability_counts(probabilities, has_label, is_known)
        return sums

    def calibrate(self, sums: MetricSums) -> None:
        if self.wants_calibration and (fitted := fit_thresholds(sums["by_probability"].cpu())) is not None:
            self.thresholds.copy_(fitted)

    def fitted(self) -> dict[str, Any]:
        by_label = dict(zip(self._target.vocabulary.values, self.thresholds.tolist(), strict=True))
        return {"thresholds": by_label} if self.wants_calibration else {}

    def metrics(self, sums: MetricSums) -> Metrics:
        """A label that training never saw counts as missed in `micro_f1`, and is in no other metric."""
        metrics: Metrics = {}
        unseen = sums["unseen_labels"]
        for prefix in PREFIXES:
            right, predicted, true = sums[f"{prefix}by_label"]
            metrics[f"{prefix}micro_f1"] = ratio(2 * right.sum(), predicted.sum() + true.sum() + unseen)
            metrics[f"{prefix}macro_f1"] = macro_f1(right, predicted, true)
            metrics[f"{prefix}loss"] = ratio(sums[f"{prefix}loss"], sums["targets"])
        return metrics | {"unseen_target_rate": ratio(unseen, true.sum() + unseen)}

    def scores(self, encoded: EncoderOutput, batch: Batch) -> Tensor:
        return self.output(self.vectors(encoded, batch))

    def predict(self, encoded: EncoderOutput, batch: Batch, per: Per) -> pa.RecordBatch:
        probabilities = self.output(self.vectors(encoded, batch)).double().sigmoid()
        return pa.record_batch(
            {
                "prediction": _label_lists(probabilities >= self.thresholds, self._labels),
                "probabilities": arrays.nest(doubles(probabilities), np.full(len(probabilities), self.outputs)),
            }
        )


def _bags(batch: Batch, target: Target) -> Bags:
    bags = batch.columns[target.name]
    assert isinstance(bags, Bags)
    return bags


def _indicators(batch: Batch, target: Target) -> tuple[Tensor, Tensor]:
    """(batch, labels): whether each sequence has each label. And (batch,): whether its list is there at all."""
    bags = _bags(batch, target)
    rows = torch.arange(len(bags.values), device=bags.ids.device)
    owners = rows.repeat_interleave(bags.values.flatten(), output_size=len(bags.ids))
    has_id = rows.new_zeros((len(rows), FIRST_ID + len(target.vocabulary.values)), dtype=torch.bool)
    has_id[owners, bags.ids.long()] = True
    return has_id[:, FIRST_ID:], ~has_id[:, MISSING]


def _loss(logits: Tensor, has_label: Tensor, is_known: Tensor) -> Tensor:
    """Summed over the labels, and over the sequences whose list is known."""
    losses = functional.binary_cross_entropy_with_logits(logits, has_label.to(logits.dtype), reduction="none")
    return losses.sum(dim=1).where(is_known, 0).sum()


def _counts(is_predicted: Tensor, has_label: Tensor, is_known: Tensor) -> Tensor:
    """(3, labels): the right predictions of each label, all its predictions, and its true cases."""
    is_predicted = is_predicted & is_known[:, None]
    return torch.stack([is_predicted & has_label, is_predicted, has_label]).sum(dim=1)


def _best_constant_guess(counts: Tensor, sequences: int) -> Tensor:
    """(labels,): true for the commonest labels, as many of them as give the best micro F1 on these counts."""
    descending, order = counts.sort(descending=True, stable=True)
    f1 = 2 * descending.cumsum(0) / (sequences * torch.arange(1, len(counts) + 1) + counts.sum())
    return order.argsort() <= f1.argmax()


def _label_lists(is_chosen: Tensor, labels: pa.Array) -> pa.Array:
    chosen = is_chosen.cpu().numpy()
    return arrays.nest(labels.take(chosen.nonzero()[1]), chosen.sum(axis=1))


def _as_text(lists: pa.Array) -> pa.Array:
    text = pc.binary_join(lists.cast(pa.large_list(pa.large_string())), pa.scalar(", ", pa.large_string()))
    return pc.if_else(pc.equal(text, ""), "(none)", text)
