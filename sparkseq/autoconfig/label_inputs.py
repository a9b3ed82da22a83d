"""The inputs of a job with a label table: the events' columns, and the table's own."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from sparkseq.autoconfig.events import Events
from sparkseq.autoconfig.inputs import why_unusable
from sparkseq.autoconfig.label_keys import Join
from sparkseq.autoconfig.outcomes import why_an_outcome
from sparkseq.autoconfig.profile import Profile
from sparkseq.autoconfig.writing import Draft
from sparkseq.columns import arrays
from sparkseq.examples.names import folded

_SPLITS = "it says which rows are held out"


def review_event_inputs(
    draft: Draft, events: Events, columns: list[Profile], join: Join, target: Profile, split: Profile | None
) -> None:
    """Leave out those that only the label table shows to be unfit."""
    for column in draft.usable(columns):
        if folded(column.name) == folded(target.name):
            draft.consider(column, "it has the target's name")
        elif split and folded(column.name) == folded(split.name):
            draft.consider(column, _SPLITS)
        elif column in events.order_by or not column.is_single:
            continue
        elif _is_constant(column, join):
            if leak := why_an_outcome(_beside_labels(column, join), target, join.labels):
                draft.consider(column, leak)
        elif _belongs_to_one_key(column, join):
            draft.consider(column, "it is an identifier")


def add_label_inputs(
    draft: Draft, columns: list[Profile], join: Join, target: Profile, split: Profile | None, as_of: Profile | None
) -> Iterator[str]:
    """Yields the names of those that it makes inputs."""
    for column in columns:
        if column is split:
            why_not: str | None = _SPLITS
        elif column is as_of:
            why_not = "it is the as_of"
        elif column.type == "time":
            why_not = "it is a time, which may lie after the moment of predicting"
        elif column.is_list and column.type == "number" and len(set(column.lengths) - {0}) > 1:
            why_not = "its rows are not equally long"
        else:
            why_not = _why_unusable(column, join) or why_an_outcome(column, target, join.labels)
        draft.consider(column, why_not, "label table: ")
        if not why_not:
            yield column.name


def name_table(draft: Draft, columns: list[Profile], others: list[Profile], table: str) -> None:
    """For those of these inputs whose name the other table has too."""
    taken = {folded(own.name) for own in others}
    for column in columns:
        if folded(column.name) in taken:
            draft.add_to_input(column.name, {"table": table})


def _why_unusable(column: Profile, join: Join) -> str | None:
    """A key with several label rows repeats its name and its address."""
    is_name = column.is_single and column.is_string and column.type == "category" and join.columns
    if is_name and column.distinct > max(0.9 * join.counts[1], 10):
        return "it is an identifier"
    return why_unusable(column, None)


def _is_constant(column: Profile, join: Join) -> bool:
    known = (column.codes >= 0) & (join.events >= 0)
    return bool(pd.Series(column.codes[known]).groupby(join.events[known]).nunique().eq(1).all())


def _beside_labels(column: Profile, join: Join) -> Profile:
    """A column of the events that has one value for each key, as if the label table had it."""
    rows = pd.Series(np.arange(len(column.values))).where(column.codes >= 0)
    return Profile(column.name, arrays.pick(column.values, join.for_labels(rows).fillna(-1).to_numpy(np.int64)))


def _belongs_to_one_key(column: Profile, join: Join) -> bool:
    """As the number of an invoice or of a visit does. Its values say nothing of any other key."""
    if column.type != "category" or not 10 < join.counts[0] < column.distinct:
        return False
    known = column.codes >= 0
    return bool(pd.Series(join.events[known]).groupby(column.codes[known]).nunique().eq(1).mean() > 0.99)
