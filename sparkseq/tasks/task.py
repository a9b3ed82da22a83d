"""What every task provides: its settings, and the head that it puts on the encoder."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Set
from dataclasses import dataclass
from functools import reduce
from typing import Any, ClassVar, Self

import pyarrow as pa
from torch import Tensor, nn

from sparkseq.columns.column import Column, Per
from sparkseq.dataset.batch import Batch
from sparkseq.dataset.preprocessor import Preprocessor
from sparkseq.nn import Layer
from sparkseq.settings import Settings
from sparkseq.tasks.encoder_output import EncoderOutput
from sparkseq.tasks.metrics.sums import Metrics, MetricSums, add

LOWER_IS_BETTER = frozenset({"loss", "rmse", "mae", "perplexity", "token_error_rate"})


@dataclass(frozen=True)
class Features:
    """What the encoder offers a head."""

    width: int
    grid: tuple[int, ...]
    """Where the target is a frame or a volume with an output at each position, the shape of those positions."""
    dropout: float
    state_widths: Callable[[], Any]
    make_decoder: Callable[[int], Layer]
    """The config's named layers, in one direction, that read this many ids."""


class Head(nn.Module, ABC):
    """From the encoder's outputs to a loss, metrics and predictions."""

    outputs: int
    """How many numbers it computes for one target."""

    @abstractmethod
    def loss(self, encoded: EncoderOutput, batch: Batch) -> Tensor:
        """The sum, never the mean, over the batch's known targets."""

    @abstractmethod
    def metric_sums(self, encoded: EncoderOutput, batch: Batch) -> MetricSums: ...

    def window_sums(self, windows: Iterable[tuple[EncoderOutput, Batch]]) -> MetricSums:
        """The tally of one batch, from its windows in turn."""
        return reduce(add, (self.metric_sums(*window) for window in windows))

    @abstractmethod
    def metrics(self, sums: MetricSums) -> Metrics: ...

    @abstractmethod
    def predict(self, encoded: EncoderOutput, batch: Batch, per: Per) -> pa.RecordBatch:
        """A row for each sequence, or for each token."""


class Task(Settings, ABC):
    is_causal: ClassVar[bool] = False
    """Whether later tokens hold the answer, so that the encoder must never see them."""
    decodes: ClassVar[bool] = False
    """Whether the target is a second sequence."""
    prediction_keys: ClassVar[tuple[str, ...]] = ()
    """The keys on which a prediction depends, besides the weights."""

    type: str
    target: str
    """The column to predict."""
    per: Per = "sequence"
    """Whether there is a prediction for each sequence or for each token."""

    @property
    def learns_per_token(self) -> bool:
        """Whether its loss is a sum over tokens, so that a sequence can be learned and scored in windows."""
        return self.per == "token"

    @abstractmethod
    def check(self, inputs: dict[str, Column], bidirectional: bool | None) -> None:
        """Raise a ValueError if these settings would let the model see its answer, or cannot work."""

    @abstractmethod
    def target_column(self) -> Column | None:
        """How the target is read, or None where it is one of the inputs or its type is left to the table."""

    def reading(self) -> dict[str, Any]:
        """This task's part of a recipe."""
        return {"target": self.target, "target_column": self.target_column(), "decodes": self.decodes}

    @abstractmethod
    def looks_ahead(self, events: bool) -> bool:
        """Whether the encoder reads in both directions by default."""

    def continuing(self, source: Self, preprocessor: Preprocessor, given: Set[str]) -> Self:
        """For a warm start from a model of this task, with that `preprocessor`: its keys, where none is `given`."""
        return self.model_copy(update={key: getattr(source, key) for key in self.prediction_keys if key not in given})

    def resolve(self, preprocessor: Preprocessor) -> Self:
        """These settings, checked against the data and with whatever depends on it filled in."""
        return self

    @abstractmethod
    def metric_names(self, preprocessor: Preprocessor) -> list[str]:
        """The metrics besides `loss`. The first picks the best epoch by default."""

    def scored_positions(self, batch: Batch) -> Tensor:
        """(batch, time): of a task that learns per token, where a prediction counts."""
        return batch.scored_mask()

    def baseline_in_words(self, preprocessor: Preprocessor) -> str:
        if not preprocessor.spec.label_type:
            return "the training mean"
        if preprocessor.lookup:
            return f"the commonest label for each value of {preprocessor.lookup.cue}"
        return "the commonest token, repeated to the mean length" if self.decodes else "the commonest label"

    @abstractmethod
    def head(self, preprocessor: Preprocessor, features: Features) -> Head: ...
