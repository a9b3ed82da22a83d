"""Whole groups from a stream of event rows, in bounded memory."""

from collections.abc import Iterable, Iterator, Sequence, Sized

import numpy as np
import pyarrow as pa

from sparkseq.columns import arrays
from sparkseq.examples.groups import Groups, in_order, starts_group
from sparkseq.examples.held_out_events import held_out_last
from sparkseq.examples.rows import Rows
from sparkseq.examples.spec import DataSpec
from sparkseq.examples.splits import Cutoff, LastCutoff, ShareCutoff, by_column, column_periods


def whole_groups(batches: Iterable[pa.RecordBatch], spec: DataSpec, cutoffs: Sequence[Cutoff]) -> Iterator[Groups]:
    """Cut a stream in which each key's rows are adjacent into chunks of whole groups."""

    def ordered(tables: list[pa.Table]) -> Groups:
        return held_out_last(in_order(Rows(pa.concat_tables(tables).combine_chunks(), spec)), cutoffs)

    held: list[pa.Table] = []  # The last group's rows so far.
    fewest_to_shed = 2 * (spec.max_length or 0) + 1_000 if spec.shortens else spec.length_limit
    held_rows, most_held = 0, fewest_to_shed
    is_only_batch = isinstance(batches, Sized) and len(batches) == 1
    for table in (pa.Table.from_batches([batch]) for batch in batches if len(batch)):
        if is_only_batch and len(table) <= most_held:
            held.append(table)
            break
        before = [held[-1][-1:]] if held else []
        starts = np.flatnonzero(starts_group(Rows(pa.concat_tables([*before, table]), spec))[len(before) :])
        if len(starts) and (held or starts[-1]):
            yield ordered([*held, table[: starts[-1]]])
            held, held_rows, most_held, table = [], 0, fewest_to_shed, table[starts[-1] :]
        held.append(table)
        held_rows += len(table)
        if held_rows > most_held:
            rest, surplus = _shed(ordered(held), cutoffs)
            yield surplus
            # Labels can keep most of a group. Waiting until it has doubled keeps the sorting linear in all.
            held, held_rows, most_held = [rest.table], len(rest), max(fewest_to_shed, 2 * len(rest))
    if held:
        yield ordered(held)


def _shed(group: Groups, cutoffs: Sequence[Cutoff]) -> tuple[Rows, Groups]:
    """Part one long group's rows into those that can still matter, and those that cannot."""
    rows, spec, length = group.rows, group.rows.spec, int(group.lengths[0])
    if length > spec.length_limit:
        raise rows.too_long(0, f"at least {length:,}")
    keep = rows.is_label
    # Where each of the group's examples ends.
    if spec.label_table:
        ends = np.unique(group.before_labels(np.flatnonzero(keep), cutoffs)[0])
    else:
        ends = np.concatenate([*map(group.before_cutoff, cutoffs), group.lengths])
        if by_column(cutoffs):  # A split's first and last events survive, so that a row out of turn is still refused.
            periods = column_periods(rows, cutoffs)[:length]
            keep[:length] = (np.diff(periods, prepend=-1) != 0) | (np.diff(periods, append=-1) != 0)
    kept = spec.kept(ends)
    firsts = ends - kept if spec.keeps_last else np.zeros_like(ends)
    opened, closed = (np.bincount(places, minlength=len(rows) + 1) for places in (firsts, firsts + kept))
    keep |= np.cumsum(opened - closed)[:-1] > 0
    # Where such a cut falls is known only at the end.
    if any(isinstance(cutoff, ShareCutoff | LastCutoff) for cutoff in cutoffs):
        keep[:length] = True
    if spec.has_end:  # It shows that the events which are kept from the front are not all.
        keep[:length][-1:] = True
    for target in spec.targets.values():
        if spec.label_table or target.axis == "token" or target.name not in rows:
            continue
        has_label = ~arrays.missing(rows[target.name])
        all_hashes = rows.target_hashes(target.name)
        for end in ends:
            # An example's label is its last one, and one that differs must survive to be refused.
            known = np.flatnonzero(has_label[:end])
            hashes = all_hashes[known]
            keep[known[-1:]] = keep[known[hashes != hashes[-1:]][-1:]] = True
    keep[0] |= not keep.any()  # Something must stay to tell where the group ends.
    dropped = np.flatnonzero(~keep)
    sizes, lengths = np.array([len(dropped)]), np.array([(dropped < length).sum()])
    surplus = Groups(rows.take(dropped), sizes, lengths, group.null_key, group.tied[dropped], surplus=True)
    return rows.take(np.flatnonzero(keep)), surplus
