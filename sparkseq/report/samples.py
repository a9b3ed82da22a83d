"""A few of the sampled sequences, as text."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from sparkseq.columns import arrays
from sparkseq.columns.scale import Scale
from sparkseq.columns.text import Text
from sparkseq.columns.time import Time
from sparkseq.dataset.bags import Bags
from sparkseq.dataset.batch import Batch
from sparkseq.dataset.history.encoding import EVENT_COUNT
from sparkseq.dataset.preprocessor import Preprocessor
from sparkseq.tasks.answers import Answers
from sparkseq.tasks.task import Task

_SEQUENCES, _TOKENS_WHOLE, _TOKENS_ALIGNED, _LONGEST_CELL = 10, 40, 8, 60


@dataclass(frozen=True)
class SamplePrediction:
    """With a target at each token, the three lists are in line. Otherwise each holds one text."""

    length: int
    start: int
    """The first of the tokens that are shown."""
    given: list[str]
    true: list[str]
    predicted: list[str]


def shown_input(task: Task, preprocessor: Preprocessor) -> str:
    """The input that a reader makes most of: the target's own past, or else words before numbers before times.

    One that describes the whole example is shown only where there is no other.
    """
    spec = preprocessor.spec

    def merit(name: str) -> tuple[bool, ...]:
        is_words = not isinstance(preprocessor.codecs[name], Scale)
        return spec.is_aligned(name), not isinstance(spec.inputs[name], Time), name == task.target, is_words

    return max(spec.inputs, key=merit)


def samples(task: Task, preprocessor: Preprocessor, answers: list[Answers]) -> list[SamplePrediction]:
    """At random, the right with the wrong."""
    rows = [(own, row) for own in answers for row in np.flatnonzero(_is_scored(own)).tolist()]
    random = np.random.default_rng(0)
    chosen = [rows[index] for index in random.permutation(len(rows))[:_SEQUENCES]]
    return sorted(
        (_sample(task, preprocessor, own, row, random) for own, row in chosen), key=lambda sample: sample.length
    )


def _is_scored(answers: Answers) -> arrays.Flags:
    """For each sequence. One of a single token has no next one."""
    owners = arrays.owners_of(arrays.lengths_of(answers.true))
    return np.isin(np.arange(len(answers.true)), owners[~arrays.missing(answers.true.flatten())])


def _sample(
    task: Task, preprocessor: Preprocessor, answers: Answers, row: int, random: np.random.Generator
) -> SamplePrediction:
    name = shown_input(task, preprocessor)
    length = int(answers.batch.lengths[row])
    true, predicted = answers.true[row].values, answers.predicted[row].as_py() or []
    if task.learns_per_token:
        scored = np.flatnonzero(~arrays.missing(true))
        end = min(max(int(random.choice(scored)) + 1, _TOKENS_ALIGNED), length)
        shown = slice(max(end - _TOKENS_ALIGNED, 0), end)
        given = _tokens(preprocessor, answers.batch, name, row, shown)
        return SamplePrediction(length, shown.start, given, _texts(true[shown].to_pylist()), _texts(predicted[shown]))

    def joined(column: str, tokens: list[str]) -> list[str]:
        declared = preprocessor.spec.column(column)
        joint = "" if isinstance(declared, Text) and declared.split == "chars" else " "
        if preprocessor.history and isinstance(answers.batch.columns[column], Bags):
            joint = " | "  # Spaces part the values of one moment.
        text = joint.join(tokens[:_TOKENS_WHOLE])
        return [f"{text} …" if len(tokens) > _TOKENS_WHOLE else text]

    timing = answers.batch.timing
    if timing is not None and not timing[row, 0, EVENT_COUNT]:  # A history with no event is read as one blank token.
        length = 0
    shown = slice(max(length - _TOKENS_WHOLE, 0), length) if preprocessor.spec.is_aligned(name) else slice(0, 1)
    given = joined(name, _tokens(preprocessor, answers.batch, name, row, shown)) if shown.stop else ["(no events)"]
    true, predicted = (joined(task.target, _texts(side)) for side in (true.to_pylist(), predicted))
    return SamplePrediction(length, shown.start, given, true, predicted)


def _tokens(preprocessor: Preprocessor, batch: Batch, name: str, row: int, shown: slice) -> list[str]:
    codec, column = preprocessor.codecs[name], batch.columns[name]
    if not isinstance(column, Bags):
        return _texts(codec.decode(column.values[row, shown].numpy()).to_pylist())
    bags = (column.at(row, time) for time in range(shown.start, shown.stop))
    return _texts([" ".join(codec.decode(bag.numpy()).drop_null().to_pylist()) for bag in bags])


def _texts(values: list[Any]) -> list[str]:
    return [text if len(text) <= _LONGEST_CELL else f"{text[:_LONGEST_CELL]}…" for text in map(_text, values)]


def _text(value: Any) -> str:
    if isinstance(value, list):
        shape = np.shape(value)
        if len(shape) > 1:
            return f"[{' by '.join(map(str, shape))}]"
        return f"[{_text(value[0])} …]" if shape[0] > 1 else f"[{_text(value[0])}]"
    if isinstance(value, float):
        if np.isnan(value):
            return ""
        return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"
    return value or ""
