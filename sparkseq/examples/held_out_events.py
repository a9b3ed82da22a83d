"""Under a split by a column, a key's events run from training to validation to test."""

from collections.abc import Sequence

import numpy as np

from sparkseq.columns import arrays
from sparkseq.columns.arrays import Ints
from sparkseq.errors import quoted
from sparkseq.examples.groups import Groups
from sparkseq.examples.splits import ColumnCutoff, Cutoff, by_column, column_periods


def held_out_last(groups: Groups, cutoffs: Sequence[Cutoff]) -> Groups:
    """Events that tie are put in the order of their splits. Within a split they keep the order of predicting."""
    if groups.rows.spec.label_table or not by_column(cutoffs):
        return groups
    periods = column_periods(groups.rows, cutoffs)
    order = np.lexsort([periods, np.cumsum(~groups.tied)])
    groups = Groups(groups.rows.take(order), groups.sizes, groups.lengths, groups.null_key, groups.tied)
    _check_in_turn(groups, periods[order], cutoffs)
    return groups


def _check_in_turn(groups: Groups, periods: Ints, cutoffs: Sequence[Cutoff]) -> None:
    """Otherwise the model would learn from a held-out event, as the context of a later one."""
    later = arrays.spans(groups.firsts + 1, (groups.lengths - 1).clip(min=0))
    early = later[periods[later] < periods[later - 1]] - 1
    if not len(early):
        return
    row = int(early[0])
    cutoff = cutoffs[periods[row] - 1]
    following = periods[row + 1]
    assert isinstance(cutoff, ColumnCutoff)
    value = cutoff.cells(groups.rows)[row + 1].as_py()
    problem = (
        f"a {cutoff.split} event comes before a {cutoffs[following - 1].split if following else 'training'} event of "
        f'its key, whose "{cutoff.column}" is {"empty" if value is None else quoted(value)}'
    )
    hint = "A key's events must run from training to validation to test. Hold out its last events, or all of them."
    raise groups.rows.error(row, cutoff.column, problem, hint, key=f"data.{cutoff.split}")
