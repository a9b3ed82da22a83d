"""What a model summarises of each history. It is learned from the training split, and stored with the model."""

from collections.abc import Mapping
from functools import cached_property
from typing import Self

import numpy as np

from sparkseq.columns.column import Codec
from sparkseq.columns.scale import Scale
from sparkseq.columns.time import Time
from sparkseq.columns.vocabulary import Vocabulary
from sparkseq.dataset.history.ranks import Ranks
from sparkseq.examples.ordering import Kind
from sparkseq.examples.spec import DataSpec
from sparkseq.settings import Settings

EVENTS, MOMENTS, GAPS, FIRST_INPUT = range(4)
"""A *signal* is a number that some events have. These come first, and then the inputs' features."""

HALF_LIVES = np.array([1 / 4, 1 / 16])
"""Of the recent windows, as shares of the span. A window that fades needs no memory of single events."""

_WIDEST = 32
"""A wider vector is an embedding or a frame, whose single features mean little."""
MOST_KINDS = 512
"""Up to this many values, a category lists kinds of event. All are counted, since the rarest may matter most."""
_COMMONEST = 64
"""A larger category holds names or words, of which this many are counted."""


class HistoryLayout(Settings):
    """Its keys are a stored format, and never change."""

    kind: Kind
    """Of the time axis."""
    span: float
    """The median time from a history's first event to its moment of prediction."""
    numbers: dict[str, int]
    """The number inputs, with their widths."""
    sparse: list[str]
    """Those of them that some events lack."""
    times: list[str]
    values: dict[str, list[str]]
    """For each category, the values that are counted."""
    ranks: list[Ranks] = []  # noqa: RUF012
    """For each summary, and then each number that describes the whole example. They are fitted last, on the shards."""

    @classmethod
    def of(cls, spec: DataSpec, codecs: Mapping[str, Codec], kind: Kind, span: float) -> Self:
        numbers, sparse, times, values = {}, [], [], {}
        for name in filter(spec.is_aligned, spec.inputs):
            codec = codecs[name]
            if isinstance(codec, Vocabulary):
                values[name] = _counted(codec)
            elif isinstance(spec.inputs[name], Time):
                times.append(name)
            elif codec.width <= _WIDEST:
                numbers[name] = codec.width
                if codec.has_missing:
                    sparse.append(name)
        times += [name for name in constants(spec) if isinstance(spec.inputs[name], Time)]
        return cls(kind=kind, span=span, numbers=numbers, sparse=sparse, times=times, values=values)

    @cached_property
    def signals(self) -> dict[str, range]:
        """Of each number and time."""
        signals, start = {}, FIRST_INPUT
        for name, width in (self.numbers | dict.fromkeys(self.times, 1)).items():
            signals[name] = range(start, start + width)
            start += width
        return signals

    @cached_property
    def slots(self) -> dict[str, range]:
        """Where each category's values are, among all that are counted."""
        slots, start = {}, 0
        for name, values in self.values.items():
            slots[name] = range(start, start + len(values))
            start += len(values)
        return slots

    @property
    def half_lives(self) -> np.ndarray:
        return HALF_LIVES * self.span


def constants(spec: DataSpec) -> list[str]:
    """The inputs that a key's events all share."""
    return [name for name in spec.inputs if not spec.is_aligned(name) and name not in spec.label_inputs]


def example_numbers(spec: DataSpec, codecs: Mapping[str, Codec]) -> list[str]:
    """The inputs that describe a whole example with numbers. A time does so by its age, which is a summary."""
    whole = [name for name, column in spec.inputs.items() if not (spec.is_aligned(name) or isinstance(column, Time))]
    return [name for name in whole if isinstance(codecs[name], Scale)]


def _counted(vocabulary: Vocabulary) -> list[str]:
    commonest = vocabulary.commonest_first()[: np.count_nonzero(vocabulary.counts)]
    if len(commonest) > MOST_KINDS:
        commonest = commonest[:_COMMONEST]
    return [vocabulary.values[index] for index in commonest]
