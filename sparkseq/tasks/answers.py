"""A batch's predictions beside the truth, for the report."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from sparkseq.columns import arrays
from sparkseq.dataset.batch import Batch
from sparkseq.tasks.target import Target


@dataclass(frozen=True)
class Answers:
    """`true` and `predicted` have a list for each sequence, of labels as text or of numbers in their own units."""

    batch: Batch
    predictions: pa.RecordBatch
    """As the head gave them."""
    true: pa.Array
    """With a null for a target that is not scored."""
    predicted: pa.Array


def as_shown(predicted: pa.Array, target: Target) -> pa.Array:
    """Labels as text, to compare with the vocabulary's."""
    predicted = arrays.widened(predicted)
    return predicted.cast(pa.large_string()) if target.has_labels else predicted


def known_pairs(answers: list[Answers]) -> tuple[pa.Array, pa.Array]:
    """The targets that are known, and their predictions. A forecast may be longer or shorter than the truth."""
    sides = [pa.concat_arrays([own.true for own in answers]), pa.concat_arrays([own.predicted for own in answers])]
    common = np.minimum(*map(arrays.lengths_of, sides))
    true, predicted = (_first_values(side, common) for side in sides)
    known = ~arrays.missing(true)
    return true.filter(known), predicted.filter(known)


def _first_values(lists: pa.Array, counts: arrays.Ints) -> pa.Array:
    """This many of each list, end to end."""
    return lists.flatten().take(arrays.spans(arrays.starts_of(arrays.lengths_of(lists)), counts))
