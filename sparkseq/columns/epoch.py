"""Times that are stored as numbers."""

from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkseq.columns import arrays
from sparkseq.columns.arrays import Floats

Unit = Literal["s", "ms", "us", "ns"]

_PER_SECOND: dict[Unit, int] = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
_USUAL_SECONDS = 315_532_800, 4_102_444_800
"""From 1980 to 2100. No number lies in that span in two units."""
LAST_SECOND = 253_402_300_800
"""Of the year 9999."""


def microseconds(numbers: pa.Array, unit: Unit | None) -> pa.Array:
    """Since 1970. With no `unit`, a number's size tells it, and one such as 20240131 is a date."""
    floats = arrays.to_floats(numbers)
    known = ~np.isnan(floats)
    rates = _rates(floats) if unit is None else np.full(len(floats), _PER_SECOND[unit])
    unsized = known & (rates == 0)
    dates = _dates(floats[unsized])
    is_unread = unsized.copy()
    is_unread[unsized] = arrays.missing(dates)
    arrays.refuse(
        is_unread,
        lambda i: f"{numbers[i]} is not a time from 1980 to 2100 in any unit",
        "Give the input its unit, as in {type: time, unit: s}. If it counts steps, make it a number.",
    )
    if unit is None:
        arrays.refuse(
            _may_be_hours(floats),
            lambda i: f"{numbers[i]} may be seconds since 1970, or a date followed by an hour",
            "For seconds, write {type: time, unit: s}. Else make a timestamp of it in a query.",
        )
    rates = rates.clip(min=1)
    arrays.refuse(
        np.abs(floats / rates) > LAST_SECOND,
        lambda i: f"{numbers[i]} {unit} after 1970 is not a time before the year 10,000",
        "Check the column's unit.",
    )
    if pa.types.is_integer(numbers.type):  # A float has too few digits for nanoseconds.
        whole = arrays.to_numpy(numbers.fill_null(0)).astype(np.int64)
        result = whole * (10**6 // rates).clip(min=1) // (rates // 10**6).clip(min=1)
    else:
        result = np.round(np.nan_to_num(floats) * (1e6 / rates)).astype(np.int64)
    result[unsized] = arrays.to_numpy(dates.cast(pa.int64()))
    return pa.array(result, mask=~known)


def unit_of(numbers: Floats) -> Unit | Literal["date"] | None:
    """The one unit in which all these are usual times, if there is one."""
    rates = np.unique(_rates(numbers)).tolist()
    if rates == [0]:
        return None if _dates(numbers).null_count else "date"
    if _may_be_hours(numbers).all():
        return None
    return next((unit for unit, rate in _PER_SECOND.items() if rates == [rate]), None)


def _rates(numbers: Floats) -> arrays.Ints:
    """How many of each number's unit make a second, or 0."""
    first, last = _USUAL_SECONDS
    rates = np.zeros(len(numbers), np.int64)
    for rate in _PER_SECOND.values():
        rates[(numbers >= first * float(rate)) & (numbers < last * float(rate))] = rate
    return rates


def _may_be_hours(numbers: Floats) -> arrays.Flags:
    """2024013113 is an hour of 31 January 2024, and also a second of February 2034."""
    fits = (numbers >= 1900_01_01_00) & (numbers <= 2099_12_31_23) & (numbers == np.floor(numbers))
    days, hours = np.divmod(numbers[fits], 100)
    fits[fits] = (hours < 24) & ~arrays.missing(_dates(days))
    return fits


def _dates(numbers: Floats) -> pa.Array:
    """Of numbers such as 20240131 or 202401, and null for others."""
    days = np.where((numbers >= 1900_01) & (numbers <= 2099_12), numbers * 100 + 1, numbers)
    fits = (days >= 1900_01_01) & (days <= 2099_12_31) & (numbers == np.floor(numbers))
    digits = np.where(fits, days, 0).astype(np.int64)
    dates = pc.strptime(pa.array(digits, mask=~fits).cast(pa.string()), "%Y%m%d", "us", error_is_null=True)
    is_real = pc.equal(pc.day(dates), pa.array(digits % 100))  # 30 February would run over into March.
    return pc.if_else(is_real, dates, None)
