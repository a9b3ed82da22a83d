"""Whole groups from a stream of event rows, in bounded memory."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa

from sparkseq.columns import arrays
from sparkseq.columns.fingerprint import fingerprint
from sparkseq.dataset.events import Groups, in_order, starts_group
from sparkseq.dataset.recipe import Recipe
from sparkseq.dataset.rows import Rows
from sparkseq.dataset.splits import Cut


def whole_groups(batches: Iterable[pa.RecordBatch], recipe: Recipe, cuts: Sequence[Cut]) -> Iterator[Groups]:
    """Cut a stream in which each key's rows are adjacent into chunks of whole groups."""
    unfinished: list[pa.Table] = []
    most_held = 2 * (recipe.max_length or 0) + 1_000 if recipe.shortens else recipe.length_limit
    for batch in filter(len, batches):
        table = pa.concat_tables([*unfinished, pa.table(batch)])
        last_start = int(np.flatnonzero(starts_group(Rows(table, recipe)))[-1])
        if last_start:
            yield in_order(Rows(table[:last_start], recipe))
        rest = Rows(table[last_start:], recipe)
        if len(rest) > most_held:
            rest, surplus = _shed(in_order(rest), cuts)
            yield surplus
        unfinished = [rest.table]
    if unfinished:
        yield in_order(Rows(unfinished[0], recipe))


def _shed(group: Groups, cuts: Sequence[Cut]) -> tuple[Rows, Groups]:
    """Part one long group's rows into those that can still matter, and those that cannot."""
    rows, recipe, length = group.rows, group.rows.recipe, int(group.lengths[0])
    if length > recipe.length_limit:
        raise rows.too_long(0, f"at least {length:,}")
    keep = rows.is_label
    # Where each of the group's examples ends.
    if recipe.label_table:
        ends = np.unique(group.before_labels(np.flatnonzero(keep))[0])
    else:
        ends = np.concatenate([*map(group.before_cut, cuts), group.lengths])
    for end, kept in zip(ends, recipe.kept(ends), strict=True):
        first = end - kept if recipe.keeps_last else 0
        keep[first : first + kept] = True
    if not (recipe.label_table or recipe.is_aligned(recipe.target)) and recipe.target in rows:
        for end in ends:
            # An example's label is its last one, and one that differs must survive to be refused.
            labels = rows[recipe.target][:end]
            known = np.flatnonzero(~arrays.missing(labels))
            hashes = fingerprint([labels], end)[known]
            keep[known[-1:]] = keep[known[hashes != hashes[-1:]][-1:]] = True
    keep[0] |= not keep.any()  # Something must stay to tell where the group ends.
    dropped = np.flatnonzero(~keep)
    sizes, lengths = np.array([len(dropped)]), np.array([(dropped < length).sum()])
    surplus = Groups(rows.take(dropped), sizes, lengths, group.null_key, group.tied[dropped], surplus=True)
    return rows.take(np.flatnonzero(keep)), surplus
