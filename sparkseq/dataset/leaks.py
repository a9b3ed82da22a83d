"""Inputs of a label table that all but decide a target. Such a column was usually filled in after the outcome."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
import pyarrow as pa

from sparkseq.columns.arrays import Flags, Floats
from sparkseq.columns.time import Time
from sparkseq.columns.vocabulary import FIRST_ID, Vocabulary
from sparkseq.dataset.preprocessor import Preprocessor
from sparkseq.dataset.tabular import ranked_features, values_of

_AUC = 0.97
_CORRELATION = 0.95
_FEWEST = 10
"""Rows of a class, and rows outside it. With fewer, chance separates them too often."""
_BINS = 32
_CLASSES = 10
_FOLDS = 5


def leak_warnings(sample: pa.RecordBatch, preprocessor: Preprocessor) -> Iterator[str]:
    for target in preprocessor.spec.targets:
        answers = values_of(sample, preprocessor, target)
        if answers is None or answers.shape[1] > 1:
            continue
        has_classes = isinstance(preprocessor.codecs[target], Vocabulary)
        is_known = answers[:, 0] >= FIRST_ID if has_classes else ~np.isnan(answers[:, 0])
        for name in preprocessor.spec.label_inputs:
            values = _values(sample, preprocessor, name)
            if values is None or values.shape[1] > 1:
                continue
            column, known = values[is_known, 0], answers[is_known, 0]
            if has_classes:
                score, limit, measure = _auc_by_class(column, known), _AUC, "an AUC"
            else:
                score, limit, measure = _correlation(column, known), _CORRELATION, "a rank correlation"
            if score >= limit:
                yield (
                    f'"{name}" all but decides "{target}": alone, it has {measure} of {score:.3f}. That is a likely '
                    f"leak. Unless it is known at the moment of prediction, remove inputs.{name}."
                )


def _values(sample: pa.RecordBatch, preprocessor: Preprocessor, name: str) -> np.ndarray | None:
    """Of a time: its age where that is a summary, and else only whether it is missing."""
    values = values_of(sample, preprocessor, name)
    if values is None or not isinstance(preprocessor.spec.inputs[name], Time):
        return values
    ages = [index for index, own in enumerate(preprocessor.summaries.values()) if own == name]
    if ages:
        return ranked_features(sample, preprocessor)[:, ages]
    return np.where(np.isnan(values[:, -1:]), np.nan, 0.0)


def _auc_by_class(column: np.ndarray, classes: np.ndarray) -> float:
    """The mean over the commonest classes, each against the rest."""
    counts = pd.Series(classes).value_counts()[:_CLASSES]
    members = [classes == own for own, count in counts.items() if _FEWEST <= count <= len(classes) - _FEWEST]
    scores = [max(rank_auc(guess, own) for guess in _guesses(column, own.astype(np.float64))) for own in members]
    return float(np.mean(scores)) if scores else 0.0


def _correlation(column: np.ndarray, numbers: Floats) -> float:
    ranks = _ranks(numbers)
    if len(numbers) < 2 * _FEWEST or not ranks.std():
        return 0.0
    guesses = [own for own in map(_ranks, _guesses(column, ranks)) if own.std()]
    return max((float(np.corrcoef(own, ranks)[0, 1]) for own in guesses), default=0.0)


def _guesses(column: np.ndarray, answers: Floats) -> Iterator[Floats]:
    """Scores for the answers: a number itself, up or down, and the mean answer of like values among other rows."""
    bins = column
    if column.dtype.kind == "f":
        for signed in (column, -column):
            yield np.nan_to_num(signed, nan=-np.inf)
        bins = np.nan_to_num(_ranks(column) * _BINS // len(column), nan=-1)
    rows = pd.DataFrame({"bin": bins, "fold": np.arange(len(bins)) % _FOLDS, "answer": answers})
    of_all, of_fold = (rows.groupby(keys).answer for keys in (["bin"], ["bin", "fold"]))
    sums, counts = (of_all.transform(how) - of_fold.transform(how) for how in ("sum", "count"))
    yield (sums / counts).fillna(answers.mean()).to_numpy()


def _ranks(values: np.ndarray) -> Floats:
    return pd.Series(values).rank().to_numpy()


def rank_auc(scores: Floats, is_member: Flags) -> float:
    return float((_ranks(scores)[is_member].mean() - (is_member.sum() + 1) / 2) / (~is_member).sum())
