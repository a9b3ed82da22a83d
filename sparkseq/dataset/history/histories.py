"""From events to histories: their totals, and their latest moments."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa

from sparkseq.columns import arrays
from sparkseq.columns.arrays import Flags, Floats, Ints
from sparkseq.columns.column import Codec
from sparkseq.columns.scale import Scale
from sparkseq.columns.vocabulary import FIRST_ID, MISSING, Vocabulary
from sparkseq.dataset.history import totals
from sparkseq.dataset.history.layout import EVENTS, GAPS, MOMENTS, HistoryLayout
from sparkseq.dataset.history.moments import Moments
from sparkseq.dataset.history.totals import Observed, Totals
from sparkseq.examples.prefixes import Prefixes


@dataclass(frozen=True)
class Histories:
    totals: Totals
    moments: Moments
    """Those of the first history, then those of the second."""
    lengths: Ints
    """How many moments each has kept."""

    @property
    def events(self) -> Ints:
        return self.totals["count"][:, EVENTS].astype(np.int64)

    @property
    def last_times(self) -> Floats:
        """0 where there is no event."""
        return self.totals["last_time"][:, EVENTS]


def read_histories(
    prefixes: Prefixes, layout: HistoryLayout, codecs: Mapping[str, Codec], past: Histories | None = None
) -> Histories:
    """One for each sequence. `past` has, for each run, what came before its events."""
    return _Reader(prefixes, layout, codecs, past).histories()


class _Reader:
    """It works on the events of all the runs, end to end."""

    def __init__(
        self, prefixes: Prefixes, layout: HistoryLayout, codecs: Mapping[str, Codec], past: Histories | None
    ) -> None:
        self._prefixes, self._layout, self._codecs, self._past = prefixes, layout, codecs, past
        self._spec = prefixes.groups.rows.spec
        assert self._spec.history
        self._window = self._spec.history.window
        self._times, _ = prefixes.times(layout.kind)
        self._runs = arrays.owners_of(prefixes.sizes)
        self._positions = arrays.spans(past.events if past else np.zeros_like(prefixes.sizes), prefixes.sizes)

        is_first = arrays.changes(self._runs)
        self._gaps = self._times.copy()
        self._gaps[1:] -= self._times[:-1]
        if past:
            self._gaps[is_first] = self._times[is_first] - past.last_times[self._runs[is_first]]
        self._gaps = np.where(self._positions > 0, np.maximum(self._gaps, 0), 0)
        goes_on = is_first & (self._positions > 0) & (self._gaps == 0) & prefixes.moments_are_times
        self._begins_a_moment = prefixes.begins_a_moment & ~goes_on
        self._begins_a_token = self._begins_a_moment | (not self._spec.history.merges)
        self._shown = self._in_some_window()

        self._signals: dict[int, Observed] = {}
        self._slots: dict[str, Observed] = {}
        self._ids: dict[str, Observed] = {}

    def histories(self) -> Histories:
        self._observe(EVENTS, np.zeros_like(self._times))
        self._observe(MOMENTS, np.where(self._begins_a_moment, 0.0, np.nan))
        self._observe(GAPS, np.where(self._begins_a_moment & (self._positions > 0), self._gaps, np.nan))
        for name in self._layout.times:
            self._observe(self._layout.signals[name][0], self._prefixes.instants(name))
        numbers = [np.empty((len(self._shown), 0))]
        bags = []
        for name in filter(self._spec.is_aligned, self._spec.inputs):
            codec = self._codecs[name]
            if isinstance(codec, Vocabulary):
                bags.append(self._read_category(name, codec))
            else:
                numbers.append(self._read_number(name, codec))
        values = np.concatenate(numbers, axis=1)
        is_known = ~np.isnan(values)
        events = Moments(
            times=self._times[self._shown],
            gaps=self._gaps[self._shown],
            events=np.ones(len(self._shown)),
            sums=np.where(is_known, values, 0),
            counts=is_known.astype(np.float64),
            bags=bags,
        )
        return Histories(self._totals(), *self._windows(events))

    def _in_some_window(self) -> Ints:
        """The events that are in one of some sequence's latest tokens."""
        prefixes = self._prefixes
        ends = prefixes.begins + prefixes.ends
        beginnings = np.flatnonzero(self._begins_a_token)
        oldest = np.concatenate([[0], beginnings])[np.maximum(beginnings.searchsorted(ends) - self._window + 1, 0)]
        starts = np.maximum(oldest, prefixes.begins)
        return np.flatnonzero(arrays.covered(starts, ends, len(self._times)))

    def _observe(self, signal: int, values: Floats) -> None:
        (known,) = (~np.isnan(values)).nonzero()
        self._signals[signal] = Observed(known, values[known])

    def _read_number(self, name: str, scale: Scale) -> Floats:
        """Returns the standardised values of the events that are shown."""
        dense = self._prefixes.read(name, scale.dense, self._earlier(name))
        if name in self._layout.numbers:
            for signal, values in zip(self._layout.signals[name], dense.T, strict=True):
                self._observe(signal, values)
        shown = scale.standardised(dense[self._shown]).astype(np.float64)
        if name in self._layout.times:  # Only a moment's first event has the gap since the moment before.
            shown[~self._begins_a_token[self._shown]] = np.nan
        return shown

    def _earlier(self, name: str) -> pa.Array | None:
        """A time's value at each run's last event in the past."""
        if not (self._past and name in self._layout.times):
            return None
        signal = self._layout.signals[name][0]
        before = self._past.totals
        is_known = (before["count"][:, signal] > 0) & (before["last_at"][:, signal] == self._past.events - 1)
        return pa.array(before["last"][:, signal].astype(np.int64), mask=~is_known)

    def _read_category(self, name: str, vocabulary: Vocabulary) -> pa.Array:
        """Returns the bags of the events that are shown."""
        bags = self._prefixes.read(name, partial(_as_bags, vocabulary))
        events = arrays.owners_of(arrays.lengths_of(bags))
        ids = arrays.to_numpy(arrays.flat(bags)).astype(np.int64)
        self._ids[name] = Observed(events[ids != MISSING], ids[ids != MISSING])

        slots = np.full(FIRST_ID + len(vocabulary.values), -1)
        own = self._layout.slots[name]
        slots[vocabulary.ids_of(self._layout.values[name])] = np.arange(own.start, own.stop)
        is_counted: Flags = slots[ids] >= 0
        self._slots[name] = Observed(events[is_counted], slots[ids[is_counted]])
        return arrays.take(bags, self._shown)

    def _totals(self) -> Totals:
        """Each sequence adds a stretch of events to the one before it in its run."""
        prefixes = self._prefixes
        sizes = prefixes.begins + prefixes.ends
        sizes[1:] -= sizes[:-1].copy()
        stretches = totals.of_stretches(
            self._layout, sizes, self._times, self._positions, self._signals, self._slots, self._ids
        )
        before = self._past.totals if self._past else None
        return totals.accumulated(stretches, prefixes.runs, before, self._layout)

    def _windows(self, events: Moments) -> tuple[Moments, Ints]:
        """Each sequence's latest moments, and how many they are."""
        prefixes = self._prefixes
        begins = self._begins_a_token[self._shown]
        earlier = self._past.lengths if self._past else np.zeros_like(prefixes.sizes)
        if self._past:
            order = np.argsort(np.append(arrays.owners_of(earlier), self._runs[self._shown]), kind="stable")
            events = Moments.joined([self._past.moments, events]).take(order)
            begins = np.append(np.ones(earlier.sum(), bool), begins)[order]
        rows = np.searchsorted(self._shown, prefixes.begins + prefixes.ends) + np.cumsum(earlier)[prefixes.runs]
        ends = np.append(0, np.cumsum(begins))[rows]
        lengths = np.minimum(earlier[prefixes.runs] + prefixes.count(self._begins_a_token), self._window)
        return events.pooled(begins).take(arrays.spans(ends - lengths, lengths)), lengths


def _as_bags(vocabulary: Vocabulary, values: pa.Array) -> pa.Array:
    ids = vocabulary.encode(values)
    return ids if arrays.is_list(ids.type) else arrays.nest(ids, np.ones(len(ids), np.int64))
