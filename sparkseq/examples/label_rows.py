"""Examples that are each one row of a label table, made of its key's events strictly before its `as_of`.

The label rows travel among the events, as a union and not a join: an event is shuffled once, however many
labels come after it.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from sparkseq.columns import arrays
from sparkseq.columns.arrays import Flags, Ints
from sparkseq.columns.fingerprint import fingerprint
from sparkseq.examples.examples import ColumnValues, Examples, Sharers
from sparkseq.examples.groups import Groups
from sparkseq.examples.ordering import Instants
from sparkseq.examples.prefixes import Prefixes
from sparkseq.examples.row_counts import RowCounts
from sparkseq.examples.rows import Rows
from sparkseq.examples.splits import AsOf, Cutoff, as_of_among

_CHUNK_TOKENS = 1 << 19
_RUN_LABELS = 1_024
"""The most label rows that share one reading of a key's events."""
_SUMMARY_TOKENS = 256
"""A history's summaries take about the memory of this many tokens."""
_SHARING_LABELS = 64
"""The most label rows that share one sequence, and so one step. More would save little, and mix the steps less."""
_LONGEST_SHARED = 1 << 16
"""A longer sequence is not shared, so that it can be predicted in windows."""


def label_examples(groups: Groups, with_targets: bool, cutoffs: Sequence[Cutoff]) -> Iterator[Examples]:
    """Chunks of a bounded size, since a key's examples repeat its events. The last has the events' row counts."""
    spec = groups.rows.spec
    labels = np.flatnonzero(groups.rows.is_label)
    owners = arrays.owners_of(groups.sizes)[labels]
    ends, periods, undated = groups.before_labels(labels, cutoffs)
    if spec.history:
        order = np.lexsort([ends, owners])
        sizes = ends[order].clip(max=spec.history.window) + _SUMMARY_TOKENS
        runs = _runs(owners[order], _RUN_LABELS)
    elif spec.shares_sequences:
        order, runs = _sharing(groups.rows.take(labels).labels(), with_targets, owners, ends, periods)
        sizes = spec.kept(ends[order]) * (np.diff(runs, append=-1) != 0)
    else:
        order = runs = np.arange(len(labels))
        sizes = spec.kept(ends)
    chunks = arrays.starts_of(sizes)[np.searchsorted(runs, runs)] // _CHUNK_TOKENS  # A run stays together.
    used = np.zeros(len(groups.rows), bool)
    parts = np.split(np.arange(len(labels)), np.flatnonzero(np.diff(chunks)) + 1)
    moment = as_of_among(cutoffs)
    for part in parts:
        chosen = order[part]
        examples = LabelRows(
            groups, with_targets, labels[chosen], owners[chosen], runs[part], ends[chosen], undated[chosen], moment
        )
        examples.periods = periods[chosen]
        used[examples.prefixes.rows if examples.prefixes else examples.token_positions()] = True
        if part is parts[-1]:
            examples.events = _row_counts(groups, np.bincount(owners, minlength=len(groups.sizes)), used)
        yield examples


def _runs(kinds: Ints, most: int) -> Ints:
    """For label rows in the order of their kinds. A run has at most this many, all of one kind."""
    return np.cumsum(arrays.indices_in_runs(kinds) % most == 0) - 1


def _sharing(labels: Rows, with_targets: bool, owners: Ints, ends: Ints, periods: Ints) -> tuple[Ints, Ints]:
    """An order of the label rows, and their runs in it: the rows of one period that begin at the same event.

    Rows of one length are ordered by their targets, which no partitioning can change.
    """
    spec = labels.spec
    kept = spec.kept(ends)
    starts = ends - kept if spec.keeps_last else np.zeros_like(ends)
    answers = [labels[field.name] for field in spec.read(with_targets) if field.table == "labels"]
    order = np.lexsort([fingerprint(answers, len(labels)), ends, starts, periods, owners])
    is_new = np.diff(np.stack([owners, periods, starts])[:, order], prepend=-1).any(axis=0)
    return order, _runs(np.cumsum(is_new | (kept[order] > _LONGEST_SHARED)), _SHARING_LABELS)


class LabelRows(Examples):
    def __init__(
        self,
        groups: Groups,
        with_targets: bool,
        labels: Ints,
        owners: Ints,
        runs: Ints,
        ends: Ints,
        undated: Flags,
        moment: AsOf | None,
    ) -> None:
        super().__init__(groups.rows, with_targets, len(labels))
        rows = self.rows
        spec = self.spec
        self.groups = groups
        self.subjects = rows.take(labels).labels()
        self.whole_lengths = ends
        self.firsts = groups.firsts[owners]
        for field in self.fields:
            if field.table == "main":
                self.cells[field.name] = ColumnValues(rows, groups.values(field.name), self.firsts)
            else:
                self._hold(field.name, self.subjects, np.arange(len(labels)))

        unfit = {"null_key": groups.null_key[owners], "null_as_of": undated}
        if not spec.history:
            unfit["no_events"] = ends == 0
        unfit["null_target"] = self._mark_absent(self._null_targets(self.subjects))
        self.used = np.ones_like(ends)
        for reason, flags in unfit.items():
            self.skipped[reason] = self.used * flags
            self.used = self.used * ~flags
        kept = self._kept(self.firsts)
        if not spec.history:
            self._make_sequences(kept * self.used)
            if spec.shares_sequences:
                self._share_sequences(runs[self.owners])
            return
        self._hold_constants()
        self._make_whole_sequences(self.used > 0)
        as_of = moment.moments(len(labels)) if moment else None
        if spec.as_of:
            as_of = Instants.of(self.subjects[spec.as_of])
        self.prefixes = Prefixes(groups, runs, self.firsts, ends, as_of).among(self.used > 0)

    def _share_sequences(self, runs: Ints) -> None:
        """Only the longest sequence of each run stays."""
        longest = arrays.lasts_of(runs)
        self.sharers = Sharers(self.owners, self.lengths, np.diff(longest, prepend=-1))
        self.owners, self.starts, self.lengths = self.owners[longest], self.starts[longest], self.lengths[longest]

    def other_counts(self, chosen: Flags) -> dict[str, int]:
        return {"without_events": int((chosen[self.owners] & (self.lengths == 0)).sum())}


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
