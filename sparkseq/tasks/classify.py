"""`classify`: a label for each sequence, or for each token."""

from collections.abc import Iterable, Iterator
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
from sparkseq.dataset.documents import Baseline
from sparkseq.dataset.preprocessor import Preprocessor
from sparkseq.dataset.statistics import DatasetStatistics
from sparkseq.errors import InputError, suggest
from sparkseq.examples.fields import Field
from sparkseq.examples.spec import DataSpec, matching
from sparkseq.settings import added_key
from sparkseq.tasks.answers import Answers
from sparkseq.tasks.encoder_output import EncoderOutput
from sparkseq.tasks.figures import Figure, deciles, lift
from sparkseq.tasks.head import Features, Head
from sparkseq.tasks.metrics.ranking import bin_margins, ranking_metrics, score_histogram
from sparkseq.tasks.metrics.reliability import calibration_error
from sparkseq.tasks.metrics.spans import Spans, is_bio
from sparkseq.tasks.metrics.sums import PREFIXES, Metrics, MetricSums, add, macro_f1, ratio
from sparkseq.tasks.outputs.calibration import fit_margins, fit_temperature, tempered_losses
from sparkseq.tasks.outputs.labels import Labels, check_labels, doubles
from sparkseq.tasks.outputs.lookup import Lookup, fit_lookup
from sparkseq.tasks.outputs.softmax import chunks
from sparkseq.tasks.supervised import Supervised, SupervisedHead
from sparkseq.tasks.target import Target


class Classify(Supervised):
    has_class_probabilities = True
    higher_is_better = ("accuracy", "macro_f1", "span_f1", "auc", "average_precision")
    lower_is_better = ("brier", "calibration_error")
    plain_metrics = ("accuracy",)

    positive: str | bool | int | None = None
    """The positive class of a binary target, for `positive_probability`, `auc` and `average_precision`. Default: the
    later in sorted order."""
    class_weights: Literal["balanced"] | dict[str, NonNegativeFloat] | None = None
    """Weights for the classes in the training loss. `balanced` gives each class the same total weight. A mapping,
    such as `{fraud: 20}`, leaves other labels at 1."""
    weight: str | None = None
    """A column with each target's weight in the training loss."""
    calibrate: bool | None = added_key(None)
    """Whether to calibrate the probabilities on the validation split. Default: true, but false with `per: token` or
    with `weight`."""
    max_classes: PositiveInt = limits.CLASSES
    """The most classes that the target may have. More are refused."""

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
                f'{self.section}.weight: "{self.weight}" is also an input or the target.\n'
                "If it is meant to be both, copy it under another name with {sql: ...}."
            )

    def fields(self) -> list[Field]:
        # One class more than the limit is kept, which shows `check_data` that there are too many.
        target = self.target_field(Category(per=self.per, max_vocab=self.max_classes + 1))
        if not self.weight:
            return [target]
        column = Weight(per="sequence" if self.per == "sequence" else None)
        return [target, Field(self.weight, "weight", column, self.section, weighs=(self.target,))]

    def paired_input(self, spec: DataSpec) -> str | None:
        if self.per == "sequence":
            return None
        categories = (name for name, column in spec.inputs.items() if isinstance(column, Category))
        return next(filter(spec.is_aligned, categories), None)

    def check_data(self, target: Target) -> None:
        check_labels(target)
        if len(target.vocabulary.values) > self.max_classes:
            raise InputError(
                f'{self.section}.target: "{self.target}" has more than {self.max_classes:,} classes, which is the '
                f"limit.\nIf it is a quantity, set {self.section}.type to regress. To raise the limit, set "
                f"{self.section}.max_classes."
            )

    def fit_baseline(self, statistics: DatasetStatistics, preprocessor: Preprocessor) -> Baseline:
        return fit_lookup(self.target, statistics, preprocessor)

    def weights_by_class(self, target: Target) -> Tensor | None:
        """Scaled so that the mean training target weighs 1."""
        if self.class_weights is None:
            return None
        vocabulary = target.vocabulary
        counts = np.array(vocabulary.counts, np.float64)
        # A warm start may keep a class that has no example here, and so no share of the weight.
        weights = (counts > 0) / counts.clip(min=1) if self.class_weights == "balanced" else np.ones_like(counts)
        if isinstance(self.class_weights, dict):
            for label, weight in self.class_weights.items():
                weights[self._class_of(label, vocabulary, "class_weights")] = weight
        if not weights @ counts:
            raise InputError(f"{self.section}.class_weights: every class weighs 0.\nThere is nothing to learn from.")
        return torch.tensor(weights * counts.sum() / (weights @ counts), dtype=torch.float32)

    def _class_of(self, label: str, vocabulary: Vocabulary, key: str) -> int:
        index = vocabulary.encode(pa.array([label], pa.large_string()))[0].as_py() - FIRST_ID
        if index < 0:
            hint = suggest(label, vocabulary.values, "The labels")
            raise InputError(f'{self.section}.{key}: "{self.target}" has no label "{label}".\n{hint}')
        return int(index)

    def resolve(self, target: Target) -> Self:
        labels = target.vocabulary.values
        if self.positive is None:
            return self.model_copy(update={"positive": labels[1]}) if len(labels) == 2 else self
        if len(labels) != 2:
            raise InputError(f'{self.section}.positive: it is for two classes, and "{self.target}" has {len(labels)}.')
        positive = as_text(pa.array([self.positive]))[0].as_py()
        index = self._class_of(positive, target.vocabulary, "positive")
        return self.model_copy(update={"positive": labels[index]})

    def for_new_run(self) -> Self:
        # Row weights may stand for rows that were sampled away. Unweighted validation rows would undo them.
        default = self.per == "sequence" and not self.weight
        return self.model_copy(update={"calibrate": default}) if self.calibrate is None else self

    @property
    def has_weighted_logits(self) -> bool:
        """Whether class weights shift the output layer's logits, as in what was stored without `calibrate`."""
        return self.calibrate is None

    def has_spans(self, target: Target) -> bool:
        return self.per == "token" and is_bio(target.vocabulary.values)

    def metric_names(self, target: Target) -> list[str]:
        # Accuracy would pick the epoch that cares least for the classes that were given weight.
        names = ["macro_f1", "accuracy"] if self.class_weights else ["accuracy", "macro_f1"]
        if len(target.vocabulary.values) == 2:
            names = ["auc", *names, "average_precision", "brier", "calibration_error"]
        return ["span_f1", *names] if self.has_spans(target) else names

    def gradient_deviation(self, target: Target) -> float:
        """For two classes with no weights, the deviation of the label."""
        shares = np.array(target.vocabulary.counts) / sum(target.vocabulary.counts)
        weights = self.weights_by_class(target)
        weighted = shares if weights is None else shares * weights.numpy()
        distances = 1 - 2 * weighted + weighted @ weighted
        return float(np.sqrt((weighted**2 / shares.clip(min=1e-12)) @ distances / 2))

    def head(self, target: Target, features: Features) -> Head:
        return _Head(self.resolve(target), target, features)

    def adapt_head(self, head: Head, source: Self, target: Target) -> None:
        assert isinstance(head, _Head)
        weights = source.weights_by_class(target)
        if weights is not None and source.has_weighted_logits and not self.has_weighted_logits:
            head.output.bias.data -= _shift_of(weights).to(head.output.bias)

    def baseline_in_words(self, target: Target) -> str:
        lookup = Lookup.of(target)
        return f"the commonest label for each value of {lookup.cue}" if lookup else "the commonest label"

    def figures(self, target: Target, answers: list[Answers]) -> list[Figure]:
        figures = super().figures(target, answers)
        positive = self.resolve(target).positive
        bins = None if positive is None else deciles(answers, target.vocabulary, str(positive))
        return [*figures, bins, lift(bins)] if bins else figures

    def advice(self, metric: str, wins: bool, scores: dict[str, Any]) -> Iterator[str]:
        key = f"{self.section}.class_weights"
        if self.class_weights and wins:
            yield f"Class weights give up accuracy for the rare classes. If it matters more, remove {key}."
            return
        yield from super().advice(metric, wins, scores)
        if not self.class_weights:
            yield f"If a class is rare, set {key} to balanced."
        if metric == f"{self.metric_prefix}accuracy":
            fairer = "auc" if f"{self.metric_prefix}auc" in scores else "macro_f1"
            yield f"To count rare classes in picking the epoch, set train.metric to {self.metric_prefix}{fairer}."


def _shift_of(class_weights: Tensor) -> Tensor:
    """What a weighted loss adds to the best logits. Nothing is learned of a class that weighs 0, so it has none."""
    return class_weights.log().where(class_weights > 0, 0)


class _Head(SupervisedHead):
    """The output layer gives the logits of the true probabilities. Class weights shift them in the loss alone."""

    optional_columns = ("positive_probability",)
    class_weights: Tensor | None
    shift: Tensor | None
    """None without class weights, and where the output layer's own logits have the shift."""

    def __init__(self, task: Classify, target: Target, features: Features) -> None:
        super().__init__(task, features)
        labels = target.vocabulary.values
        self.output = Labels(features.width, target)
        self.outputs = len(labels)
        self.positive = None if task.positive is None else labels.index(str(task.positive))
        self.spans = Spans(labels) if task.has_spans(target) else None
        self.weighted_by = task.weight
        self._gives_positive = task.calibrate is not None  # A model that was stored without the column stays so.
        weights = task.weights_by_class(target)
        shift = None if weights is None or task.has_weighted_logits else _shift_of(weights)
        self.register_buffer("class_weights", weights, persistent=False)
        self.register_buffer("shift", shift, persistent=False)
        if weights is not None:
            self.output.bias.data += weights.clamp(min=1e-3).log() - (0 if shift is None else shift)
        learned = self.outputs if weights is None else int(weights.count_nonzero())
        self.wants_calibration = bool(task.calibrate) and learned > 1

    def loss(self, encoded: EncoderOutput, batch: Batch) -> Tensor:
        losses = self.output.losses(self.vectors(encoded, batch), self.targets(batch), self.class_weights, self.shift)
        if not self.weighted_by:
            return losses.sum()
        return losses @ self.at_predictions(batch, self.weighted_by).flatten().nan_to_num()  # NaN with no target.

    def metric_sums(self, encoded: EncoderOutput, batch: Batch) -> MetricSums:
        return self.window_sums([(encoded, batch)])

    def window_sums(self, windows: Iterable[tuple[EncoderOutput, Batch]]) -> MetricSums:
        """A span may cross from one window into the next, so spans are counted when all have been read."""
        total: MetricSums = {}
        tags, owners = [], []
        for encoded, batch in windows:
            vectors, true = self.vectors(encoded, batch), self.targets(batch).long()
            cues = None if self.output.cue is None else self.at_predictions(batch, self.output.cue)
            guesses = self.output.guesses(true, cues)
            for rows in chunks(len(true), self.outputs):
                sums, ids = self._sums(vectors[rows], true[rows], guesses[rows])
                total = add(sums, total) if total else sums
                if self.spans:
                    tags.append(ids.cpu())
            if self.spans:
                owners.append(torch.arange(len(batch)).repeat_interleave(batch.scored_lengths))
        if self.spans:
            sequences, order = torch.cat(owners).sort(stable=True)
            true, *answers = torch.cat(tags, dim=1)[:, order]
            lengths = sequences.unique_consecutive(return_counts=True)[1]
            for prefix, ids in zip(PREFIXES, answers, strict=True):
                total[f"{prefix}spans"] = self.spans.count(ids, true, lengths)
        return total

    def _sums(self, vectors: Tensor, true: Tensor, guesses: Tensor) -> tuple[MetricSums, Tensor]:
        """With three rows of ids: the true ones, the model's and the baseline's."""
        logits, known = self.output(vectors), true != MISSING
        sums = self.output.metric_sums(logits, true, guesses)
        decided = self._decide(logits) + FIRST_ID
        sums["right"] = (decided == true).sum()
        answers = [ids.where(known, MISSING) for ids in (decided, guesses)]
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
            sums["brier"] = (margins.double().sigmoid() - is_positive.double()).square().sum()
        elif self.wants_calibration:
            classes = true - FIRST_ID
            is_learned = classes >= 0
            if self.class_weights is not None:
                is_learned &= self.class_weights[classes.clamp(min=0)] > 0
            sums["tempered_losses"] = tempered_losses(logits[is_learned], classes[is_learned])
        return sums, torch.stack([true, *answers])

    def _decide(self, logits: Tensor) -> Tensor:
        """The class whose probability times its weight is the highest."""
        if self.shift is None or self.class_weights is None:
            return logits.argmax(dim=1)
        return (logits + self.class_weights.log()).argmax(dim=1)

    def metrics(self, sums: MetricSums) -> Metrics:
        metrics = self.output.metrics(sums)
        for prefix in PREFIXES:
            own = {"macro_f1": macro_f1(*sums[f"{prefix}by_class"])}
            if self.positive is not None:
                own |= ranking_metrics(sums[f"{prefix}scores"])
            if self.spans:
                own["span_f1"] = ratio(2 * sums[f"{prefix}spans"][0], sums[f"{prefix}spans"][1:].sum())
            metrics |= {prefix + name: score for name, score in own.items()}
        return metrics if self.positive is None else metrics | self._probability_metrics(sums)

    def _probability_metrics(self, sums: MetricSums) -> Metrics:
        """The baseline gives every target the positive class's share of the training split."""
        histogram, share = sums["scores"].cpu().double(), self._training_margin().sigmoid()
        negatives, positives = histogram.sum(dim=1)
        return {
            "brier": ratio(sums["brier"], sums["targets"]),
            "baseline_brier": ratio(negatives * share**2 + positives * (1 - share) ** 2, sums["targets"]),
            "calibration_error": calibration_error(histogram, bin_margins().sigmoid()),
            "baseline_calibration_error": calibration_error(histogram.sum(dim=1, keepdim=True), share[None]),
        }

    def _training_margin(self) -> Tensor:
        """The log-odds of the positive class in the training split."""
        assert self.positive is not None
        surprises = self.output.surprises.cpu().double()
        return surprises[1 - self.positive] - surprises[self.positive]

    def calibrate(self, sums: MetricSums) -> None:
        if not self.wants_calibration:
            return
        if self.positive is None:
            self.output.rescale(1 / fit_temperature(sums["tempered_losses"]))
            return
        slope, intercept = fit_margins(sums["scores"], float(self._training_margin()))
        self.output.rescale(slope)
        self.output.bias.data[self.positive] += intercept

    def scores(self, encoded: EncoderOutput, batch: Batch) -> Tensor | None:
        """The log-odds of the positive class or, among more classes, each logit's lead over their mean."""
        if self.per == "token":
            return None
        logits = self.output(self.vectors(encoded, batch))
        if self.positive is not None:
            return (logits[:, self.positive] - logits[:, 1 - self.positive])[:, None]
        leads = logits - logits.mean(dim=1, keepdim=True)
        return leads if self.shift is None else leads + self.shift

    def predict(self, encoded: EncoderOutput, batch: Batch, per: Per) -> pa.RecordBatch:
        logits = self.output(self.vectors(encoded, batch))
        probabilities, classes = logits.double().softmax(dim=1), self._decide(logits)
        columns = {
            "prediction": self.output.named(classes),
            "probability": doubles(probabilities.gather(1, classes[:, None])),
            "probabilities": arrays.nest(doubles(probabilities), np.full(len(classes), self.outputs)),
        }
        if self.positive is not None and self._gives_positive:
            columns["positive_probability"] = doubles(probabilities[:, self.positive])
        return pa.record_batch(columns)
