"""`next`: the value of one of the inputs at the following token."""

from typing import Literal, Self

from pydantic import NonNegativeInt, PositiveInt
from torch import Tensor

from sparkseq.columns.category import Category
from sparkseq.columns.column import Column
from sparkseq.columns.number import Number
from sparkseq.dataset.batch import Batch
from sparkseq.dataset.preprocessor import Preprocessor
from sparkseq.errors import suggest
from sparkseq.tasks.next.label_head import NextLabel
from sparkseq.tasks.next.number_head import NextNumber
from sparkseq.tasks.outputs.labels import vocabulary_of
from sparkseq.tasks.task import Features, Head, Task

_MOST_EXACT = 50_000
_NEGATIVES = 2_048


class Next(Task):
    """Trains on every transition. `per` decides only whether `predict` answers at each token or the last."""

    is_causal = True
    prediction_keys = ("top_k",)

    score: Literal["all", "last"] = "all"
    """Whether the metrics cover all of a sequence's transitions, or its last."""
    top_k: PositiveInt = 10
    """How many of the likeliest categories a prediction lists. It has no effect on a number."""
    negatives: NonNegativeInt | None = None
    """Train against this many sampled categories a step, or with 0 against all. By default, by their number."""

    @property
    def learns_per_token(self) -> bool:
        return True

    def check(self, inputs: dict[str, Column], bidirectional: bool | None) -> None:
        if self.target not in inputs:
            raise ValueError(
                f'task.target: next predicts one of the inputs, and "{self.target}" is not among them.\n'
                + suggest(self.target, inputs, "The inputs")
            )
        if not isinstance(inputs[self.target], Category | Number):
            raise ValueError(
                f'task.target: next predicts a category, text or number, and "{self.target}" is a '
                f"{inputs[self.target].type}.\nTo predict a gap, add it as a number with {{sql: ...}}."
            )
        if self.negatives and isinstance(inputs[self.target], Number):
            raise ValueError(f'task.negatives: it is for categories, and "{self.target}" is a number.\nRemove it.')
        if bidirectional:
            raise ValueError(
                "model.bidirectional: a next model that reads backward would see the token it predicts.\n"
                "Remove the key, or set it to false."
            )

    def target_column(self) -> None:
        return None

    def looks_ahead(self, events: bool) -> bool:
        return False

    def resolve(self, preprocessor: Preprocessor) -> Self:
        if self.negatives is not None:
            return self
        is_large = preprocessor.spec.label_type and len(vocabulary_of(preprocessor).values) > _MOST_EXACT
        return self.model_copy(update={"negatives": _NEGATIVES if is_large else 0})

    def metric_names(self, preprocessor: Preprocessor) -> list[str]:
        return ["perplexity", "accuracy", "hit_at_10"] if preprocessor.spec.label_type else ["rmse", "mae"]

    def scored_positions(self, batch: Batch) -> Tensor:
        return batch.transition_mask(self.score == "last")

    def baseline_in_words(self, preprocessor: Preprocessor) -> str:
        return "the value that most often followed the current one" if preprocessor.spec.label_type else "no change"

    def head(self, preprocessor: Preprocessor, features: Features) -> Head:
        if preprocessor.spec.label_type:
            return NextLabel(preprocessor, features, self.score == "last", self.top_k, self.negatives or 0)
        return NextNumber(preprocessor, features, self.score == "last")
