"""Whole histories: each sequence is all the events of its key before its moment of prediction.

A key's sequences are prefixes of one another. They form a *run*, whose events are read once for them all.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

import numpy as np
import pyarrow as pa

from sparkseq.columns import arrays
from sparkseq.columns.arrays import Flags, Floats, Ints
from sparkseq.errors import InputError
from sparkseq.examples.groups import Groups
from sparkseq.examples.ordering import Instants, Kind

T = TypeVar("T")


@dataclass(frozen=True)
class Prefixes:
    groups: Groups

    # For each sequence, in the order of their runs, and within a run from the shortest:
    runs: Ints
    """Counted from 0."""
    firsts: Ints
    """The row of its key's first event."""
    ends: Ints
    """How many events it has, which may be none."""
    as_of: Instants | None
    """Without it, the moment of prediction is that of the last event."""

    def among(self, chosen: Flags) -> "Prefixes":
        as_of = self.as_of and Instants(self.as_of.values[chosen], self.as_of.kind)
        runs = arrays.changes(self.runs[chosen]).cumsum() - 1
        return Prefixes(self.groups, runs, self.firsts[chosen], self.ends[chosen], as_of)

    @cached_property
    def longest(self) -> Ints:
        """For each run, its last sequence."""
        return arrays.lasts_of(self.runs)

    @cached_property
    def sizes(self) -> Ints:
        """For each run, its events."""
        return self.ends[self.longest]

    @cached_property
    def rows(self) -> Ints:
        """The events: those of the first run, then those of the second."""
        return arrays.spans(self.firsts[self.longest], self.sizes)

    @cached_property
    def begins(self) -> Ints:
        """For each sequence, where its events begin among `rows`."""
        return arrays.starts_of(self.sizes)[self.runs]

    @property
    def kind(self) -> Kind | None:
        """Beside times, numbers count from 1970."""
        return "times" if self.as_of and self.as_of.kind == "times" else self.groups.times.kind

    def times(self, kind: Kind | None) -> tuple[Floats, Floats | None]:
        """Each event's time and each sequence's `as_of`, on an axis of this kind."""
        spec = self.groups.rows.spec
        events = Instants(self.groups.times.values[self.rows], self.groups.times.kind)
        if kind == "numbers" and self.kind == "times":
            raise InputError(
                f'data.order_by: "{spec.order_by[0]}" or the moment of prediction holds times, where the training '
                "data had plain numbers.\nGive both in the unit that they had there."
            )

        def on_the_axis(instants: Instants) -> Floats:
            return instants.beside(Instants(np.empty(0), kind), spec.order_unit, "data.order_by", spec.order_by[0])[0]

        return on_the_axis(events), None if self.as_of is None else on_the_axis(self.as_of)

    @property
    def moments_are_times(self) -> bool:
        """Then further `order_by` columns only order a moment's events. Otherwise a moment is a tie on them all."""
        return self.groups.times.kind == "times"

    @cached_property
    def begins_a_moment(self) -> Flags:
        """For each event."""
        if self.moments_are_times:
            begins = arrays.changes(self.groups.times.values[self.rows])
        else:
            begins = ~self.groups.tied[self.rows]
        begins[arrays.starts_of(self.sizes)[self.sizes > 0]] = True
        return begins

    def count(self, flags: Flags) -> Ints:
        """For each sequence, how many of its events have the flag."""
        before = np.concatenate([[0], flags.cumsum()])
        return before[self.begins + self.ends] - before[self.begins]

    @property
    def token_counts(self) -> Ints:
        """For each sequence, what the encoder reads. With no event, that is one blank token."""
        history = self.groups.rows.spec.history
        assert history
        return (self.count(self.begins_a_moment) if history.merges else self.ends).clip(1, history.window)

    def read(self, name: str, then: Callable[[pa.Array], T], earlier: pa.Array | None = None) -> T:
        """Pass `then` an input's value at each event. `earlier` has each run's value before its first."""
        column = self.groups.rows.spec.inputs[name]
        values = arrays.take(self.groups.values(name), self.rows)
        with self.groups.rows.row_context(name, self.rows):
            if earlier is None:
                return then(column.read(values, self.sizes))
            return then(column.read_after(earlier, values, self.sizes))

    def instants(self, name: str) -> Floats:
        """A `time` input at each event, in microseconds."""
        column = self.groups.rows.spec.inputs[name]
        values = arrays.take(self.groups.values(name), self.rows)
        with self.groups.rows.row_context(name, self.rows):
            return arrays.to_floats(column.comparable(values))
