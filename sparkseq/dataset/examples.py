"""A table's rows as sequences: assembled, checked, and cut to `max_length`."""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

import numpy as np
import pyarrow as pa

from sparkseq.columns import arrays
from sparkseq.columns.arrays import Flags, Ints
from sparkseq.columns.fingerprint import Hashes, fingerprint
from sparkseq.dataset import events
from sparkseq.dataset.recipe import Recipe
from sparkseq.dataset.rows import Rows

T = TypeVar("T")


def read_examples(batches: Iterable[pa.RecordBatch], recipe: Recipe, labelled: bool) -> Iterator["Examples"]:
    """The examples in a stream of rows. Event rows must arrive with each key's rows adjacent."""
    if recipe.events:
        for groups in events.whole_groups(batches, recipe):
            if len(groups.rows):
                yield Examples(groups.rows, labelled, groups)
    else:
        for batch in filter(len, batches):
            yield Examples(Rows(pa.table(batch), recipe), labelled)


class Examples:
    """A chunk of examples, each one row or one group of event rows, and the sequences that they give.

    An example gives one sequence; none if it must be skipped; or several if `overlong` splits it.
    """

    rows: Rows
    sizes: Ints
    """For each example, its rows."""
    whole_lengths: Ints
    """For each example, its tokens before any cut."""
    skipped: dict[str, Ints]
    """For each reason and each example, its rows that are left out."""

    owners: Ints
    """For each sequence, its example."""
    starts: Ints
    """For each sequence, where in its example it begins."""
    lengths: Ints
    """For each sequence, its tokens."""

    def __init__(self, rows: Rows, labelled: bool, groups: events.Groups | None = None) -> None:
        self.rows, self.recipe, self.groups = rows, rows.recipe, groups
        self.columns = self.recipe.columns(labelled)
        self.sizes = groups.sizes if groups else np.ones(len(rows), np.int64)
        self.first_rows = arrays.starts_of(self.sizes)
        self.skipped = {}
        # Each column's values, and where each example's first one lies among them.
        self._values: dict[str, tuple[pa.Array, Ints]] = {}
        unlabelled = self._from_events(groups) if groups else self._from_sequence_rows()
        kept = self._cut()
        if groups:
            self.skipped["overlong"] = self.whole_lengths - kept
        self.skipped["null_target"] = np.where(unlabelled & (kept > 0), kept if groups else 1, 0)
        self._make_sequences(np.where(unlabelled, 0, kept))

    def __len__(self) -> int:
        return len(self.sizes)

    def identities(self) -> Hashes:
        """For each example, a hash of its group key, or of its inputs where it has none."""
        keys = self.recipe.group_by
        columns = [self.rows[name].take(self.first_rows) for name in keys or sorted(self.recipe.inputs)]
        return fingerprint(columns, len(self))

    def token_positions(self) -> Ints:
        """For each token of the sequences, its row, or its place among all the sequence rows' tokens."""
        firsts = self.first_rows if self.groups else arrays.starts_of(self.whole_lengths)
        return arrays.spans(firsts[self.owners] + self.starts, self.lengths)

    def read(self, name: str, then: Callable[[pa.Array, Ints], T]) -> T:
        """Pass `then` a column's values in all the sequences, and how many each sequence has."""
        column, (values, firsts) = self.columns[name], self._values[name]
        per_token = column.per == "token"
        counts = self.lengths if per_token else np.ones_like(self.lengths)
        positions = arrays.spans(firsts[self.owners] + self.starts * per_token, counts)
        with self.rows.blaming(name, positions if self.groups else np.repeat(self.owners, counts)):
            return then(column.read(values.take(positions), counts), counts)

    def _from_sequence_rows(self) -> Flags:
        unlabelled, null_input = np.zeros(len(self), bool), np.zeros(len(self), bool)
        lengths: dict[str, Ints] = {}
        for name, column in self.columns.items():
            cells = self.rows[name]
            if name not in self.recipe.inputs:
                unlabelled = arrays.missing(cells)
            elif column.per == "token":
                null_input |= arrays.missing(cells)
            if column.per == "token":
                untyped = pa.types.is_null(cells.type)
                tokens = cells.cast(pa.large_list(pa.null())) if untyped else column.tokens(cells)
                lengths[name] = arrays.lengths_of(tokens)
                self._values[name] = tokens.flatten(), arrays.starts_of(lengths[name])
            else:
                self._values[name] = column.single(cells), self.first_rows
        (first, first_lengths), *others = lengths.items()
        for name, own in others:
            excused = null_input if name in self.recipe.inputs else null_input | unlabelled
            for row in np.flatnonzero((own != first_lengths) & ~excused)[:1]:
                problem = f'"{name}" has {own[row]} tokens and "{first}" has {first_lengths[row]}'
                mend = "They must be equally long. Mark a column that describes the whole row `per: sequence`."
                raise self.rows.error(int(row), name, problem, mend)
        self.whole_lengths = np.where(null_input, 0, first_lengths)
        self.skipped["empty_sequence"] = (self.whole_lengths == 0).astype(np.int64)
        return unlabelled

    def _from_events(self, groups: events.Groups) -> Flags:
        self.whole_lengths = groups.lengths
        self.skipped["null_key"] = groups.sizes * groups.null_key
        self.skipped["null_order"] = (groups.sizes - groups.lengths) * ~groups.null_key
        unlabelled = np.zeros(len(self), bool)
        for name, column in self.columns.items():
            values, firsts = self.rows[name], self.first_rows
            if column.per == "sequence":
                firsts = self._label_rows(values)
                unlabelled = firsts < 0
            self._values[name] = column.single(values), firsts
        return unlabelled

    def _label_rows(self, labels: pa.Array) -> Ints:
        """For each group, its last event with a label, or -1."""
        placed = arrays.spans(self.first_rows, self.whole_lengths)
        known = placed[~arrays.missing(labels)[placed]]
        owners = arrays.owners_of(self.sizes)[known]
        last = np.full(len(self), -1)
        np.maximum.at(last, owners, known)
        if self.recipe.reduce is None:
            hashes = fingerprint([labels], len(labels))
            for i in np.flatnonzero(hashes[known] != hashes[last[owners]])[:1]:
                problem = f"it varies within a group ({labels[known[i]]}, later {labels[last[owners[i]]]})"
                mend = "Set task.per to token to predict it at every event, or task.reduce to last."
                raise self.rows.error(int(known[i]), self.recipe.target, problem, mend)
        return last

    def _cut(self) -> Ints:
        """How many tokens of each example are kept."""
        if self.groups and self.groups.surplus:
            return np.zeros_like(self.whole_lengths)
        for example in np.flatnonzero(self.whole_lengths > events.length_limit(self.recipe))[:1]:
            raise events.too_long(self.rows, int(self.first_rows[example]), f"{self.whole_lengths[example]:,}")
        if self.recipe.max_length is None or self.recipe.overlong == "split":
            return self.whole_lengths
        return np.minimum(self.whole_lengths, self.recipe.max_length)

    def _make_sequences(self, kept: Ints) -> None:
        """Pieces are counted from the end, so that the last one is what `keep_last` would keep."""
        piece = self.recipe.max_length or max(int(kept.max()), 1)
        pieces = -(-kept // piece)
        self.owners = arrays.owners_of(pieces)
        pieces_after = np.repeat(pieces - 1, pieces) - arrays.spans(np.zeros_like(pieces), pieces)
        ends = kept[self.owners] - pieces_after * piece
        self.lengths = np.minimum(ends, piece)
        self.starts = ends - self.lengths
        if self.recipe.overlong == "keep_last":
            self.starts += (self.whole_lengths - kept)[self.owners]
