"""Event rows, gathered into groups and put in order.

Spark only brings each key's rows together. The order within a key is decided here, so it is the same in
prepare, in Spark's predict and in predict without Spark.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from sparkseq.columns import arrays
from sparkseq.columns.arrays import Flags, Ints
from sparkseq.columns.fingerprint import fingerprint
from sparkseq.dataset.order import Instants, sort_keys
from sparkseq.dataset.rows import Rows
from sparkseq.dataset.splits import Cut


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

    @property
    def firsts(self) -> Ints:
        return arrays.starts_of(self.sizes)

    def place_of(self, cut: Cut) -> float:
        return cut.on(self._instants, self.rows.recipe.order_by[0])

    def before_cut(self, cut: Cut) -> Ints:
        """For each group, how many of its events come strictly before the cut."""
        return self._before(np.arange(len(self.sizes)), np.full(len(self.sizes), self.place_of(cut)))

    def before_labels(self, labels: Ints) -> tuple[Ints, NDArray[np.float64]]:
        """For the label rows at these positions: how many of their group's events they see, and their `as_of`."""
        recipe, groups = self.rows.recipe, arrays.owners_of(self.sizes)[labels]
        if recipe.as_of is None:
            return self.lengths[groups], np.full(len(labels), np.inf)
        rows = self.rows.take(labels).labels()
        with rows.blaming(recipe.as_of):
            as_of = Instants.of(rows[recipe.as_of])
        as_of.check_like(self._instants, "data.labels.as_of", recipe.order_by[0])
        return self._before(groups, as_of.values) * ~np.isnan(as_of.values), as_of.values

    @cached_property
    def _instants(self) -> Instants:
        name = self.rows.recipe.order_by[0]
        with self.rows.blaming(name):
            return Instants.of(self.rows[name])

    def _before(self, groups: Ints, instants: NDArray[np.float64]) -> Ints:
        """Sorts the instants in among the events, ahead of any that are equal, and counts the events passed."""
        times = self._instants.values[arrays.spans(self.firsts, self.lengths)]
        is_event = np.arange(len(groups) + len(times)) >= len(groups)
        order = np.lexsort([is_event, np.append(instants, times), np.append(groups, arrays.owners_of(self.lengths))])
        passed = np.empty_like(order)
        passed[order] = np.cumsum(is_event[order])
        return passed[: len(groups)] - arrays.starts_of(self.lengths)[groups]


def starts_group(rows: Rows) -> Flags:
    return _differs([rows[name] for name in rows.recipe.group_by])


def _differs(columns: list[pa.Array]) -> Flags:
    """Whether each row differs from the one before it. Two nulls are alike."""
    differs = np.arange(len(columns[0])) == 0
    for values in columns:
        absent = arrays.missing(values)
        if not absent.all():
            unequal = arrays.to_numpy(pc.not_equal(values[1:], values[:-1]).fill_null(True))
            differs[1:] |= unequal & ~(absent[1:] & absent[:-1])
    return differs


def in_order(rows: Rows) -> Groups:
    recipe = rows.recipe
    starts = starts_group(rows)
    group = np.cumsum(starts) - 1
    null_key = np.any([arrays.missing(rows[name]) for name in recipe.group_by], axis=0)
    unplaced, places = null_key.copy(), []
    for name in recipe.order_by:
        with rows.blaming(name):
            keys = sort_keys(rows[name])
        unplaced |= np.all([arrays.missing(key) for key in keys], axis=0)
        places += keys
    columns = [pa.array(group), pa.array(unplaced), *places]
    order = _sorted(columns)
    tied = ~_differs([column.take(order) for column in columns]) & ~unplaced[order]
    if tied.any():
        among = np.flatnonzero(tied | np.append(tied[1:], False))
        order[among] = _break_ties(rows.take(order[among]), order[among], np.cumsum(~tied)[among], places)
    sizes = np.bincount(group)
    lengths = np.bincount(group[~unplaced], minlength=len(sizes))
    return Groups(rows.take(order), sizes, lengths, null_key[starts], tied)


def _break_ties(tied: Rows, positions: Ints, runs: Ints, places: list[pa.Array]) -> Ints:
    """Order tied events by a hash of their content, which no partitioning can change.

    The hash takes in the time, or one value would always precede another and a model would learn that.
    The inputs decide first, so that a model sees the same sequence whether the target is there or not.
    """
    recipe, inputs = tied.recipe, []
    for name, column in recipe.inputs.items():
        with tied.blaming(name):
            inputs.append(column.comparable(tied[name]))
    first = fingerprint([place.take(positions) for place in places] + inputs, len(tied))
    target = [tied[recipe.target]] if recipe.target in tied else []
    everything = [tied[name] for name in sorted(set(tied.own_columns))]
    second, third = (fingerprint([pa.array(first), *columns], len(tied)) for columns in (target, everything))
    return positions[np.lexsort([third, second, first, runs])]


def _sorted(columns: list[pa.Array]) -> Ints:
    table = pa.table(columns, names=[str(i) for i in range(len(columns))])
    order = pc.sort_indices(table, [(name, "ascending") for name in table.column_names])
    return arrays.to_numpy(order).astype(np.int64)
