"""The figures that a task can put in the report, as data. The report knows how to draw each kind."""

from collections import Counter
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkseq.columns import arrays
from sparkseq.columns.vocabulary import Vocabulary
from sparkseq.tasks.answers import Answers, known_pairs
from sparkseq.tasks.metrics.reliability import BINS, by_decile

MOST_LABELS = 12


@dataclass(frozen=True)
class Confusion:
    labels: list[str | None]
    """The commonest true labels, then None for all others together."""
    counts: list[list[int]]
    """By true label, then by predicted."""


@dataclass(frozen=True)
class Residuals:
    true: arrays.Floats
    predicted: arrays.Floats


@dataclass(frozen=True)
class Histogram:
    """Of a small whole number for each sequence."""

    title: str
    unit: str
    values: arrays.Ints


@dataclass(frozen=True)
class ScoreTable:
    title: str
    headings: list[str]
    rows: dict[str, list[float | int | None]]
    """By label."""


@dataclass(frozen=True)
class Deciles:
    """The targets of a two-class task in ten bins of equal count, from the lowest probability to the highest."""

    positive: str
    predicted: arrays.Floats
    """Each bin's mean probability of the positive class."""
    observed: arrays.Floats
    """Each bin's share of positives."""


Figure = Confusion | Residuals | Histogram | ScoreTable | Deciles


def confusion(answers: list[Answers], vocabulary: Vocabulary) -> Confusion:
    true, predicted = (side.to_pylist() for side in known_pairs(answers))
    met = list(dict.fromkeys(label for side in (true, predicted) for label, _ in Counter(side).most_common()))
    ids = {label: index for index, label in enumerate(vocabulary.values)}
    shown = sorted(met[:MOST_LABELS], key=lambda label: ids.get(label, len(ids)))
    labels: list[str | None] = list(shown)
    if len(met) > MOST_LABELS:
        labels.append(None)
    positions = {label: index for index, label in enumerate(labels)}
    counts = np.zeros((len(labels), len(labels)), int)
    for (true_label, predicted_label), count in Counter(zip(true, predicted, strict=True)).items():
        counts[positions.get(true_label, -1), positions.get(predicted_label, -1)] += count
    return Confusion(labels, counts.tolist())


def class_probabilities(predictions: pa.RecordBatch, index: int) -> pa.Array:
    """Of one class. A model that an earlier release stored has no `positive_probability`."""
    return pc.list_element(predictions["probabilities"], index)


def deciles(answers: list[Answers], vocabulary: Vocabulary, positive: str) -> Deciles | None:
    """None with too few targets to fill the bins."""
    index = vocabulary.values.index(positive)
    scored = [
        replace(own, predicted=arrays.nest(class_probabilities(own.predictions, index), arrays.lengths_of(own.true)))
        for own in answers
    ]
    true, probabilities = known_pairs(scored)
    if len(true) < BINS:
        return None
    values, groups = np.unique(arrays.to_numpy(probabilities), return_inverse=True)
    counts = np.bincount(groups).astype(float)
    positives = np.bincount(groups, arrays.to_numpy(true) == positive).astype(float)
    size = len(true) / BINS
    return Deciles(positive, by_decile(counts, counts * values) / size, by_decile(counts, positives) / size)


def lift(figure: Deciles) -> ScoreTable:
    """What acting on the highest probabilities first would find."""
    predicted, observed = figure.predicted[::-1].tolist(), figure.observed[::-1].tolist()
    total = sum(observed)
    rows: dict[str, list[float | int | None]] = {}
    for index, share in enumerate(observed):
        gains = [BINS * share / total, sum(observed[: index + 1]) / total] if total else [None, None]
        rows[f"{10 * index}-{10 * (index + 1)}%"] = [predicted[index], share, *gains]
    return ScoreTable(
        "Lift by decile, from the highest probability", ["predicted", "observed", "lift", "recall so far"], rows
    )


def residuals(answers: list[Answers]) -> Residuals:
    """Each known number of the targets, and its prediction."""
    true, predicted = known_pairs(answers)
    while arrays.is_list(true.type):
        true = true.flatten()
        predicted = predicted.flatten()
    known = ~arrays.missing(true)
    return Residuals(arrays.to_numpy(true)[known], arrays.to_numpy(predicted)[known])
