"""Event rows, gathered into groups and put in order.

Spark only brings each key's rows together. The order within a key is decided here, so it is the same in
prepare, in Spark's predict and in predict without Spark.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property, reduce

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkseq.columns import arrays, clock, key_spellings
from sparkseq.columns.arrays import Flags, Floats, Ints
from sparkseq.columns.fingerprint import fingerprint
from sparkseq.errors import InputError
from sparkseq.examples.ordering import Instants, sort_keys, sorted_by
from sparkseq.examples.rows import Rows
from sparkseq.examples.splits import (
    ColumnCutoff,
    Cutoff,
    LastCutoff,
    ShareCutoff,
    TimeCutoff,
    as_of_among,
    column_periods,
)

_DAY = 86_400 * 10**6
_LATEST = 1e30


@dataclass(frozen=True)
class Groups:
    """Rows by group. Within a group come its events in order, then any label rows and rows with no place."""

    rows: Rows
    sizes: Ints
    """The rows of each group."""
    lengths: Ints
    """The events of each group: its rows that have a key and a place in the order."""
    null_key: Flags
    tied: Flags
    """For each row, whether `order_by` does not tell it from the one before."""
    surplus: bool = False
    """Whether these are only the rows that a long group shed. The rest of it comes in a later chunk."""
    _values: dict[str, pa.Array] = field(default_factory=dict)

    @cached_property
    def firsts(self) -> Ints:
        return arrays.starts_of(self.sizes)

    def values(self, name: str) -> pa.Array:
        """Each row's value of a column. The examples of these groups share it."""
        if name not in self._values:
            column = self.rows.spec.column(name)
            assert column
            self._values[name] = column.single(self.rows.cells(name))
        return self._values[name]

    def before_cutoff(self, cutoff: Cutoff) -> Ints:
        """For each group, how many of its events come strictly before the cut."""
        if isinstance(cutoff, TimeCutoff):
            moment, times = self._beside(cutoff.instant, cutoff.key)
            passed = np.concatenate([[0], (~(times >= moment)).cumsum()])
            return passed[self.firsts + self.lengths] - passed[self.firsts]
        if isinstance(cutoff, ColumnCutoff):
            taken = np.append(np.flatnonzero(cutoff.takes(self.rows)), len(self.rows))
            return np.minimum(taken[np.searchsorted(taken, self.firsts)] - self.firsts, self.lengths)
        ends = self.before_cutoff(cutoff.until) if cutoff.until else self.lengths
        if isinstance(cutoff, LastCutoff):
            return (ends - cutoff.count).clip(min=0)
        (end,) = ends
        first = max(end - round(cutoff.share * self.lengths[0]), 0)
        # Events that tie stay together.
        return np.flatnonzero(~self.tied[: first + 1])[-1:] if first < end else np.array([end])

    def before_labels(self, labels: Ints, cutoffs: Sequence[Cutoff] = ()) -> tuple[Ints, Ints, Flags]:
        """For the label rows at these positions: the events that each sees, its period, and whether it is undated."""
        spec = self.rows.spec
        groups = arrays.owners_of(self.sizes)[labels]
        rows = self.rows.take(labels).labels()
        marked = column_periods(rows, cutoffs)
        if spec.as_of is None:
            ends = self.before_cutoff(moment) if (moment := as_of_among(cutoffs)) else self.lengths
            return ends[groups], marked, np.zeros(len(labels), bool)
        periods = np.zeros_like(labels)
        with rows.row_context(spec.as_of):
            as_of = Instants.of(rows[spec.as_of])
        moments, times = self._beside(as_of, "data.labels.as_of")
        for cutoff in cutoffs:
            if isinstance(cutoff, TimeCutoff):
                boundary, own = cutoff.instant.beside(as_of, spec.order_unit, cutoff.key, spec.as_of)
                periods += own >= boundary
            elif isinstance(cutoff, ShareCutoff) and (first := self.before_cutoff(cutoff)[0]) < self.lengths[0]:
                periods += moments >= times[first]
        undated = np.isnan(moments)
        return self._before(groups, moments, times) * ~undated, np.maximum(periods, marked), undated

    def blanks(self) -> dict[str, int]:
        """For each key and `order_by` column, the event rows in which it is empty."""
        rows = self.rows.take(arrays.spans(self.firsts + self.lengths, self.sizes - self.lengths))
        blanks = _blanks(rows, _order_keys(rows))
        return {name: int((blank & ~rows.is_label).sum()) for name, blank in blanks.items()}

    def key_spellings(self) -> dict[str, dict[str, int]]:
        keys = zip(self.rows.spec.group_by, self.rows.keys, strict=True)
        return {name: key_spellings.count(own.take(self.firsts), self.lengths) for name, own in keys}

    @cached_property
    def times(self) -> Instants:
        """Each row's. Text that is ordered by the alphabet has no place in time, and is all at 0."""
        try:
            instants = self._instants
        except InputError:
            numbers, _ = sort_keys(self.rows.order(self.rows.spec.order_by[0]))
            instants = Instants(arrays.to_numpy(numbers), "numbers")
        return Instants(np.where(np.isnan(instants.values), 0, instants.values).clip(-_LATEST, _LATEST), instants.kind)

    @cached_property
    def _instants(self) -> Instants:
        """Of the first `order_by` column, with the time of day if it has dates and the second has that."""
        name, *others = self.rows.spec.order_by
        with self.rows.row_context(name):
            instants = Instants.of(self.rows.order(name))
        if instants.kind != "times" or not others:
            return instants
        added = arrays.to_numpy(clock.since_midnight(self.rows[others[0]]).fill_null(0))
        return Instants(instants.values + added * (instants.values % _DAY == 0), "times")

    def _beside(self, instants: Instants, key: str) -> tuple[Floats, Floats]:
        spec = self.rows.spec
        return instants.beside(self._instants, spec.order_unit, key, spec.order_by[0])

    def _before(self, groups: Ints, instants: Floats, row_times: Floats) -> Ints:
        """Sorts the instants in among the events, ahead of any that are equal, and counts the events passed."""
        times = row_times[arrays.spans(self.firsts, self.lengths)]
        is_event = np.arange(len(groups) + len(times)) >= len(groups)
        order = np.lexsort([is_event, np.append(instants, times), np.append(groups, arrays.owners_of(self.lengths))])
        passed = np.empty_like(order)
        passed[order] = np.cumsum(is_event[order])
        return passed[: len(groups)] - arrays.starts_of(self.lengths)[groups]


def starts_group(rows: Rows) -> Flags:
    return _differs(rows.keys, len(rows))


def _differs(columns: list[pa.Array], rows: int) -> Flags:
    """Whether each row differs from the one before it. Two nulls are alike."""
    differs = np.arange(rows) == 0
    if rows <= 1:
        return differs
    for values in columns:
        absent = arrays.missing(values)
        if pa.types.is_integer(values.type) and not values.null_count:
            differs |= arrays.changes(arrays.to_numpy(values))
        elif not absent.all():
            unequal = arrays.to_numpy(pc.not_equal(values[1:], values[:-1]).fill_null(True))
            differs[1:] |= unequal & ~(absent[1:] & absent[:-1])
    return differs


def in_order(rows: Rows) -> Groups:
    starts = starts_group(rows)
    group = np.cumsum(starts) - 1
    by_column = _order_keys(rows)
    blanks = _blanks(rows, by_column)
    order_keys = [key for keys in by_column.values() for key in keys]
    null_key = reduce(np.logical_or, (blanks[name] for name in rows.spec.group_by), np.zeros(len(rows), bool))
    unplaced = reduce(np.logical_or, blanks.values())
    columns = [pa.array(2 * group + unplaced), *(key for key in order_keys if key.null_count < len(key))]
    order = sorted_by(columns)
    tied = ~_differs([arrays.take(column, order) for column in columns], len(rows)) & ~unplaced[order]
    if tied.any():
        among = np.flatnonzero(tied | np.append(tied[1:], False))
        runs = (~tied).cumsum(dtype=np.int64)[among]
        order[among] = _break_ties(rows.take(order[among]), order[among], runs, order_keys)
    sizes = np.bincount(group)
    lengths = np.bincount(group[~unplaced], minlength=len(sizes))
    groups = Groups(rows.take(order), sizes, lengths, null_key[starts], tied)
    if not rows.spec.series:  # Its rows for the future may leave them empty.
        _check_constant_inputs(groups)
    return groups


def _order_keys(rows: Rows) -> dict[str, list[pa.Array]]:
    """The sort keys of each `order_by` column."""
    by_column = {}
    for name in rows.spec.order_by:
        with rows.row_context(name):
            by_column[name] = sort_keys(rows.order(name))
    return by_column


def _blanks(rows: Rows, order_keys: dict[str, list[pa.Array]]) -> dict[str, Flags]:
    """For each key and `order_by` column, where it is empty."""
    blanks = dict(zip(rows.spec.group_by, map(arrays.missing, rows.keys), strict=True))
    return blanks | {name: reduce(np.logical_and, map(arrays.missing, keys)) for name, keys in order_keys.items()}


def _check_constant_inputs(groups: Groups) -> None:
    rows = groups.rows
    inputs = [rows.spec.stored[name] for name in rows.spec.inputs]
    for name in [own.name for own in inputs if own.axis == "sequence" and own.table == "main"]:
        events = arrays.spans(groups.firsts, groups.lengths)
        hashes = fingerprint([rows.cells(name)], len(rows))
        varying = events[hashes[events] != np.repeat(hashes[groups.firsts], groups.lengths)]
        if len(varying):
            problem = "it is marked per: sequence, and differs from the first event of its key"
            hint = "Remove per, and it is read at each event."
            if name in rows.spec.label_inputs:
                problem = "it describes a whole example, and differs from the first event of its key"
                hint = "Give it in a label table: --labels, or labels= in Python."
            raise rows.error(int(varying[0]), name, problem, hint)


def _break_ties(tied: Rows, positions: Ints, runs: Ints, order_keys: list[pa.Array]) -> Ints:
    """Order tied events by a hash of their content, which no partitioning can change.

    The hash takes in the time, or one value would always precede another and a model would learn that.
    The inputs decide first, so that a model sees the same sequence whether the target is there or not.
    """
    spec = tied.spec
    inputs = []
    for name, column in spec.inputs.items():
        if name not in spec.label_inputs:
            with tied.row_context(name):
                inputs.append(column.comparable(tied.cells(name)))
    first = fingerprint([key.take(positions) for key in order_keys] + inputs, len(tied))
    targets = [tied[name] for name in spec.targets if name in tied]
    named_once = [name for name, count in Counter(tied.own_columns).items() if count == 1]
    everything = [tied[name] for name in sorted(named_once)]
    second, third = (fingerprint([pa.array(first), *columns], len(tied)) for columns in (targets, everything))
    return positions[np.lexsort([third, second, first, runs])]
