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
    held_rows = 0
    most_held = fewest_to_shed
    is_only_batch = isinstance(batches, Sized) and len(batches) == 1
    for table in (pa.Table.from_batches([batch]) for batch in batches if len(batch)):
        if is_only_batch and len(table) <= most_held:
            held.append(table)
            break
        before = [held[-1][-1:]] if held else []
        starts = np.flatnonzero(starts_group(Rows(pa.concat_tables([*before, table]), spec))[len(before) :])
        if len(starts) and (held or starts[-1]):
            yield ordered([*held, table[: starts[-1]]])
            held = []
            held_rows = 0
            most_held = fewest_to_shed
            table = table[starts[-1] :]
        held.append(table)
        held_rows += len(table)
        if held_rows > most_held:
            rest, surplus = _shed(ordered(held), cutoffs)
            yield surplus
            # Labels can keep most of a group. Waiting until it has doubled keeps the sorting linear in all.
            held = [rest.table]
            held_rows = len(rest)
            most_held = max(fewest_to_shed, 2 * len(rest))
    if held:
        yield ordered(held)


def _shed(group: Groups, cutoffs: Sequence[Cutoff]) -> tuple[Rows, Groups]:
    """Part one long group's rows into those that can still matter, and those that cannot."""
    rows = group.rows
    spec = group.rows.spec
    length = int(group.lengths[0])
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
    keep |= arrays.covered(firsts, firsts + kept, len(rows))
    # Where such a cut falls is known only at the end.
    if any(isinstance(cutoff, ShareCutoff | LastCutoff) for cutoff in cutoffs):
        keep[:length] = True
    if spec.has_end and length:  # The last event shows that those which are kept from the front are not all.
        keep[length - 1] = True
    for target in spec.targets.values():
        if spec.label_table or target.axis == "token" or target.name not in rows:
            continue
        has_label = ~arrays.missing(rows[target.name])
        all_hashes = rows.target_hashes(target.name)
        for end in ends:
            # An example's label is its last one, and one that differs must survive to be refused.
            known = np.flatnonzero(has_label[:end])
            if not len(known):
                continue
            keep[known[-1]] = True
            differing = known[all_hashes[known] != all_hashes[known[-1]]]
            if len(differing):
                keep[differing[-1]] = True
    if not keep.any():  # Something must stay to tell where the group ends.
        keep[0] = True
    dropped = np.flatnonzero(~keep)
    sizes, lengths = np.array([len(dropped)]), np.array([(dropped < length).sum()])
    surplus = Groups(rows.take(dropped), sizes, lengths, group.null_key, group.tied[dropped], surplus=True)
    return rows.take(np.flatnonzero(keep)), surplus
