"""Where a model goes wrong: a confusion matrix, residuals, or the edits that a decoded sequence needs."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
import torch
from numpy.typing import NDArray

from sparkseq.columns import arrays
from sparkseq.columns.vocabulary import Vocabulary
from sparkseq.nn import Ragged
from sparkseq.report.sample_evaluation import Answers
from sparkseq.tasks.metrics.edits import edit_distances

MOST_LABELS = 12


@dataclass(frozen=True)
class Confusion:
    labels: list[str | None]
    """The commonest true labels, then None for all others together."""
    counts: list[list[int]]
    """By true label, then by predicted."""


def confusion(answers: list[Answers], vocabulary: Vocabulary) -> Confusion:
    true, predicted = (pd.Series(side.to_pandas(), dtype=object) for side in _pairs(answers))
    met = pd.concat([true.value_counts(), predicted.value_counts()]).index.unique()
    place = {label: index for index, label in enumerate(vocabulary.values)}
    labels: list[str | None] = sorted(met[:MOST_LABELS], key=lambda label: place.get(str(label), len(place)))
    counts = np.zeros((len(labels) + 1,) * 2, int)
    np.add.at(counts, tuple(pd.Index(labels).get_indexer(side) for side in (true, predicted)), 1)
    size = len(labels) + (len(met) > MOST_LABELS)
    return Confusion([*labels, None][:size], counts[:size, :size].tolist())


def numbers(answers: list[Answers]) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Each known number of the targets, and its prediction."""
    true, predicted = _pairs(answers)
    while arrays.is_list(true.type):
        true, predicted = true.flatten(), predicted.flatten()
    known = ~arrays.missing(true)
    return arrays.to_numpy(true)[known], arrays.to_numpy(predicted)[known]


def edits(answers: list[Answers], vocabulary: Vocabulary) -> arrays.Ints:
    """For each decoded sequence."""
    found = []
    for own in answers:
        ids = (
            Ragged(
                torch.tensor(arrays.to_numpy(vocabulary.encode(side.flatten()))), torch.tensor(arrays.lengths_of(side))
            )
            for side in (own.predicted, own.true)
        )
        found.append(edit_distances(*(side.to_padded() for side in ids)).numpy())
    return np.concatenate(found)


def _pairs(answers: list[Answers]) -> tuple[pa.Array, pa.Array]:
    """The targets that are known, and their predictions. A forecast may be longer or shorter than the truth."""
    sides = [pa.concat_arrays([own.true for own in answers]), pa.concat_arrays([own.predicted for own in answers])]
    common = np.minimum(*map(arrays.lengths_of, sides))
    true, predicted = (s.flatten().take(arrays.spans(arrays.starts_of(arrays.lengths_of(s)), common)) for s in sides)
    known = ~arrays.missing(true)
    return true.filter(known), predicted.filter(known)
