"""Which of the columns that a label table shares with its events join the two."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from sparkseq.autoconfig.events import is_named_like_an_order, key_name_score
from sparkseq.autoconfig.profile import Profile
from sparkseq.columns import arrays, keys
from sparkseq.columns.arrays import Ints
from sparkseq.examples.names import folded

_MOST = 0.5
_MORE_KEYS = 1.1
"""The factor by which one more column must raise the number of keys, in both tables, to be a part of the key."""


@dataclass(frozen=True)
class SharedColumn:
    in_events: Profile
    in_labels: Profile

    @cached_property
    def codes(self) -> Ints:
        """Of the events and then of the label rows: equal where a run takes them for one key, and -1 for none."""
        events, labels = self.in_events.values, self.in_labels.values
        try:
            spellings = [keys.spelled(events, labels.type), keys.spelled(labels, events.type)]
        except arrays.BadValue:
            return np.full(len(events) + len(labels), -1)
        return pd.factorize(np.concatenate(list(map(arrays.to_numpy, spellings))))[0]


@dataclass(frozen=True)
class Join:
    """Each row's key, as a number that both tables share. It is -1 for a row with none."""

    columns: list[SharedColumn]
    """Empty for a single series."""
    events: Ints
    labels: Ints

    def on(self, column: SharedColumn) -> "Join":
        """With one more column in the key."""
        earlier = np.concatenate([self.events, self.labels])
        codes = pd.factorize(earlier * (len(earlier) + 1) + column.codes)[0]
        codes[(earlier < 0) | (column.codes < 0)] = -1
        return Join([*self.columns, column], codes[: len(self.events)], codes[len(self.events) :])

    @cached_property
    def matched(self) -> float:
        """The share of the label rows that have events."""
        return float((np.isin(self.labels, self.events) & (self.labels >= 0)).mean())

    @cached_property
    def counts(self) -> Ints:
        """The keys of the events, and of the labels."""
        return np.array([len(np.unique(codes[codes >= 0])) for codes in (self.events, self.labels)])

    def for_labels(self, values: pd.Series) -> pd.Series:
        """For each label row, the least of these values among its key's events."""
        least = values.groupby(self.events).min().drop(-1, errors="ignore")
        return least.reindex(self.labels).reset_index(drop=True)


def shared_columns(events: list[Profile], labels: list[Profile]) -> list[SharedColumn]:
    by_name = {folded(own.name): own for own in labels if own.is_single}
    return [
        SharedColumn(own, by_name[folded(own.name)]) for own in events if own.is_single and folded(own.name) in by_name
    ]


def likeliest_join(series: Join, shared: list[SharedColumn]) -> Join:
    """`series` has no key yet. A shared column may also be a measure, or describe the key, as a country does."""

    def score(column: SharedColumn) -> tuple[int, ...]:
        alone = series.on(column)
        return alone.matched > 0, key_name_score(column.in_events), int(alone.counts[1])

    candidates = sorted(filter(_could_be_a_key, shared), key=score, reverse=True)
    if not candidates:
        return series
    join = series.on(candidates[0])
    for column in candidates[1:]:
        trial = join.on(column)
        if (trial.counts >= _MORE_KEYS * join.counts).all() and trial.matched > _MOST * join.matched:
            join = trial
    return join


def _could_be_a_key(column: SharedColumn) -> bool:
    return all(
        len(own.tokens)
        and (own.is_string or own.is_whole)
        and (own.type != "time" or key_name_score(own) > 0)
        and not is_named_like_an_order(own)
        for own in (column.in_events, column.in_labels)
    )
