"""A frequency: a unit of the calendar, and how many of them make a period.

Each unit numbers its own instances: the days since 1970, or the months. Those are *ordinals*. A series keeps its own
weekday, day of the month and time of day, which are its *anchor*, so the series of a table need not share them.
"""

from typing import Literal, NamedTuple, Self

import numpy as np

from sparkseq.columns import arrays
from sparkseq.columns.arrays import Flags, Ints
from sparkseq.examples.series.time_axis import TimeAxis
from sparkseq.settings import Settings

Unit = Literal["month", "first_business_day", "last_business_day", "day", "business_day", "microsecond", "step"]
"""The second and the third are of each month. Where several fit a table equally well, the first is taken."""

_MONTHLY = ("month", "first_business_day", "last_business_day")
_SECOND, _MINUTE, _HOUR, _DAY = 10**6, 60 * 10**6, 3_600 * 10**6, 86_400 * 10**6
_YEAR_DAYS = 365.2425
_LONGEST_SEASON = 288
_MONDAY = np.datetime64("1970-01-05")
_NAMES: dict[str, dict[int, str]] = {
    "month": {12: "year", 3: "quarter", 1: "month"},
    "day": {7: "week", 1: "day"},
    "business_day": {1: "business day"},
    "microsecond": {_HOUR: "hour", _MINUTE: "minute", _SECOND: "second", 1_000: "millisecond", 1: "microsecond"},
    "step": {1: "step"},
}
_CYCLES = {
    "month": [12.0],
    "day": [7, _YEAR_DAYS / 12, _YEAR_DAYS],
    "business_day": [5, _YEAR_DAYS * 5 / 7],
    "microsecond": [_HOUR, _DAY, 7 * _DAY, _YEAR_DAYS * _DAY],
    "step": [],
}


class Anchors(NamedTuple):
    time_of_day: Ints
    day_of_month: Ints
    """A month that is too short has its last day instead."""

    @classmethod
    def of(cls, ticks: Ints, lengths: Ints, unit: Unit) -> Self:
        """For each tick, its series'. They are medians, so that it is a stray row that does not fit."""
        if unit in ("microsecond", "step"):
            return cls(np.zeros_like(ticks), np.zeros_like(ticks))
        time_of_day = _medians(ticks % _DAY, lengths)
        if unit != "month":
            return cls(time_of_day, np.zeros_like(ticks))
        days = _nearest_days(ticks, time_of_day)
        months = days.astype("M8[M]")
        day_of_month = (days - months).astype(np.int64) + 1
        ends_months = _medians(((days + 1).astype("M8[M]") > months).astype(np.int64), lengths, upper=False) > 0
        return cls(time_of_day, np.where(ends_months, 31, _medians(day_of_month, lengths)))

    def take(self, positions: Ints) -> "Anchors":
        return Anchors(self.time_of_day[positions], self.day_of_month[positions])


class Frequency(Settings):
    axis: TimeAxis
    unit: Unit
    stride: int = 1
    """The units in a period."""
    is_regular: bool = True
    """If not, this is only the commonest gap, and serves to name a row that has another."""

    def ordinals(self, ticks: Ints, anchors: Anchors) -> Ints:
        """The nearest."""
        if self.unit in ("microsecond", "step"):
            return ticks
        days = _nearest_days(ticks, anchors.time_of_day)
        if self.unit == "business_day":
            return np.busday_count(_MONDAY, days)
        return (days if self.unit == "day" else days.astype("M8[M]")).astype(np.int64)

    def ticks(self, ordinals: Ints, anchors: Anchors) -> Ints:
        if self.unit in ("microsecond", "step"):
            return ordinals
        return self._days(ordinals, anchors).astype(np.int64) * _DAY + anchors.time_of_day

    def _days(self, ordinals: Ints, anchors: Anchors) -> np.ndarray:
        if self.unit == "day":
            return ordinals
        if self.unit == "business_day":
            return np.busday_offset(_MONDAY, ordinals)
        first, following = (own.astype("M8[M]").astype("M8[D]") for own in (ordinals, ordinals + 1))
        if self.unit == "first_business_day":
            return np.busday_offset(first, 0, roll="forward")
        if self.unit == "last_business_day":
            return np.busday_offset(following - 1, 0, roll="backward")
        return np.minimum(first + (anchors.day_of_month - 1), following - 1)

    def fits(self, ticks: Ints, ordinals: Ints, anchors: Anchors) -> Flags:
        """A table that has lost its zone has its days an hour apart in summer, so that much is let pass."""
        return np.isin(np.abs(self.ticks(ordinals, anchors) - ticks), (0, _HOUR))

    @property
    def season(self) -> int | None:
        """In periods. Step numbers do not tell it."""
        if self.unit == "step":
            return None
        if self.unit == "microsecond":
            lengths = [cycle for cycle in (_DAY, _HOUR, _MINUTE) if cycle <= _LONGEST_SEASON * self.stride]
        else:
            lengths = {"month": [12], "day": [364 if self.stride % 7 == 0 else 7], "business_day": [5]}[self._family]
        return next((length // self.stride for length in lengths if length % self.stride == 0), 1)

    @property
    def cycles(self) -> list[float]:
        """The lengths of the calendar's weeks, years and so on, in ordinals."""
        return [float(cycle) for cycle in _CYCLES[self._family] if cycle >= 2 * self.stride]

    @property
    def _family(self) -> str:
        return "month" if self.unit in _MONTHLY else self.unit

    def __str__(self) -> str:
        size, name = next((size, name) for size, name in _NAMES[self._family].items() if self.stride % size == 0)
        count = self.stride // size
        day = f", on its {self.unit.replace('_', ' ')}" if self.unit in _MONTHLY[1:] else ""
        return f"{count:,} {name}{'s' if count > 1 else ''}{day}"


def _nearest_days(ticks: Ints, time_of_day: Ints) -> np.ndarray:
    return ((ticks - time_of_day + _DAY // 2) // _DAY).astype("M8[D]")


def _medians(values: Ints, lengths: Ints, upper: bool = True) -> Ints:
    """For each of some values from 0 to a day's microseconds, the median of its run."""
    owners = arrays.owners_of(lengths)
    middles = arrays.starts_of(lengths) + (lengths if upper else lengths - 1) // 2
    return np.sort(owners * _DAY + values)[middles[owners]] % _DAY
