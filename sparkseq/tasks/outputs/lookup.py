"""The baseline for a label at each token: the commonest label for each value of one input, the cue."""

from typing import Self

import numpy as np

from sparkseq.columns.vocabulary import FIRST_ID, Vocabulary
from sparkseq.dataset.documents import Baseline
from sparkseq.dataset.preprocessor import Preprocessor
from sparkseq.dataset.statistics import DatasetStatistics
from sparkseq.settings import Settings, added_key
from sparkseq.tasks.target import Target


class Lookup(Settings):
    """It is stored with the model, so its keys never change."""

    cue: str
    labels: list[int]
    """For each id of the cue, the index of a label."""
    ends: int = added_key(0)
    """Where the end of a sequence is a label: how often training saw it."""

    @classmethod
    def of(cls, target: Target) -> Self | None:
        return cls.model_validate(target.baseline) if target.baseline else None


def fit_lookup(target: str, statistics: DatasetStatistics, preprocessor: Preprocessor) -> Baseline:
    """Empty if no pairs were counted."""
    pairs = statistics.commonest_pairs(target)
    if not pairs:
        return {}
    cue = statistics.pairs[target]
    cues, labels = preprocessor.codecs[cue], Target.of(preprocessor, target).vocabulary
    assert isinstance(cues, Vocabulary)
    index_of = {label: index for index, label in enumerate(labels.values)}
    usual: dict[str, int] = {}
    for value, label in pairs:
        if label in index_of:
            usual.setdefault(value, index_of[label])
    commonest = int(np.argmax(labels.counts))
    guesses = [commonest] * FIRST_ID + [usual.get(value, commonest) for value in cues.values]
    return Lookup(cue=cue, labels=guesses, ends=statistics.ends(target)).model_dump()
