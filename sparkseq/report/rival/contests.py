"""For each kind of target that has a rival: what the trees learn, and how both sides are scored.

A *truth* is a target as a shard holds it: an id, or a standardised number. A *guess* is whatever its contest scores.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkseq.columns import arrays
from sparkseq.columns.arrays import Flags, Floats
from sparkseq.columns.vocabulary import FIRST_ID, MISSING
from sparkseq.tasks.answers import as_shown
from sparkseq.tasks.classify import Classify
from sparkseq.tasks.figures import class_probabilities
from sparkseq.tasks.regress import Regress
from sparkseq.tasks.target import Target
from sparkseq.tasks.task import Task

MOST_CLASSES = 20
"""Each class takes a tree in every round."""
_FEWEST_ROWS, _FEWEST_OF_A_CLASS = 30, 5
"""With fewer, a bootstrap's interval is far too narrow."""

Score = Callable[[Floats], float]
"""From how often each row counts. NaN where it is undefined."""


class Contest(ABC):
    metric: str
    settings: dict[str, Any]
    """LightGBM's objective, and its metrics for early stopping. A later metric breaks a tie in an earlier one."""
    weighted_by: str | None = None

    @abstractmethod
    def is_known(self, truths: np.ndarray) -> Flags:
        """The rows that are scored."""

    @abstractmethod
    def is_learned(self, truths: np.ndarray) -> Flags:
        """The rows that the model's loss counts."""

    @abstractmethod
    def labels(self, truths: np.ndarray) -> np.ndarray:
        """For LightGBM."""

    def weights(self, truths: np.ndarray) -> Floats:
        """Of rows that are learned, before any weight column."""
        return np.ones(len(truths))

    @abstractmethod
    def model_guesses(self, predictions: pa.RecordBatch) -> np.ndarray: ...

    @abstractmethod
    def tree_guesses(self, outputs: Floats) -> np.ndarray: ...

    @abstractmethod
    def score(self, truths: np.ndarray, guesses: np.ndarray) -> Score: ...

    def can_be_judged(self, truths: np.ndarray) -> bool:
        return len(truths) >= _FEWEST_ROWS


def contest_for(task: Task, target: Target) -> Contest | None:
    """Of a task with one answer for each sequence."""
    if isinstance(task, Classify) and (classes := len(target.vocabulary.values)) <= MOST_CLASSES:
        return _TwoClasses(task, target) if classes == 2 else _ManyClasses(task, target)
    return _Number(target) if isinstance(task, Regress) and target.scale.width == 1 else None


class _Classes(Contest):
    """As in the run's metrics, a label that training never saw is scored, and is never the right or positive one."""

    def __init__(self, task: Classify, target: Target) -> None:
        self._target = target
        self._class_weights = task.weights_by_class(target)
        self.weighted_by = task.weight

    def is_known(self, truths: np.ndarray) -> Flags:
        return np.not_equal(truths, MISSING)

    def is_learned(self, truths: np.ndarray) -> Flags:
        return truths >= FIRST_ID

    def weights(self, truths: np.ndarray) -> Floats:
        if self._class_weights is None:
            return super().weights(truths)
        return self._class_weights.double().numpy().take(truths - FIRST_ID)


class _TwoClasses(_Classes):
    metric = "auc"

    def __init__(self, task: Classify, target: Target) -> None:
        super().__init__(task, target)
        self.settings = {"objective": "binary", "metric": ["auc", "binary_logloss"]}
        self._positive = target.vocabulary.values.index(str(task.resolve(target).positive))

    def labels(self, truths: np.ndarray) -> Flags:
        return np.equal(truths, FIRST_ID + self._positive)

    def model_guesses(self, predictions: pa.RecordBatch) -> np.ndarray:
        return arrays.to_numpy(class_probabilities(predictions, self._positive))

    def tree_guesses(self, outputs: Floats) -> np.ndarray:
        return outputs

    def score(self, truths: np.ndarray, guesses: np.ndarray) -> Score:
        is_positive, ranks = self.labels(truths), np.unique(guesses, return_inverse=True)[1]

        def auc(counts: Floats) -> float:
            positives, negatives = np.bincount(ranks, counts * is_positive), np.bincount(ranks, counts * ~is_positive)
            pairs = positives.sum() * negatives.sum()
            return float(positives @ (negatives.cumsum() - negatives / 2) / pairs) if pairs else np.nan

        return auc

    def can_be_judged(self, truths: np.ndarray) -> bool:
        rarer = np.bincount(self.labels(truths), minlength=2).min()
        return super().can_be_judged(truths) and bool(rarer >= _FEWEST_OF_A_CLASS)


class _ManyClasses(_Classes):
    """Trained with class weights, the trees choose the class of the highest weighted probability, as the model does."""

    metric = "accuracy"

    def __init__(self, task: Classify, target: Target) -> None:
        super().__init__(task, target)
        classes = len(target.vocabulary.values)
        self.settings = {"objective": "multiclass", "num_class": classes, "metric": ["multi_error", "multi_logloss"]}

    def labels(self, truths: np.ndarray) -> np.ndarray:
        return truths - FIRST_ID

    def model_guesses(self, predictions: pa.RecordBatch) -> np.ndarray:
        labels = as_shown(predictions["prediction"], self._target)
        return arrays.to_numpy(pc.index_in(labels, as_shown(self._target.labels, self._target)))

    def tree_guesses(self, outputs: Floats) -> np.ndarray:
        return np.argmax(outputs, axis=1)

    def score(self, truths: np.ndarray, guesses: np.ndarray) -> Score:
        is_right = self.labels(truths) == guesses
        return lambda counts: float(counts @ is_right / counts.sum())


class _Number(Contest):
    """As for the model, an outlier counts in the score and not in the loss."""

    metric = "rmse"

    def __init__(self, target: Target) -> None:
        self.settings = {"objective": "regression", "metric": ["l2"]}
        self._scale = target.scale

    def is_known(self, truths: np.ndarray) -> Flags:
        return ~np.isnan(truths)

    def is_learned(self, truths: np.ndarray) -> Flags:
        lowest, highest = self._scale.standard_bounds()
        return np.logical_and(truths >= lowest, truths <= highest)

    def labels(self, truths: np.ndarray) -> np.ndarray:
        return truths

    def model_guesses(self, predictions: pa.RecordBatch) -> np.ndarray:
        return self._scale.dense(predictions["prediction"])[:, 0]

    def tree_guesses(self, outputs: Floats) -> np.ndarray:
        return self._in_own_units(outputs)

    def score(self, truths: np.ndarray, guesses: np.ndarray) -> Score:
        squares = (guesses - self._in_own_units(truths)) ** 2
        return lambda counts: float(np.sqrt(counts @ squares / counts.sum()))

    def _in_own_units(self, standard: np.ndarray) -> Floats:
        return self._scale.in_own_units(standard[:, None])[:, 0]
