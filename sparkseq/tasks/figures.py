"""The figures that a task can put in the report, as data. The report knows how to draw each kind."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from sparkseq.columns import arrays
from sparkseq.columns.vocabulary import Vocabulary
from sparkseq.tasks.answers import Answers, known_pairs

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


Figure = Confusion | Residuals | Histogram | ScoreTable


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


def residuals(answers: list[Answers]) -> Residuals:
    """Each known number of the targets, and its prediction."""
    true, predicted = known_pairs(answers)
    while arrays.is_list(true.type):
        true = true.flatten()
        predicted = predicted.flatten()
    known = ~arrays.missing(true)
    return Residuals(arrays.to_numpy(true)[known], arrays.to_numpy(predicted)[known])
