"""Examples that are each one row of a label table, made of its key's events strictly before its `as_of`.

The label rows travel among the events, as a union and not a join: an event is shuffled once, however many
labels come after it.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from sparkseq.columns import arrays
from sparkseq.columns.arrays import Flags, Ints
from sparkseq.examples.examples import ColumnValues, Examples
from sparkseq.examples.groups import Groups
from sparkseq.examples.row_counts import RowCounts
from sparkseq.examples.splits import Cutoff

_CHUNK_TOKENS = 1 << 19


def label_examples(groups: Groups, with_targets: bool, cutoffs: Sequence[Cutoff]) -> Iterator[Examples]:
    """Chunks of a bounded size, since a key's examples repeat its events. The last has the events' account."""
    labels = np.flatnonzero(groups.rows.is_label)
    owners = arrays.owners_of(groups.sizes)[labels]
    ends, periods, undated = groups.before_labels(labels, cutoffs)
    chunks = np.cumsum(groups.rows.spec.kept(ends)) // _CHUNK_TOKENS
    used = np.zeros(len(groups.rows), bool)
    for chosen in np.split(np.arange(len(labels)), np.flatnonzero(np.diff(chunks)) + 1):
        examples = LabelRows(groups, with_targets, labels[chosen], owners[chosen], ends[chosen], undated[chosen])
        examples.periods = periods[chosen]
        used[examples.token_positions()] = True
        if not len(labels) or chosen[-1] == len(labels) - 1:
            examples.events = _row_counts(groups, np.bincount(owners, minlength=len(groups.sizes)), used)
        yield examples


class LabelRows(Examples):
    def __init__(
        self, groups: Groups, with_targets: bool, labels: Ints, owners: Ints, ends: Ints, undated: Flags
    ) -> None:
        super().__init__(groups.rows, with_targets, len(labels))
        rows = self.rows
        self.subjects = rows.take(labels).labels()
        self.whole_lengths, self.firsts = ends, groups.firsts[owners]
        for field in self.fields:
            if field.table == "main":
                self.cells[field.name] = ColumnValues(rows, groups.values(field.name), self.firsts)
            else:
                self._hold(field.name, self.subjects, np.arange(len(labels)))

        unfit = {"null_key": groups.null_key[owners], "null_as_of": undated, "no_events": ends == 0}
        unfit["null_target"] = self._mark_absent(self._null_targets(self.subjects))
        self.used = np.ones_like(ends)
        for reason, flags in unfit.items():
            self.skipped[reason], self.used = self.used * flags, self.used * ~flags
        self._make_sequences(self._kept(self.firsts) * self.used)


def _row_counts(groups: Groups, labels: Ints, used: Flags) -> RowCounts:
    unplaced = groups.sizes - groups.lengths - labels
    skipped = {
        "null_key": unplaced[groups.null_key].sum(),
        "null_order": unplaced[~groups.null_key].sum(),
        "in_no_example": groups.lengths.sum() - used.sum(),
    }
    read, ties = (groups.sizes - labels).sum(), (groups.tied & used).sum()
    return RowCounts(
        read=int(read), used=int(used.sum()), skipped={k: int(n) for k, n in skipped.items()}, ties=int(ties)
    )
