"""`next`: the value of one of the inputs at the following token."""

from collections.abc import Iterator
from typing import Literal, Self

from pydantic import NonNegativeInt, PositiveInt
from torch import Tensor

from sparkseq.columns.category import Category
from sparkseq.columns.column import Column, Per
from sparkseq.columns.number import Number
from sparkseq.dataset.batch import Batch
from sparkseq.dataset.documents import Baseline
from sparkseq.dataset.preprocessor import Preprocessor
from sparkseq.dataset.statistics import DatasetStatistics
from sparkseq.errors import suggest
from sparkseq.examples.fields import Field
from sparkseq.examples.spec import DataSpec
from sparkseq.nn import Padded
from sparkseq.tasks.head import Features, Head
from sparkseq.tasks.next.label_head import NextLabel
from sparkseq.tasks.next.number_head import NextNumber
from sparkseq.tasks.outputs.labels import check_labels
from sparkseq.tasks.outputs.lookup import fit_lookup
from sparkseq.tasks.target import Target
from sparkseq.tasks.task import Task

_MOST_EXACT = 50_000
_NEGATIVES = 2_048


class Next(Task):
    """Trains on every transition. `per` decides only whether `predict` answers at each token or the last."""

    is_causal = True
    prediction_keys = ("top_k",)
    higher_is_better = ("accuracy", "hit_at_10")
    lower_is_better = ("perplexity", "rmse", "mae")
    plain_metrics = ("accuracy", "rmse")
    title = "The next {}"

    score: Literal["all", "last"] = "all"
    """Whether the metrics score every next token of a sequence, or only its last."""
    top_k: PositiveInt = 10
    """How many of the likeliest categories a prediction lists. It has no effect on a number."""
    negatives: NonNegativeInt | None = None
    """Negatives for the sampled softmax; 0 uses the full softmax. Default: 2,048 above 50,000 categories, else 0."""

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
        if not isinstance(inputs[self.target], Category | Number):
            raise ValueError(
                f'{self.section}.target: next predicts a category, text or number, and "{self.target}" is a '
                f"{inputs[self.target].type}.\nTo predict a gap, add it as a number with {{sql: ...}}."
            )
        if self.negatives and isinstance(inputs[self.target], Number):
            raise ValueError(
                f'{self.section}.negatives: it is for categories, and "{self.target}" is a number.\nRemove it.'
            )
        if bidirectional:
            raise ValueError(
                "model.bidirectional: a next model that reads backward would see the token it predicts.\n"
                "Remove the key, or set it to false."
            )

    def fields(self) -> list[Field]:
        return [self.target_field(None, is_shifted=True)]

    def looks_ahead(self, events: bool) -> bool:
        return False

    def paired_input(self, spec: DataSpec) -> str | None:
        return self.target if isinstance(spec.inputs[self.target], Category) else None

    def check_data(self, target: Target) -> None:
        if target.has_labels:
            check_labels(target)

    def fit_baseline(self, statistics: DatasetStatistics, preprocessor: Preprocessor) -> Baseline:
        return fit_lookup(self.target, statistics, preprocessor)

    def unused_keys(self, target: Target, spec: DataSpec) -> Iterator[tuple[str, str]]:
        if self.top_k != Next.model_fields["top_k"].default and not target.has_labels:
            yield "top_k", f'"{self.target}" is a number'

    def resolve(self, target: Target) -> Self:
        if self.negatives is not None:
            return self
        is_large = target.has_labels and len(target.vocabulary.values) > _MOST_EXACT
        return self.model_copy(update={"negatives": _NEGATIVES if is_large else 0})

    def metric_names(self, target: Target) -> list[str]:
        return ["perplexity", "accuracy", "hit_at_10"] if target.has_labels else ["rmse", "mae"]

    def true_values(self, batch: Batch) -> Padded:
        return batch.following[self.target]

    def scored_positions(self, batch: Batch) -> Tensor:
        return batch.transition_mask(self.score == "last")

    def baseline_in_words(self, target: Target) -> str:
        return "the value that most often followed the current one" if target.has_labels else "no change"

    def head(self, target: Target, features: Features) -> Head:
        if target.has_labels:
            return NextLabel(target, features, self.score == "last", self.top_k, self.negatives or 0)
        return NextNumber(target, features, self.score == "last")
