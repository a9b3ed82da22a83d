"""Which columns would group a table's rows into sequences of events, and order them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from sparkseq.columns.arrays import Ints
from sparkseq.draft.profile import ID_WORDS, Profile

_OWNERS = """account case client customer device engine machine meter patient player sequence series session shop
station store subject symbol ticker ticket trace unit user vehicle visitor""".split()  # noqa: SIM905
_CALENDAR = ["year", "month", "day", "hour", "minute", "second"]
_RECURRING = {*_CALENDAR[1:], "week"}
_POSITIONS = {"index", "position", "seq", "t"}


@dataclass(frozen=True)
class Events:
    keys: list[Profile]
    order: list[Profile]

    @cached_property
    def groups(self) -> pd.Series:
        """NaN for a row with no key, which a run skips."""
        return pd.Series(_combined(self.keys)).where(np.all([key.codes >= 0 for key in self.keys], axis=0))

    @cached_property
    def count(self) -> int:
        return max(self.groups.nunique(), 1)

    def steps(self, column: Profile) -> pd.DataFrame:
        """Each known value of a column as `now`, beside its key's one `before`. Codes, unless they are numbers."""
        values = np.where(column.codes < 0, np.nan, column.codes) if column.numbers is None else column.numbers
        places = [own.codes if own.numbers is None else own.numbers for own in reversed(self.order)]
        rows = pd.DataFrame({"group": self.groups, "now": values}).iloc[np.lexsort([*places, self.groups])].dropna()
        return rows.assign(before=rows.groupby("group").now.shift()).dropna()

    def is_constant(self, column: Profile) -> bool:
        return column.is_single and (steps := self.steps(column)).now.eq(steps.before).all()


def likeliest_keys(columns: list[Profile], is_whole_table: bool) -> list[Profile]:
    """The columns that could name a sequence, best first. The start of a large table may have a single key."""

    def could_be(column: Profile) -> bool:
        if not column.is_single or column.type not in ("category", "number") or _is_named_like_an_order(column):
            return False
        if not (column.is_string or column.is_whole) or len(column.tokens) < 1.5 * column.distinct:
            return False
        if column.distinct < 2:
            return not is_whole_table and _naming(column) == 2
        return column.is_string or _naming(column) > 0 or _is_in_runs(column)

    def merit(column: Profile) -> tuple[int, ...]:
        return _naming(column), column.distinct >= 10, _is_in_runs(column), column.is_string, column.distinct

    return sorted(filter(could_be, columns), key=merit, reverse=True)


def likeliest_order(columns: list[Profile], keys: list[Profile]) -> list[Profile]:
    """A time, or a number that is named like one or that counts up within each key; then one that settles ties."""
    groups, singles = _combined(keys), [own for own in columns if own.is_single and own not in keys]
    numbers = [own for own in singles if own.numbers is not None and own.type != "time"]

    def places(order: list[Profile]) -> int:
        return len(np.unique(_combined([*keys, *order])))

    def counts_up(column: Profile) -> bool:
        return bool((pd.Series(column.numbers).groupby(groups).diff().dropna() > 0).all())

    named = list(filter(_is_named_like_an_order, numbers))
    counters = list(filter(counts_up, numbers))
    plain = [own for own in named if own.time_word and own.words[0].startswith(own.time_word)]  # Not `release_year`.
    calendar = [own for part in _CALENDAR for own in plain if own.time_word == part]
    ranks = (
        [[own] for own in singles if own.type == "time"],
        [calendar] * (len(calendar) > 1),
        [[own] for own in plain + counters if not own.counts_rows and own.time_word not in _RECURRING],
        [[own] for own in named + counters],
    )
    unordered = places([])
    order = next((max(rank, key=places) for rank in ranks if rank and max(map(places, rank)) > unordered), [])
    clocks = [own for own in singles if own.is_string and own.share_like(r"^\d\d:\d\d(:\d\d)?$") == 1]
    settlers = [own for own in clocks + counters + named if order and len(own.tokens) >= len(order[0].tokens)]
    best = max(settlers, key=lambda own: places([*order, own]), default=None)
    gain = 1.25 if best and best.counts_rows else 1.01  # New rows will hardly come with such a column.
    return [*order, best] if best and places([*order, best]) > gain * places(order) else order


def _is_named_like_an_order(column: Profile) -> bool:
    return bool(column.time_word) or column.words[-1] in _POSITIONS


def _combined(columns: list[Profile]) -> Ints:
    codes = np.zeros(len(columns[0].values), np.int64)
    for column in columns:
        codes = pd.factorize(codes * (column.distinct + 2) + column.codes + 1)[0]
    return codes


def _naming(column: Profile) -> int:
    """2 for `user` or `userid`, 1 for any other id."""
    endings = ["", "name", *ID_WORDS]
    if any("".join(column.words) == owner + ending for owner in _OWNERS for ending in endings):
        return 2
    return int(column.words[-1] in ID_WORDS)


def _is_in_runs(column: Profile) -> bool:
    return np.count_nonzero(np.diff(column.codes[column.codes >= 0])) + 1 == column.distinct
