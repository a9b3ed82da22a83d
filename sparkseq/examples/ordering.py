"""What `order_by` values mean: how they sort, and how they compare with a point in time."""

from dataclasses import dataclass
from typing import Literal, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkseq.columns import arrays, clock, epoch
from sparkseq.columns.arrays import Flags, Floats, Ints
from sparkseq.columns.time import ISO_HELP, ISO_MONTH, ISO_TIME, microseconds
from sparkseq.errors import InputError

Kind = Literal["times", "numbers"]

NUMBER = r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$"
_MONTHS = "january february march april may june july august september october november december".split()  # noqa: SIM905
_MONTH = f"({'|'.join(name[:3] for name in _MONTHS)})[a-z]*"
_MONTH_NUMBERS = {name[:end]: number for number, name in enumerate(_MONTHS, 1) for end in (3, None)} | {"sept": 9}
OTHER_TIME = rf"(?i)^\d{{1,4}}[/.-]\d\d?[/.-]\d|^\d:\d\d|\d[ -]{_MONTH}|\b{_MONTH}[ .-]+\d|\d ?[ap]m$|^-?\d+,\d+$"
OTHER_TIME += r"|^(19|20)\d\d[/-][1-9]$|^\d\d?[/-](19|20)\d\d$"  # Months.
OTHER_TIME += r"|^q[1-4][ /'-]*\d{2,4}$|^(mon|tue|wed|fri|(mon|tues|wednes|thurs|fri|satur|sun)day)$"


def month_numbers(text: pa.Array) -> pa.Array:
    """1 for `January` or `jan`, and null for what names no month."""
    places = pc.index_in(pc.ascii_lower(text), value_set=pa.array(list(_MONTH_NUMBERS), text.type))
    return pa.array(_MONTH_NUMBERS.values(), pa.float64()).take(places)


def sort_keys(values: pa.Array) -> list[pa.Array]:
    """Keys that sort as the values mean: numbers, ISO times and months in strings by value, and others after."""
    if arrays.is_time(values.type):
        values = microseconds(values)
    if not arrays.is_text(values.type):
        return [values, pa.nulls(len(values), pa.large_string())]
    text = clock.padded(pc.utf8_trim_whitespace(values))

    def only(pattern: str) -> pa.Array:
        return pc.if_else(pc.match_substring_regex(text, pattern), text, None)

    times = microseconds(only(ISO_TIME)).cast(pa.float64(), safe=False)
    numbers = pc.coalesce(times, only(NUMBER).cast(pa.float64()), month_numbers(text))
    arrays.refuse(
        ~arrays.missing(only(OTHER_TIME)) & arrays.missing(numbers),
        lambda i: f'"{text[i]}" looks like a time or a number, but would be ordered as text',
        ISO_HELP,
    )
    # A number keeps its text, which orders ids of equal width that are too long for a float to tell apart.
    return [numbers, pc.if_else(times.is_null(), only(r"."), None)]


def sorted_by(columns: list[pa.Array]) -> Ints:
    """The rows in ascending order of these columns, with nulls last. Rows that tie stay as they came."""
    if len(columns[0]) < 2:
        return np.arange(len(columns[0]))
    names = list(map(str, range(len(columns))))
    order = pc.sort_indices(pa.RecordBatch.from_arrays(columns, names), [(name, "ascending") for name in names])
    return arrays.to_numpy(order).astype(np.int64)


def precedes(earlier: list[pa.Array], later: list[pa.Array]) -> Flags:
    """For each row, whether its `order_by` values in `earlier` sort strictly before those in `later`."""
    result = np.zeros(len(earlier[0]), bool)
    pairs = [pair for a, b in zip(earlier, later, strict=True) for pair in zip(sort_keys(a), sort_keys(b), strict=True)]
    for a, b in reversed(pairs):
        if a.null_count + b.null_count < 2 * len(result):
            lacks_a, lacks_b = arrays.missing(a), arrays.missing(b)
            less, more = (_is_true(compare(a, b)) for compare in (pc.less, pc.greater))
            result = less | (~lacks_a & lacks_b) | (result & ~more & ~(lacks_a & ~lacks_b))
    return result


def _is_true(flags: pa.Array) -> Flags:
    return arrays.to_numpy(flags.fill_null(False) if flags.null_count else flags)


@dataclass(frozen=True)
class Instants:
    """Times or plain numbers on one axis, with NaN for a missing one.

    Rounding to a float can make an earlier instant equal to a later one, and never the reverse. So it may
    hide an event that came just before a point in time, but never shows one that came after.
    """

    values: Floats
    kind: Kind | None
    """None where no value shows it."""

    @classmethod
    def of(cls, column: pa.Array) -> Self:
        if arrays.is_text(column.type):
            column = pc.replace_substring_regex(column, ISO_MONTH, r"\1-01")
        numbers, text = sort_keys(column)
        values = arrays.to_floats(numbers)
        if arrays.is_time(column.type):
            return cls(values, "times")
        if not arrays.is_text(column.type):
            return cls(values, "numbers" if arrays.is_numeric(column.type) else None)
        is_time = ~np.isnan(values) & arrays.missing(text)
        is_number = ~np.isnan(values) & ~arrays.missing(text)
        arrays.refuse(
            ~arrays.missing(text) & (np.isnan(values) | is_time.any()),
            lambda i: f'"{column[i]}" is not a time{"" if is_time.any() else " or a number"}',
            ISO_HELP,
        )
        if is_time.any():
            return cls(values, "times")
        return cls(values, "numbers" if is_number.any() else None)

    def beside(self, events: "Instants", unit: epoch.Unit | None, key: str, order_by: str) -> tuple[Floats, Floats]:
        """These and the events on one axis. Beside times, numbers count from 1970."""
        if not (self.kind and events.kind) or self.kind == events.kind:
            return self.values, events.values
        try:
            return self._as_times(unit), events._as_times(unit)
        except arrays.BadValue as bad:
            raise InputError(
                f'{key}: it is compared with "{order_by}", but {self.kind} cannot be compared with {events.kind}: '
                f"{bad.problem}.\nMake both times, or both numbers."
            ) from None

    def _as_times(self, unit: epoch.Unit | None) -> Floats:
        if self.kind == "times":
            return self.values
        return arrays.to_floats(epoch.microseconds(pa.array(self.values), unit))
