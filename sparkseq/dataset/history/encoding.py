"""Histories as the columns of a shard."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from sparkseq.columns import arrays
from sparkseq.columns.arrays import Floats, Ints
from sparkseq.columns.column import Codec
from sparkseq.columns.time import Time
from sparkseq.columns.vocabulary import MISSING, Vocabulary
from sparkseq.dataset.history import totals
from sparkseq.dataset.history.histories import Histories
from sparkseq.dataset.history.layout import HistoryLayout
from sparkseq.dataset.history.summaries import Summaries, Summariser
from sparkseq.examples.examples import Examples
from sparkseq.examples.spec import DataSpec

TIMING, SUMMARIES = "timing", "summaries"
"""The columns that a shard gains."""
AGE, GAP, EVENT_COUNT = TIMING_FEATURES = range(3)
"""Of each token: its time before the moment of prediction and after the token before, in spans, and its events."""

LARGEST = 1e30


@dataclass(frozen=True)
class SummarisedHistories:
    """The histories of a chunk's sequences, at their moments of prediction."""

    spec: DataSpec
    layout: HistoryLayout
    histories: Histories
    nows: Floats
    summaries: list[Summaries]

    @classmethod
    def of(cls, examples: Examples, layout: HistoryLayout, histories: Histories) -> Self:
        assert examples.prefixes
        _, as_of = examples.prefixes.times(layout.kind)
        nows = histories.last_times if as_of is None else as_of
        dates = {name: _dates(examples, name) for name in _label_times(examples.spec)}
        summaries = Summariser(layout, examples.spec, histories.totals, nows, dates).summaries()
        return cls(examples.spec, layout, histories, nows, summaries)

    @cached_property
    def lengths(self) -> Ints:
        """A history with no event is one blank token."""
        return np.maximum(self.histories.lengths, 1)

    @cached_property
    def matrix(self) -> NDArray[np.float32]:
        """(histories, summaries)"""
        return self._values.clip(-LARGEST, LARGEST).astype(np.float32)

    @cached_property
    def witnesses(self) -> Ints:
        """(histories, summaries): the position of the event that does most to make each what it is, or -1."""
        if_low, if_high = map(np.hstack, zip(*(own.witnesses() for own in self.summaries), strict=True))
        ranks = self.layout.ranks[: if_low.shape[1]]  # The example's own numbers have ranks too.
        return np.where(self._values > [own.median for own in ranks], if_high, if_low).astype(np.int64)

    @property
    def _values(self) -> Floats:
        return np.concatenate([own.values for own in self.summaries], axis=1)

    def inputs(self, codecs: Mapping[str, Codec]) -> dict[str, pa.Array]:
        """Those with a value for each token: a bag of ids, or the mean of the moment's known numbers."""
        moments = self.histories.moments
        columns = {}
        means = self._at_tokens(moments.sums / np.where(moments.counts > 0, moments.counts, np.nan), np.nan)
        bags = iter(moments.bags)
        start = 0
        for name in filter(self.spec.is_aligned, self.spec.inputs):
            codec = codecs[name]
            if isinstance(codec, Vocabulary):
                own = next(bags)
                if not self.histories.lengths.all():
                    own = pa.concat_arrays([own, pa.array([[MISSING]], own.type)]).take(self._token_rows)
                columns[name] = arrays.nest(own, self.lengths)
            else:
                columns[name] = _lists(means[:, start : start + codec.width], self.lengths)
                start += codec.width
        return columns

    def columns(self) -> dict[str, pa.Array]:
        moments = self.histories.moments
        ages = np.maximum(self.nows.repeat(self.histories.lengths) - moments.times, 0)
        timing = np.column_stack([ages / self.layout.span, moments.gaps / self.layout.span, moments.events])
        return {
            TIMING: _lists(self._at_tokens(np.minimum(timing, LARGEST), 0), self.lengths),
            SUMMARIES: _lists(self.matrix, np.ones_like(self.lengths)),
        }

    @cached_property
    def _token_rows(self) -> Ints:
        """Each token's moment, or for a blank one the row after the last."""
        lengths = self.histories.lengths
        return arrays.spans(np.where(lengths > 0, arrays.starts_of(lengths), lengths.sum()), self.lengths)

    def _at_tokens(self, values: Floats, blank: float) -> Floats:
        if self.histories.lengths.all():
            return values
        return np.concatenate([values, np.full((1, values.shape[1]), blank)]).take(self._token_rows, axis=0)


def summary_inputs(layout: HistoryLayout, spec: DataSpec) -> dict[str, str]:
    """Each summary's name, with the input that it summarises. The names serve as columns in Spark and in LightGBM."""
    dates = dict.fromkeys(_label_times(spec), np.empty(0))
    inputs: dict[str, str] = {}
    taken = set()
    for summaries in Summariser(layout, spec, totals.blank(layout, 0), np.empty(0), dates).summaries():
        for given in summaries.names:
            name = re.sub(r"\W+", "_", given)
            while name.casefold() in taken:
                name += "_"
            taken.add(name.casefold())
            inputs[name] = summaries.input
    return inputs


def _label_times(spec: DataSpec) -> list[str]:
    return [name for name in spec.label_inputs if isinstance(spec.inputs[name], Time)]


def _dates(examples: Examples, name: str) -> Floats:
    cells = examples.cells[name]
    with cells.rows.row_context(name, cells.holders):
        dates = examples.spec.inputs[name].comparable(cells.values)
    return arrays.to_floats(dates)[examples.owners]


def _lists(rows: np.ndarray, counts: Ints) -> pa.Array:
    return arrays.nest(pa.array(rows.astype(np.float32).ravel()), counts * rows.shape[1])
