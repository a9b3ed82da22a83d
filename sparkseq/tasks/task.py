"""What every task provides. The methods stand in the order in which a run calls them."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Set
from typing import Any, ClassVar, Self

import numpy as np
import pyarrow as pa
from pydantic import PositiveFloat, field_validator
from torch import Tensor

from sparkseq.columns import arrays
from sparkseq.columns.column import Column, Per
from sparkseq.dataset.batch import Batch
from sparkseq.dataset.documents import Baseline
from sparkseq.dataset.preprocessor import Preprocessor
from sparkseq.dataset.statistics import DatasetStatistics
from sparkseq.examples.fields import Field
from sparkseq.examples.spec import DataSpec
from sparkseq.nn import Padded
from sparkseq.settings import Settings, added_key
from sparkseq.tasks.answers import Answers, as_shown
from sparkseq.tasks.figures import Figure, confusion, residuals
from sparkseq.tasks.head import Features, Head
from sparkseq.tasks.metrics.names import SKIPPED, UNSEEN_RATE
from sparkseq.tasks.target import Target

CHECK_THE_INPUTS = "Check that the inputs can tell the target, then raise train.epochs."


class Task(Settings, ABC):
    """Its attributes, other than the class variables, are its keys in a config."""

    is_causal: ClassVar[bool] = False
    """Whether later tokens hold the answer, so that the encoder must never see them."""
    has_decoder: ClassVar[bool] = False
    """Whether its head has recurrent layers, which the keys of `model` describe."""
    has_class_probabilities: ClassVar[bool] = False
    """Whether it predicts one label with `probabilities`, as Spark ML's classification evaluators need."""
    prediction_keys: ClassVar[tuple[str, ...]] = ()
    """The keys on which a prediction depends, besides the weights."""
    higher_is_better: ClassVar[tuple[str, ...]] = ()
    lower_is_better: ClassVar[tuple[str, ...]] = ()
    """Each of its `metric_names` must be in one of these two. A name means the same in every task."""
    plain_metrics: ClassVar[tuple[str, ...]] = ()
    """Its metrics that score the predictions as they are given. The report says where one loses to the baseline."""
    title: ClassVar[str] = "Predicting {}"
    """In the report, with the target's name."""

    type: str
    target: str
    """The column to predict."""
    per: Per = "sequence"
    """Whether there is a prediction for each sequence or for each token."""
    name: str | None = added_key(None)
    """Required in a list of tasks. The task's metrics are then `NAME.accuracy`, and its columns `NAME_prediction`."""
    loss_weight: PositiveFloat = added_key(1.0)
    """In a list of tasks, the factor of this task's mean loss in the sum that training minimises."""

    @field_validator("name")
    @classmethod
    def _usable_name(cls, name: str | None) -> str | None:
        if name is not None and not re.fullmatch(r"[^\W\d]\w*", name):
            raise ValueError(
                f'"{name}" cannot begin a column\'s name.\nUse letters, digits and _, with no digit first.'
            )
        if name in (UNSEEN_RATE, SKIPPED):
            raise ValueError(f'"{name}" already begins the names of other metrics.\nChoose another.')
        return name

    @property
    def section(self) -> str:
        """Where the config has its keys, for error messages."""
        return f"task.{self.name}" if self.name else "task"

    @property
    def metric_prefix(self) -> str:
        return f"{self.name}." if self.name else ""

    @property
    def column_prefix(self) -> str:
        return f"{self.name}_" if self.name else ""

    @property
    def learns_per_token(self) -> bool:
        """Whether its loss is a sum over tokens, so that a sequence can be learned and scored in windows."""
        return self.per == "token"

    @property
    def takes_histories(self) -> bool:
        """Whether it can learn from one vector for a key's events, and so from summaries and merged moments."""
        return False

    @property
    def answers_per(self) -> tuple[Per, ...]:
        """What `predict` may be asked for."""
        return (self.per,)

    def per_when_asked(self, asked: Per | None) -> Per:
        return asked if asked and asked in self.answers_per else self.per

    # The config

    @abstractmethod
    def check(self, inputs: dict[str, Column], bidirectional: bool | None) -> None:
        """Raise a ValueError if these settings would let the model see its answer, or cannot work."""

    @abstractmethod
    def fields(self) -> list[Field]:
        """What it reads from the table: its target, then any weight."""

    def target_field(self, column: Column | None, **options: Any) -> Field:
        return Field(self.target, "target", column, self.section, **options)

    @abstractmethod
    def looks_ahead(self, events: bool) -> bool:
        """Whether the encoder reads in both directions by default."""

    def continuing(self, source: Self, target: Target, given: Set[str]) -> Self:
        """For a warm start from a model of this task, with that `target`: its keys, where none is `given`."""
        return self.model_copy(update={key: getattr(source, key) for key in self.prediction_keys if key not in given})

    # The data

    def paired_input(self, spec: DataSpec) -> str | None:
        """A categorical input whose values prepare should count in pairs with the target's, for the baseline."""
        return None

    def check_data(self, target: Target) -> None:
        """Raise an InputError for a target that is past a limit, or has nothing to learn."""

    def fit_baseline(self, statistics: DatasetStatistics, preprocessor: Preprocessor) -> Baseline:
        """Plain data that is stored with the model, and comes back as `Target.baseline`."""
        return {}

    def unused_keys(self, target: Target, spec: DataSpec) -> Iterator[tuple[str, str]]:
        """Each of its keys that is set and has no effect on this data, with the reason."""
        return iter(())

    def resolve(self, target: Target) -> Self:
        """These settings, checked against the data and with whatever depends on it filled in."""
        return self

    def for_new_run(self) -> Self:
        """With the defaults that a stored run or model must not get. Unlike `resolve`, it is never called on those."""
        return self

    # The model

    def gradient_deviation(self, target: Target) -> float:
        """The deviation of the loss's gradient by the head's outputs, under the baseline. It sets `model.sparsity`."""
        return 1.0

    @abstractmethod
    def metric_names(self, target: Target) -> list[str]:
        """The metrics besides `loss`. The first picks the best epoch by default."""

    @abstractmethod
    def head(self, target: Target, features: Features) -> Head: ...

    def adapt_head(self, head: Head, source: Self, target: Target) -> None:
        """In a warm start, `head` has just taken its weights from a model of the task `source`, with that `target`."""

    # The report

    @abstractmethod
    def baseline_in_words(self, target: Target) -> str:
        """It ends the sentence "The baseline uses no model: it guesses ..."."""

    def answers(self, target: Target, batch: Batch, predictions: pa.RecordBatch) -> Answers:
        """The truth beside the head's predictions, which are per token if the task learns per token."""
        column = batch.columns[target.name]
        lengths = column.lengths.numpy()
        true = target.codec.decode(Padded(self.true_values(batch).values, column.lengths).to_ragged().values.numpy())
        if self.learns_per_token:
            is_scored = Padded(self.scored_positions(batch), column.lengths).to_ragged().values.numpy()
            true = arrays.pick(true, np.where(is_scored, np.arange(len(true)), -1))
        predicted = as_shown(predictions["prediction"], target)
        return Answers(batch, predictions, arrays.nest(true, lengths), arrays.nest(predicted, lengths))

    def true_values(self, batch: Batch) -> Padded:
        """What `answers` sets each prediction beside."""
        return batch.columns[self.target]

    def scored_positions(self, batch: Batch) -> Tensor:
        """(batch, time): of a task that learns per token, where a prediction counts."""
        return batch.scored_mask()

    def figures(self, target: Target, answers: list[Answers]) -> list[Figure]:
        """Where the model goes wrong."""
        return [confusion(answers, target.vocabulary) if target.has_labels else residuals(answers)]

    def advice(self, metric: str, wins: bool, scores: dict[str, Any]) -> Iterator[str]:
        """What to try when the baseline does as well in some metric. `wins` says how `metric` itself came out."""
        yield CHECK_THE_INPUTS
