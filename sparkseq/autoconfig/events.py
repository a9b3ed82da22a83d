"""Which columns would group a table's rows into sequences of events, and order them."""

from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
import pandas as pd

from sparkseq.autoconfig.profile import ID_WORDS, Profile
from sparkseq.columns.arrays import Ints
from sparkseq.dataset.data_warnings import LARGE_SHARE

MOSTLY_EMPTY = 0.5
"""The share of empty rows from which a column is guessed to be neither a key nor an order."""
_ENTITIES = """account case client customer device engine machine meter patient player sequence series session shop
station store subject symbol ticker ticket trace unit user vehicle visitor""".split()  # noqa: SIM905
_CALENDAR = ["year", "month", "day", "hour", "minute", "second"]
_CYCLES = {"month": 12, "week": 53, "day": 31, "hour": 24, "minute": 60, "second": 60}
_POSITIONS = {"index", "position", "seq", "t"}


@dataclass(frozen=True)
class Events:
    keys: list[Profile]
    """Empty for a single series."""
    order_by: list[Profile]

    @cached_property
    def groups(self) -> pd.Series:
        """NaN for a row with no key, which a run skips."""
        rows = len(self.order_by[0].values)
        has_key = np.all([np.ones(rows, bool), *(key.codes >= 0 for key in self.keys)], axis=0)
        return pd.Series(_combined(self.keys, rows)).where(has_key)

    @cached_property
    def tied_share(self) -> float:
        """Of the events, those that the order does not tell from the one before."""
        is_complete = np.all([own.codes >= 0 for own in self.keys + self.order_by], axis=0)
        codes = _combined(self.keys + self.order_by, len(is_complete))[is_complete]
        return 1 - len(np.unique(codes)) / len(codes) if len(codes) else 0.0

    @cached_property
    def count(self) -> int:
        return max(self.groups.nunique(), 1)

    def summary(self, noun: str) -> str:
        """The number of keys, and of the rows that have none."""
        keyless = int(self.groups.isna().sum())
        remark = f"; {keyless:,} {'rows have' if keyless > 1 else 'row has'} an empty or NA key" if keyless else ""
        return f"{self.count:,} {noun}{remark}"

    def steps(self, column: Profile) -> pd.DataFrame:
        """Each known value of a column as `now`, beside its key's one `before`. Codes, unless they are numbers."""
        values = np.where(column.codes < 0, np.nan, column.codes) if column.numbers is None else column.numbers
        sort_keys = [own.ranks for own in reversed(self.order_by)]
        rows = pd.DataFrame({"group": self.groups, "now": values}).iloc[np.lexsort([*sort_keys, self.groups])].dropna()
        return rows.assign(before=rows.groupby("group").now.shift()).dropna()

    def is_constant(self, column: Profile) -> bool:
        return column.is_single and (steps := self.steps(column)).now.eq(steps.before).all()


def likeliest_keys(columns: list[Profile], is_whole_table: bool) -> list[Profile]:
    """The columns that could name a sequence, best first. The start of a large table may have a single key."""

    def could_be(column: Profile) -> bool:
        if not column.is_single or column.type not in ("category", "number") or is_named_like_an_order(column):
            return False
        if not (column.is_string or column.is_whole) or len(column.tokens) < 1.5 * column.distinct:
            return False
        if column.distinct < 2:
            return not is_whole_table and key_name_score(column) == 2
        return (
            column.empty_share < MOSTLY_EMPTY
            and (column.type == "category" or key_name_score(column) > 0 or _is_in_runs(column))
            and not column.is_clock
        )

    def score(column: Profile) -> tuple[int, ...]:
        return (
            key_name_score(column),
            column.empty_share <= LARGE_SHARE,
            column.distinct >= 10,
            _is_in_runs(column),
            column.is_string,
            column.distinct,
        )

    return sorted(filter(could_be, columns), key=score, reverse=True)


def likeliest_order_by(columns: list[Profile], keys: list[Profile]) -> list[Profile]:
    """A time, or a number that is named like one or that counts up within each key; then one that settles ties.

    A row with no value there would be skipped, so a column that is often empty comes last, and one mostly empty never.
    """
    singles = [own for own in columns if own.is_single and own not in keys]
    full = [own for own in singles if own.empty_share <= LARGE_SHARE]
    order_by = _order_among(full, keys)
    if not order_by or order_by[0].is_row_number:
        order_by = _order_among([own for own in singles if own.empty_share < MOSTLY_EMPTY], keys)
    return order_by


def _order_among(singles: list[Profile], keys: list[Profile]) -> list[Profile]:
    if not singles:
        return []
    rows = len(singles[0].values)
    groups = _combined(keys, rows)
    numbers = [own for own in singles if own.type == "number" or own.is_whole]
    numbers = [own for own in numbers if own.numbers is not None and own.type != "time"]

    def distinct(order_by: list[Profile]) -> int:
        """How many events the keys and these columns tell apart."""
        return len(np.unique(_combined([*keys, *order_by], rows)))

    @cache
    def rising_share(column: Profile) -> float:
        """Of its steps within a key, in the file's order. It is 0 if the column ever falls."""
        steps = pd.Series(column.numbers).groupby(groups).diff().dropna()
        return float((steps > 0).mean()) if len(steps) and (steps >= 0).all() else 0.0

    def recurs(column: Profile) -> bool:
        """As the minutes of an hour do, unlike the minutes since a start."""
        cycle = _CYCLES.get(column.time_word or "")
        if cycle is None or column.numbers is None:
            return False
        return not (rising_share(column) > 0 or np.nanmin(column.numbers) <= cycle < np.nanmax(column.numbers))

    named = list(filter(is_named_like_an_order, numbers))
    counters = [own for own in numbers if rising_share(own) == 1]
    plain = [own for own in named if own.time_word and own.words[0].startswith(own.time_word)]  # Not `release_year`.
    parts = [(own, own.time_word) for own in plain] + [(own, "month") for own in singles if own.names_months]
    calendar = [own for part in _CALENDAR for own, word in parts if word == part]
    tiers = (  # Of candidates, the most trusted first.
        [[own] for own in singles if own.type == "time"],
        [calendar] if len(calendar) > 1 else [],
        [[own] for own in plain if not own.is_row_number and not recurs(own)],
        [[own] for own in counters if not own.is_row_number],
        [[own] for own in named + counters],
        [[own] for own in singles if own.is_clock],
        [[own] for own in numbers if keys and rising_share(own) > 0.5],
    )
    unordered = distinct([])
    best_of_each = (max(tier, key=distinct) for tier in tiers if tier)
    order_by = next((columns for columns in best_of_each if distinct(columns) > unordered), None)
    if order_by is None:
        return []

    clocks = [own for own in singles if own.is_clock]
    tie_breakers = [own for own in clocks + counters + named if len(own.tokens) >= len(order_by[0].tokens)]
    if not tie_breakers:
        return order_by
    best = max(tie_breakers, key=lambda own: (own in clocks and order_by[0].holds_days, distinct([*order_by, own])))
    if best in clocks and order_by[0].holds_days:
        return [*order_by, best]
    gain = 1.25 if best.is_row_number else 1.01  # New rows will hardly come with such a column.
    return [*order_by, best] if distinct([*order_by, best]) > gain * distinct(order_by) else order_by


def is_named_like_an_order(column: Profile) -> bool:
    return bool(column.time_word) or column.words[-1] in _POSITIONS


def _combined(columns: list[Profile], rows: int) -> Ints:
    codes = np.zeros(rows, np.int64)
    for column in columns:
        codes = pd.factorize(codes * (column.distinct + 2) + column.codes + 1)[0]
    return codes


def key_name_score(column: Profile) -> int:
    """2 for `user` or `userid`, 1 for any other id."""
    endings = ["", "name", *ID_WORDS]
    if any("".join(column.words) == owner + ending for owner in _ENTITIES for ending in endings):
        return 2
    return int(column.words[-1] in ID_WORDS)


def _is_in_runs(column: Profile) -> bool:
    return np.count_nonzero(np.diff(column.codes[column.codes >= 0])) + 1 == column.distinct
