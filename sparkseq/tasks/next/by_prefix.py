"""The report's scores by how many tokens a prediction had to go by."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkseq.columns import arrays
from sparkseq.columns.vocabulary import FIRST_ID
from sparkseq.tasks.answers import Answers, as_shown
from sparkseq.tasks.figures import ScoreTable
from sparkseq.tasks.outputs.lookup import Lookup
from sparkseq.tasks.target import Target

_SHORTEST = np.array([1, 2, 3, 4, 5, 6, 8, 11, 16, 21, 51, 101, 1_001])
"""Of each band."""


def by_prefix(target: Target, answers: list[Answers], excludes_seen: bool) -> ScoreTable:
    lists = pa.concat_arrays([own.true for own in answers])
    true, sizes = lists.flatten(), arrays.lengths_of(lists)
    predicted = pa.concat_arrays([own.predicted for own in answers]).flatten()
    lengths, is_scored = arrays.spans(np.ones_like(sizes), sizes), ~arrays.missing(true)
    if target.has_labels:
        scores = _of_labels(target, answers, true, predicted, excludes_seen)
    else:
        scores = {"mae": _distances(true, predicted)}

    rows: dict[str, list[float | int | None]] = {}
    bands = np.searchsorted(_SHORTEST, lengths, side="right")
    for band in np.unique(bands[is_scored]):
        chosen = is_scored & (bands == band)
        shortest, longest = lengths[chosen].min(), lengths[chosen].max()
        name = f"{shortest}-{longest}" if shortest < longest else str(shortest)
        rows[name] = [int(chosen.sum()), *(float(own[chosen].mean()) for own in scores.values())]
    return ScoreTable("By the length of the prefix", ["predictions", *scores], rows)


def _of_labels(
    target: Target, answers: list[Answers], true: pa.Array, predicted: pa.Array, excludes_seen: bool
) -> dict[str, np.ndarray]:
    scores: dict[str, np.ndarray] = {"accuracy": _equal(true, predicted)}
    if lookup := Lookup.of(target):
        guesses = pa.array(_guesses(target, lookup, answers, excludes_seen), pa.int64())
        scores["baseline"] = _equal(true, target.vocabulary.array.take(guesses))
    lists = pa.concat_arrays([own.predictions["top_k"] for own in answers])
    sizes = arrays.lengths_of(lists)
    if 2 * sizes.max(initial=0) < len(target.vocabulary.values):
        owners = arrays.owners_of(sizes)
        is_true = _equal(true.take(owners), as_shown(lists.flatten().field("label"), target))
        scores["in top_k"] = np.bincount(owners, is_true, minlength=len(true))
    return scores


def _guesses(target: Target, lookup: Lookup, answers: list[Answers], excludes_seen: bool) -> Iterator[int | None]:
    """The baseline's class after each token. In place of one that is left out, the commonest of the rest.

    `NextLabel` has the same rule on a mask of all the classes, which only its logits make worth building.
    """
    by_count = target.vocabulary.commonest_first().tolist()
    for own in answers:
        column = own.batch.columns[target.name]
        for ids, length in zip(column.values.tolist(), column.lengths.tolist(), strict=True):
            seen: set[int] = set()
            rest = iter(by_count)
            commonest = next(rest, None)
            for current in ids[:length]:
                if excludes_seen:
                    seen.add(current - FIRST_ID)
                while commonest in seen:
                    commonest = next(rest, None)
                yield commonest if lookup.labels[current] in seen else lookup.labels[current]


def _equal(first: pa.Array, second: pa.Array) -> arrays.Flags:
    return arrays.to_numpy(pc.equal(first, second).fill_null(False))


def _distances(true: pa.Array, predicted: pa.Array) -> arrays.Floats:
    """For a vector or a frame, the mean over its known numbers."""
    owners = np.arange(count := len(true))
    while arrays.is_list(true.type):
        known, owners = true.is_valid(), owners.repeat(arrays.lengths_of(true))
        true, predicted = true.flatten(), predicted.filter(known).flatten()
    distances = np.abs(arrays.to_numpy(true) - arrays.to_numpy(predicted))
    owners, distances = owners[~np.isnan(distances)], distances[~np.isnan(distances)]
    return np.bincount(owners, distances, count) / np.bincount(owners, minlength=count).clip(min=1)
