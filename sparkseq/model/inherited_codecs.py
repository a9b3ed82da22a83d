"""A warm start's vocabularies and scales: another model's, brought up to date with this run's data."""

import numpy as np

from sparkseq.columns import arrays
from sparkseq.columns.column import Codec
from sparkseq.columns.scale import Scale
from sparkseq.columns.vocabulary import FIRST_ID, UNSEEN, Vocabulary


def covers(theirs: Codec, learned: Codec) -> bool:
    if isinstance(theirs, Vocabulary) and isinstance(learned, Vocabulary):
        return set(learned.values) <= set(theirs.values)
    return type(theirs) is type(learned) and theirs.shape == learned.shape


def grown(theirs: Vocabulary, learned: Vocabulary, most: int) -> Vocabulary:
    """With this run's new values at its end, the commonest first, up to `most` in all. Every id keeps its meaning."""
    new = np.flatnonzero(arrays.to_numpy(theirs.encode(learned.array)) == UNSEEN)
    new = new[np.argsort(-np.array(learned.counts, np.int64)[new], kind="stable")][: max(most - len(theirs.values), 0)]
    if not (len(new) and theirs.values):
        return theirs
    return Vocabulary(
        values=theirs.values + [learned.values[index] for index in new],
        counts=theirs.counts + [0] * len(new),
        first_size=theirs.first_size or len(theirs.values),
    )


def recounted(theirs: Codec, learned: Codec, is_input: bool) -> Codec:
    if isinstance(theirs, Scale):
        assert isinstance(learned, Scale)
        mean = theirs.mean if is_input else learned.mean
        return theirs.model_copy(update={"bounds": learned.bounds, "mean": mean})
    assert isinstance(learned, Vocabulary)
    counts = np.zeros(FIRST_ID + len(theirs.values), np.int64)
    np.add.at(counts, arrays.to_numpy(theirs.encode(learned.array)), np.array(learned.counts, np.int64))
    return theirs.model_copy(update={"counts": counts[FIRST_ID:].tolist()})


def reads_alike(own: Codec, theirs: Codec) -> bool:
    """Whether all that `theirs` encodes gets the same numbers from `own`."""
    if isinstance(own, Vocabulary) and isinstance(theirs, Vocabulary):
        return own.values[: len(theirs.values)] == theirs.values
    if isinstance(own, Scale) and isinstance(theirs, Scale):
        return own.model_copy(update={"bounds": theirs.bounds}) == theirs
    return False


def answers_alike(own: Codec, theirs: Codec) -> bool:
    if isinstance(own, Scale) and isinstance(theirs, Scale):
        return (own.shape, own.deviation) == (theirs.shape, theirs.deviation)
    return reads_alike(own, theirs)
