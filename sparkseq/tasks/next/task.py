"""`next`: the value of one of the inputs at the following token."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Annotated, Any, Literal, Self

import pyarrow as pa
import pydantic
import torch
from pydantic import NonNegativeInt, PositiveInt, field_validator
from torch import Tensor

from sparkseq.columns import arrays
from sparkseq.columns.category import Category
from sparkseq.columns.column import Column, Per
from sparkseq.dataset.batch import Batch
from sparkseq.dataset.documents import Baseline
from sparkseq.dataset.preprocessor import Preprocessor
from sparkseq.dataset.statistics import DatasetStatistics
from sparkseq.errors import InputError, suggest
from sparkseq.examples.fields import END, Field
from sparkseq.examples.spec import DataSpec
from sparkseq.nn import Padded
from sparkseq.settings import added_key
from sparkseq.tasks.answers import Answers
from sparkseq.tasks.figures import Figure
from sparkseq.tasks.head import Features, Head
from sparkseq.tasks.metrics import ranks
from sparkseq.tasks.next.by_prefix import by_prefix
from sparkseq.tasks.next.label_head import LabelOptions, NextLabel
from sparkseq.tasks.next.number_head import NextNumber
from sparkseq.tasks.next.time_head import NextTime, seconds
from sparkseq.tasks.outputs.labels import check_labels
from sparkseq.tasks.outputs.lookup import fit_lookup
from sparkseq.tasks.target import Target
from sparkseq.tasks.task import Task

_MOST_EXACT = 50_000
NEGATIVES = 2_048
_USUAL_CUTOFF = 10
FOR_CATEGORIES = ("negatives", "share_embeddings", "repeats", "later_share", "exclude_seen", "end")


class Next(Task):
    """Trains on every transition. `per` decides only whether `predict` answers at each token or the last."""

    is_causal = True
    prediction_keys = ("top_k", "share_embeddings", "repeats", "exclude_seen", "end")
    higher_is_better = ("accuracy", "hit_at_K", "ndcg_at_K", "mrr_at_K")
    lower_is_better = ("perplexity", "rmse", "mae")
    plain_metrics = ("accuracy", "rmse")
    title = "The next {}"

    score: Literal["all", "last"] = "all"
    """Whether the metrics score every next token of a sequence, or only its last."""
    top_k: PositiveInt = 10
    """How many of the likeliest categories a prediction lists. The ranking metrics are at this many, and at 10."""
    negatives: NonNegativeInt | None = None
    """Negatives for the sampled softmax; 0 uses the full softmax. Default: 2,048 for a catalogue of over 4,096
    items, or for a text with over 50,000 words; else 0."""
    share_embeddings: bool | None = added_key(None)
    """Whether a category's embedding also serves as its weights in the output. Default: true for a catalogue."""
    repeats: bool | None = added_key(None)
    """Whether the model learns when a sequence returns to one of its 16 latest values. Default: true for a
    catalogue."""
    later_share: Annotated[float, pydantic.Field(ge=0, le=0.5)] | None = added_key(None)
    """The share of each target in training that goes to the three tokens after it. Default: 0.4 for a catalogue."""
    exclude_seen: bool = added_key(False)
    """Whether predictions and metrics leave out the values that a sequence has already had."""
    end: bool | str = added_key(False)
    """Whether a sequence's end is predicted, as one more category. It is `(end)` among strings, and else null. Give a
    value in place of `true` to have that as its label."""

    @field_validator("end", mode="before")
    @classmethod
    def _as_label(cls, given: Any) -> Any:
        if given == "":
            raise ValueError("expected true, false or a label, got an empty string.")
        return str(given) if type(given) is int else given

    @property
    def learns_per_token(self) -> bool:
        return True

    @property
    def answers_per(self) -> tuple[Per, ...]:
        return ("token", "sequence")

    def check(self, inputs: dict[str, Column], bidirectional: bool | None) -> None:
        if self.target not in inputs:
            raise ValueError(
                f'{self.section}.target: next predicts one of the inputs, and "{self.target}" is not among them.\n'
                + suggest(self.target, inputs, "The inputs")
            )
        column = inputs[self.target]
        for key in FOR_CATEGORIES:
            if getattr(self, key) and not isinstance(column, Category):
                raise ValueError(
                    f'{self.section}.{key}: it is for categories, and "{self.target}" is a {column.type}.\nRemove it.'
                )
        if bidirectional:
            raise ValueError(
                "model.bidirectional: a next model that reads backward would see the token it predicts.\n"
                "Remove the key, or set it to false."
            )

    def fields(self) -> list[Field]:
        return [self.target_field(None, is_shifted=True, end=END if self.end is True else self.end or None)]

    def looks_ahead(self, events: bool) -> bool:
        return False

    def paired_input(self, spec: DataSpec) -> str | None:
        return self.target if isinstance(spec.inputs[self.target], Category) else None

    def check_data(self, target: Target) -> None:
        if target.has_labels:
            check_labels(target)
        if end := target.field.end:
            self._check_end(end, target)

    def _check_end(self, end: str, target: Target) -> None:
        if end in target.vocabulary.values[:-1]:
            raise InputError(
                f'{self.section}.end: "{self.target}" already has the value "{end}".\n'
                "Give the end a label that the data does not use. The rows need no mark of their own for it."
            )
        try:
            target.labels  # noqa: B018
        except pa.ArrowInvalid:
            raise InputError(
                f'{self.section}.end: "{end}" does not fit "{self.target}", which holds {target.field.label_type}.\n'
                "Give a label of that type, or set it to true."
            ) from None

    def fit_baseline(self, statistics: DatasetStatistics, preprocessor: Preprocessor) -> Baseline:
        if statistics.spec.targets[self.target].end and not statistics.ends(self.target):
            raise InputError(
                f"{self.section}.end: no training sequence reaches its end, as a split or data.max_length cuts each "
                "one short.\nHold out whole sequences, and keep their last events."
            )
        return fit_lookup(self.target, statistics, preprocessor)

    def unused_keys(self, target: Target, spec: DataSpec) -> Iterator[tuple[str, str]]:
        if self.top_k != Next.model_fields["top_k"].default and not target.has_labels:
            yield "top_k", f'"{self.target}" is a {spec.inputs[self.target].type}'

    def resolve(self, target: Target) -> Self:
        if self.negatives is not None:
            return self
        is_large = target.has_labels and len(target.vocabulary.values) > _MOST_EXACT
        return self.model_copy(update={"negatives": NEGATIVES if is_large else 0})

    def metric_names(self, target: Target) -> list[str]:
        if not target.has_labels:
            return ["mae", "rmse"] if target.is_time else ["rmse", "mae"]
        return ["perplexity", "accuracy", *(f"{name}_at_{cutoff}" for cutoff in self._cutoffs for name in ranks.NAMES)]

    @property
    def _cutoffs(self) -> list[int]:
        return sorted({_USUAL_CUTOFF, self.top_k})

    def answers(self, target: Target, batch: Batch, predictions: pa.RecordBatch) -> Answers:
        answers = super().answers(target, batch, predictions)
        predicted, lengths = answers.predicted.flatten(), arrays.lengths_of(answers.predicted)
        if target.field.end:
            return replace(answers, predicted=arrays.nest(predicted.fill_null(target.field.end), lengths))
        if target.is_time:
            gaps = self.true_values(batch).values[..., 0].where(self.scored_positions(batch), torch.nan)
            true = seconds(Padded(gaps, batch.lengths).to_ragged().values, target).numpy()
            return replace(answers, true=arrays.nest(pa.array(true, from_pandas=True), lengths))
        return answers

    def figures(self, target: Target, answers: list[Answers]) -> list[Figure]:
        return [*super().figures(target, answers), by_prefix(target, answers, self.exclude_seen)]

    def true_values(self, batch: Batch) -> Padded:
        return batch.following[self.target]

    def scored_positions(self, batch: Batch) -> Tensor:
        return batch.transition_mask(self.target, self.score == "last")

    def baseline_in_words(self, target: Target) -> str:
        if target.is_time:
            return "the geometric mean of the gaps in training"
        if not target.has_labels:
            return "no change"
        return "the value that most often followed the current one (but for NDCG and MRR, only the most popular values)"

    def head(self, target: Target, features: Features) -> Head:
        if target.has_labels:
            options = LabelOptions(
                top_k=self.top_k,
                cutoffs=self._cutoffs,
                negatives=self.negatives or 0,
                shares_embeddings=bool(self.share_embeddings),
                repeats=bool(self.repeats),
                later_share=self.later_share or 0.0,
                excludes_seen=self.exclude_seen,
            )
            return NextLabel(target, features, self.score == "last", options)
        if target.is_time:
            return NextTime(target, features, self.score == "last")
        return NextNumber(target, features, self.score == "last")
