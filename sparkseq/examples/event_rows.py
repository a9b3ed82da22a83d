"""Examples that are each one key's events: all of them, or those up to the end of one period."""

from collections.abc import Iterator, Sequence

import numpy as np

from sparkseq.columns import arrays
from sparkseq.columns.arrays import Flags, Ints
from sparkseq.examples.examples import ColumnValues, Examples
from sparkseq.examples.fields import Field
from sparkseq.examples.groups import Groups
from sparkseq.examples.prefixes import Prefixes
from sparkseq.examples.splits import AsOf, ColumnCutoff, Cutoff, LastCutoff, as_of_among


def event_examples(groups: Groups, with_targets: bool, cutoffs: Sequence[Cutoff]) -> Iterator[Examples]:
    if not cutoffs:
        yield EventRows(groups, with_targets, 0, None, groups.lengths)
        return
    cuts = list(map(groups.before_cutoff, cutoffs))
    if as_of := as_of_among(cutoffs):
        yield EventRows(groups, with_targets, 0, None, cuts[0], as_of)
        return
    if isinstance(cutoffs[-1], ColumnCutoff | LastCutoff):  # What it holds out belongs to no earlier period.
        cuts = [np.minimum(cut, cuts[-1]) for cut in cuts]
    bounds = np.maximum.accumulate([np.zeros_like(groups.lengths), *cuts, groups.lengths])
    for period in range(len(cutoffs) + 1):
        yield EventRows(groups, with_targets, period, bounds[period], bounds[period + 1])


class EventRows(Examples):
    """A group's first `ends` events, of which the first `contexts` belong to earlier periods.

    An example accounts for its own period's events, and in the first period for the rows that have no place.
    """

    def __init__(
        self,
        groups: Groups,
        with_targets: bool,
        period: int,
        contexts: Ints | None,
        ends: Ints,
        as_of: AsOf | None = None,
    ) -> None:
        super().__init__(groups.rows, with_targets, len(ends))
        self.groups = groups
        self.whole_lengths = ends
        self.firsts = groups.firsts
        self.subjects = self.rows.take(self.firsts)
        self.periods += period
        self._begins = np.zeros_like(ends) if contexts is None else contexts
        unplaced = groups.sizes - groups.lengths if period == 0 else np.zeros_like(ends)
        self.sizes = ends - self._begins + unplaced
        self.skipped = {"null_key": unplaced * groups.null_key, "null_order": unplaced * ~groups.null_key}

        kept = np.zeros_like(ends) if groups.surplus else self._kept(self.firsts)
        usable = (np.minimum(kept, ends - self._begins) if self.spec.keeps_last else kept - self._begins).clip(min=0)
        self.skipped["overlong"] = ends - self._begins - usable
        for reason, unfit in self._read_columns().items():
            self.skipped[reason] = usable * unfit
            usable = usable * ~unfit
        self.used = usable
        if self.spec.history:
            self._make_histories(contexts, as_of)
        else:
            self._make_sequences(kept * (usable > 0), contexts)

    def _make_histories(self, contexts: Ints | None, as_of: AsOf | None) -> None:
        """A key whose events all come after `as_of` has a history too, with nothing in it."""
        is_used = self.groups.lengths > 0 if as_of and not self.groups.surplus else self.used > 0
        self._hold_constants()
        self._make_whole_sequences(is_used)
        self.contexts = None if contexts is None else contexts[self.owners]
        moments = as_of.moments(len(self)) if as_of else None
        keys = np.arange(len(self))
        self.prefixes = Prefixes(self.groups, keys, self.firsts, self.whole_lengths, moments).among(is_used)

    @property
    def reach_the_end(self) -> Flags:
        return self.starts + self.lengths == self.groups.lengths[self.owners]

    def other_counts(self, chosen: Flags) -> dict[str, int]:
        unscored = np.maximum(0 if self.contexts is None else self.contexts, 1)
        rows = arrays.spans(self.firsts[self.owners] + self.starts + unscored, self.lengths - unscored)
        return {"ties": int(self.groups.tied[rows][np.repeat(chosen[self.owners], self.lengths - unscored)].sum())}

    def last_labelled_rows(self, target: str) -> Ints:
        """For each group, its last event with a value of this target, or else its first row."""
        rows = self._last_labelled(target, self._begins, self.whole_lengths)
        return np.where(rows < 0, self.firsts, rows)

    def _read_columns(self) -> dict[str, Flags]:
        """Returns the examples that their targets rule out, by reason."""
        holders: dict[str, Ints] = {}
        absent: dict[str, Flags] = {}
        seen_earlier = np.zeros(len(self), bool)
        for field in self.fields:
            if field.role == "input" or field.axis == "token":
                self.cells[field.name] = ColumnValues(self.rows, self.groups.values(field.name), self.firsts)
            elif field.role == "weight":  # It is in the row of its target.
                rows = np.max([holders.get(target, self.firsts) for target in field.weighs], axis=0)
                self._hold(field.name, self.rows, rows)
            else:
                rows = holders[field.name] = self._last_labelled(field.name, self._begins, self.whole_lengths)
                is_old = self._was_seen_earlier(field, rows)
                seen_earlier |= is_old
                absent[field.name] = is_old | (rows < 0)
                self._hold(field.name, self.rows, rows)
        unusable = self._mark_absent(absent)
        return {"label_seen_earlier": unusable & seen_earlier, "null_target": unusable}

    def _was_seen_earlier(self, target: Field, holders: Ints) -> Flags:
        """A label that holds for the whole group was trained on with the group's earlier events."""
        if target.reduce:
            return np.zeros(len(self), bool)
        self._check_constant(target, holders)
        return self._last_labelled(target.name, np.zeros_like(holders), self._begins) >= 0

    def _labelled(self, target: str, begins: Ints, ends: Ints) -> tuple[Ints, Ints]:
        """The rows with a label among each group's events from `begins` to `ends`, and their groups."""
        rows = arrays.spans(self.firsts + begins, ends - begins)
        known = ~arrays.missing(self.rows[target])[rows]
        return rows[known], arrays.owners_of(ends - begins)[known]

    def _last_labelled(self, target: str, begins: Ints, ends: Ints) -> Ints:
        """For each group, the last of those rows, or -1."""
        rows, groups = self._labelled(target, begins, ends)
        last = np.full(len(self), -1)
        np.maximum.at(last, groups, rows)
        return last

    def _check_constant(self, target: Field, holders: Ints) -> None:
        rows, groups = self._labelled(target.name, np.zeros_like(holders), self.whole_lengths)
        labels = self.rows[target.name]
        hashes = self.rows.target_hashes(target.name)
        last = holders[groups]
        if (varies := (last >= 0) & (hashes[rows] != hashes[last])).any():
            first = varies.argmax()
            problem = f"it varies within a group ({labels[rows[first]]}, later {labels[last[first]]})"
            hint = (
                f"Set {target.section}.per to token to predict it at every event, or {target.section}.reduce to last."
            )
            if target.is_set:
                hint = f"Set {target.section}.reduce to last to take each group's last list."
            raise self.rows.error(int(rows[first]), target.name, problem, hint)
