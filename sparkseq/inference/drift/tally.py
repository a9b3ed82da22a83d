"""Sums over the rows that a model is given. They add up across chunks and across Spark's tasks."""

import json
from collections import Counter, defaultdict
from collections.abc import Callable
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkseq.columns import arrays
from sparkseq.columns.arrays import Floats, Ints
from sparkseq.columns.vocabulary import UNSEEN, Vocabulary
from sparkseq.dataset.drift.checks import CHECKS, Gauge
from sparkseq.dataset.drift.readings import Readings, read_sequences, read_windows
from sparkseq.dataset.preprocessor import Preprocessor
from sparkseq.examples.event_rows import EventRows
from sparkseq.examples.examples import Examples
from sparkseq.examples.series.grid import Grid

_UNSEEN = list(CHECKS).index("unseen")
_MOST_LISTED = 100


class Tally:
    def __init__(self, preprocessor: Preprocessor, gauge: Gauge, listed: dict[str, int]) -> None:
        """The categories whose unseen values are `listed` come with their places among the gauge's inputs."""
        self._preprocessor, self._gauge, self._listed = preprocessor, gauge, listed
        self.sums = np.zeros((3, gauge.size, len(CHECKS)))
        """For each input and check: the sum of the keys' shares, the keys that have one, and their values."""
        self.unseen_rows: Counter[str] = Counter()
        self.unseen_values: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self.histories = 0
        self.empty_histories = 0

    def add(self, examples: Examples, encoded: pa.RecordBatch) -> None:
        """A key counts once, however many label rows or pieces it has."""
        if not len(encoded):
            return
        keys = examples.firsts[examples.owners] if examples.spec.events else examples.owners
        sums = self._add(read_sequences(encoded, self._preprocessor), 1 / np.bincount(keys)[keys])
        self._list_unseen(sums, partial(_values, examples))

    def add_series(self, grid: Grid, encoded: pa.RecordBatch, origins: Ints) -> None:
        if not len(rows := np.flatnonzero(grid.lengths)):
            return
        readings = read_windows(encoded, self._preprocessor, rows, origins[rows], grid.lengths[rows])
        sums = self._add(readings, np.ones(len(rows)))
        self._list_unseen(sums, lambda name: grid.spec.inputs[name].comparable(grid.groups.values(name)))

    def count_histories(self, examples: Examples) -> None:
        """Of examples that each get one prediction. Those with no key or no moment are not histories."""
        if examples.prefixes:
            lengths = examples.lengths
        elif isinstance(examples, EventRows):
            lengths = examples.whole_lengths[examples.groups.lengths > 0]
        else:
            lengths = examples.whole_lengths[examples.used + examples.skipped["no_events"] > 0]
        self.histories += len(lengths)
        self.empty_histories += len(lengths) - int(np.count_nonzero(lengths))

    def to_bytes(self) -> bytes:
        histories = [self.histories, self.empty_histories]
        return json.dumps([self.sums.tolist(), self.unseen_rows, self.unseen_values, histories]).encode()

    def add_bytes(self, other: bytes) -> None:
        sums, unseen_rows, unseen_values, (histories, empty) = json.loads(other)
        self.sums += sums
        for name, rows in unseen_rows.items():
            self._add_unseen(name, rows, unseen_values[name])
        self.histories += histories
        self.empty_histories += empty

    def _add(self, readings: Readings, weights: Floats) -> Floats:
        shares, among = self._gauge.shares(readings)
        sums = weights @ np.array([shares, among > 0, among])
        self.sums += sums
        return sums

    def _list_unseen(self, sums: Floats, read: Callable[[str], pa.Array]) -> None:
        """An id does not say which value it stands for, so the column is read again, but only if it has any."""
        for name, place in self._listed.items():
            if not sums[0, place, _UNSEEN]:
                continue
            vocabulary, values = self._preprocessor.codecs[name], read(name)
            assert isinstance(vocabulary, Vocabulary)
            found = pc.value_counts((values.flatten() if arrays.is_list(values.type) else values).drop_null())
            counts = dict(zip(found.field("values").to_pylist(), found.field("counts").to_pylist(), strict=True))
            ids = vocabulary.ids_of(list(counts))
            if unseen := {value: counts[value] for value, id_ in zip(counts, ids, strict=True) if id_ == UNSEEN}:
                self._add_unseen(name, sum(unseen.values()), unseen)

    def _add_unseen(self, name: str, rows: int, values: dict[str, int]) -> None:
        self.unseen_rows[name] += rows
        self.unseen_values[name] = Counter(dict((self.unseen_values[name] + Counter(values)).most_common(_MOST_LISTED)))


def _values(examples: Examples, name: str) -> pa.Array:
    """A category's, as text. An event is there once, however many label rows come after it."""
    if not (examples.spec.events and examples.spec.is_aligned(name)):
        return examples.read(name, lambda values, _: values)
    rows = examples.prefixes.rows if examples.prefixes else examples.token_positions()
    return examples.columns[name].comparable(examples.cells[name].values.take(np.unique(rows)))
