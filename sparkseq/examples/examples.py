"""A table's rows as sequences: checked, cut to `max_length`, and read column by column."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

import numpy as np
import pyarrow as pa

from sparkseq.columns import arrays
from sparkseq.columns.arrays import Flags, Ints
from sparkseq.columns.fingerprint import fingerprint
from sparkseq.columns.hashing import Hashes
from sparkseq.examples.prefixes import Prefixes
from sparkseq.examples.row_counts import RowCounts
from sparkseq.examples.rows import Rows

T = TypeVar("T")


@dataclass(frozen=True)
class ColumnValues:
    """A column's values, and where each example's lie among them."""

    rows: Rows
    values: pa.Array
    firsts: Ints
    holders: Ints | None = None
    """For each example, the row that holds its values. None where each value has a row of its own."""
    lengths: Ints | None = None
    """For each example, how many values it has, where that is not its own length or 1."""


@dataclass(frozen=True)
class Sharers:
    """The examples that share sequences: those of the first sequence from the shortest, then those of the second."""

    examples: Ints
    lengths: Ints
    counts: Ints
    """For each sequence."""


class Examples:
    """A chunk of examples, and the sequences that they give. A subclass says which rows make an example.

    An example gives one sequence; none if it must be skipped; or several if `overlong` splits it.
    """

    # For each example:
    subjects: Rows
    """The row that stands for it in a prediction."""
    sizes: Ints
    """The rows that it accounts for: those `used`, and those `skipped`."""
    used: Ints
    skipped: dict[str, Ints]
    """By reason."""
    whole_lengths: Ints
    """Its tokens before any cut."""
    firsts: Ints
    """Its first token: a row, or a place among all the sequence rows' tokens."""
    periods: Ints
    """How many splits by time or by a column lie before it."""

    # For each sequence:
    owners: Ints
    """Its example."""
    starts: Ints
    """Where in its example it begins."""
    lengths: Ints
    contexts: Ints | None = None
    """Where a key's events are split, how many of its first tokens belong to an earlier period, and are not scored."""

    prefixes: Prefixes | None = None
    """Where each sequence is a whole history. Its `length` is then in events, and may be 0."""

    sharers: Sharers | None = None
    """Where label rows share sequences. Each sequence's owner is then the longest of its label rows."""

    events: RowCounts | None = None
    """Where examples are label rows, what became of the event rows."""

    def __init__(self, rows: Rows, with_targets: bool, count: int) -> None:
        self.rows = rows
        self.spec = rows.spec
        self.fields = self.spec.read(with_targets)
        self.columns = self.spec.columns(with_targets)
        self.absent: dict[str, Flags] = {}
        """For a target or a weight, the examples that have none. One that has another target is still used."""
        self.sizes = np.ones(count, np.int64)
        self.periods = np.zeros(count, np.int64)
        self.skipped = {}
        self.cells: dict[str, ColumnValues] = {}
        self.blanks: Callable[[], dict[str, int]] = dict
        """Counts the event rows in which each key or order column is empty, in one of the chunks that share them."""
        self.key_spellings: Callable[[], dict[str, dict[str, int]]] = dict
        """Likewise, the rows in which each key column has each doubtful spelling."""
        self.split_values: Callable[[], Iterable[tuple[str, pa.Array]]] = list
        """Likewise, the values of the columns that splits go by, each under its topic."""
        self.earlier: dict[str, pa.Array] = {}
        """Where sequences carry on from a saved state: for some columns, each one's value before its first."""

    def __len__(self) -> int:
        return len(self.sizes)

    @property
    def token_counts(self) -> Ints:
        """For each sequence, the tokens that the encoder reads."""
        return self.prefixes.token_counts if self.prefixes else self.lengths

    @property
    def target_lengths(self) -> Ints:
        """For each sequence, the tokens of the second sequence that is its target, or 0."""
        name = self.spec.second_sequence
        own = self.cells[name].lengths if name and name in self.cells else None
        return np.zeros_like(self.lengths) if own is None else own[self.owners]

    @property
    def reach_the_end(self) -> Flags:
        """For each sequence, whether no token follows it. `max_length` and a split may each cut one short."""
        return self.starts + self.lengths == self.whole_lengths[self.owners]

    def lack(self, name: str) -> Flags:
        """For each sequence, whether it has no value of this target or weight."""
        if not self.sharers:
            return self.absent[name][self.owners]
        known = arrays.owners_of(self.sharers.counts)[~self.absent[name][self.sharers.examples]]
        return np.bincount(known, minlength=len(self.owners)) == 0

    def other_counts(self, chosen: Flags) -> dict[str, int]:
        """The fields of `RowCounts` that only some kinds of row have."""
        return {}

    @cached_property
    def identities(self) -> Hashes:
        """For each example, a hash of its group key, or of its inputs where it has none."""
        if self.spec.events:
            return fingerprint([self.subjects[name] for name in self.spec.group_by], len(self))
        inputs = []
        for name, column in sorted(self.spec.inputs.items()):
            with self.subjects.row_context(name):
                inputs.append(column.identity(self.subjects[name]))
        return fingerprint(inputs, len(self))

    def value_ids(self, counts: Ints) -> Hashes:
        """For these many values of each sequence, a number made of their example and their place in it."""
        return np.repeat(self.identities[self.owners], counts) + arrays.spans(self.starts, counts).view(np.uint64)

    def token_positions(self) -> Ints:
        """For each token of the sequences, its row, or its place among all the sequence rows' tokens."""
        return arrays.spans(self.firsts[self.owners] + self.starts, self.lengths)

    def read(self, name: str, then: Callable[[pa.Array, Ints], T]) -> T:
        """Pass `then` a column's values in all the sequences, and how many each sequence has."""
        if (sharers := self.sharers) and self.spec.stored[name].table == "labels":
            return self._read_for(sharers.examples, name, lambda values, _: then(values, sharers.counts))
        return self._read_for(self.owners, name, then)

    def _read_for(self, owners: Ints, name: str, then: Callable[[pa.Array, Ints], T]) -> T:
        column = self.columns[name]
        cells = self.cells[name]
        firsts = cells.firsts[owners]
        if cells.lengths is not None:
            counts = cells.lengths[owners]
        elif column.per == "token":
            firsts, counts = firsts + self.starts, self.lengths
        else:
            counts = np.ones_like(owners)
        positions = arrays.spans(firsts, counts)
        blamed = positions if cells.holders is None else np.repeat(cells.holders[owners], counts)
        if name not in self.absent or not self.absent[name][owners].any():
            with cells.rows.row_context(name, blamed):
                return then(self._read(name, positions, counts), counts)
        has_values = ~self.absent[name][owners]
        is_value = np.repeat(has_values, counts)
        with cells.rows.row_context(name, blamed[is_value]):
            values = self._read(name, positions[is_value], counts[has_values])
        with cells.rows.row_context(name, blamed):
            return then(arrays.pick(values, np.where(is_value, np.cumsum(is_value) - 1, -1)), counts)

    def _read(self, name: str, positions: Ints, counts: Ints) -> pa.Array:
        column = self.columns[name]
        values = arrays.take(self.cells[name].values, positions)
        if name in self.earlier:
            return column.read_after(self.earlier[name], values, counts)
        values = column.read(values, counts)
        return arrays.as_sets(values) if self.spec.stored[name].is_set else values

    def _mark_absent(self, absent: dict[str, Flags]) -> Flags:
        """Take the examples that lack each of some targets. Returns those that lack all, and so cannot be used."""
        self.absent = dict(absent)
        for field in self.fields:
            if field.weighs and set(field.weighs) <= set(absent):
                self.absent[field.name] = np.all([absent[target] for target in field.weighs], axis=0)
        if not absent or set(absent) != set(self.spec.targets):
            return np.zeros(len(self), bool)
        return np.all(list(absent.values()), axis=0)

    def _null_targets(self, rows: Rows) -> dict[str, Flags]:
        """Where each example's targets are in one of these rows."""
        return {field.name: arrays.missing(rows[field.name]) for field in self.fields if field.role == "target"}

    def _hold(self, name: str, rows: Rows, holders: Ints) -> None:
        """Take a column of which each example has one cell, in the row `holders`, or none where that is -1."""
        column = self.columns[name]
        cells = arrays.pick(rows.cells(name), holders)
        if name != self.spec.second_sequence:
            self.cells[name] = ColumnValues(rows, column.single(cells), np.arange(len(self)), holders)
            return
        tokens = tokens_of(column.tokens, cells)
        lengths = arrays.lengths_of(tokens)
        if (too_long := lengths > self.spec.most_held).any():
            example = too_long.argmax()
            problem = f"a target has {lengths[example]:,} tokens and the limit is {self.spec.most_held:,}"
            raise rows.error(int(holders[example]), name, problem, "Set data.max_length higher, or shorten the target.")
        self.cells[name] = ColumnValues(rows, tokens.flatten(), arrays.starts_of(lengths), holders, lengths)

    def _hold_constants(self) -> None:
        """Of whole histories, the inputs that a key's events all share. Before its first, they are not known yet."""
        for field in self.fields:
            if field.role == "input" and field.table == "main" and field.axis == "sequence":
                is_known = (self.whole_lengths > 0) | (field.name in self.spec.label_inputs)
                self._hold(field.name, self.rows, np.where(is_known, self.firsts, -1))

    def _make_whole_sequences(self, is_used: Flags) -> None:
        self.owners = np.flatnonzero(is_used)
        self.starts, self.lengths = np.zeros_like(self.owners), self.whole_lengths[self.owners]

    def _kept(self, rows_to_blame: Ints) -> Ints:
        """How many tokens of each example `max_length` leaves."""
        if (too_long := self.whole_lengths > self.spec.length_limit).any():
            example = too_long.argmax()
            raise self.rows.too_long(int(rows_to_blame[example]), f"{self.whole_lengths[example]:,}")
        return self.spec.kept(self.whole_lengths)

    def _make_sequences(self, kept: Ints, contexts: Ints | None = None) -> None:
        """Pieces are counted from the end, so that the last one is what `keep_last` would keep."""
        piece = self.spec.max_length or int(kept.max(initial=1))
        pieces = -(-kept // piece)
        owners = arrays.owners_of(pieces)
        pieces_after = np.repeat(pieces - 1, pieces) - arrays.spans(np.zeros_like(pieces), pieces)
        ends = kept[owners] - pieces_after * piece
        lengths = np.minimum(ends, piece)
        starts = ends - lengths
        if self.spec.overlong == "keep_last":
            starts += (self.whole_lengths - kept)[owners]
        if contexts is not None:
            scored = starts + lengths > contexts[owners]
            owners, starts, lengths = owners[scored], starts[scored], lengths[scored]
            self.contexts = (contexts[owners] - starts).clip(min=0)
        self.owners, self.starts, self.lengths = owners, starts, lengths


def tokens_of(split: Callable[[pa.Array], pa.Array], cells: pa.Array) -> pa.Array:
    """Cells that each hold a sequence, as lists. A column of nothing but nulls may have no type."""
    return cells.cast(pa.large_list(pa.null())) if pa.types.is_null(cells.type) else split(cells)
