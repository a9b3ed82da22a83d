"""An `order_by` column as whole numbers on one axis, and back in the column's own type and spelling."""

from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkseq.columns import arrays, epoch
from sparkseq.columns.arrays import Ints
from sparkseq.columns.time import microseconds
from sparkseq.examples.ordering import Instants
from sparkseq.settings import Settings

Spelling = epoch.Unit | Literal["yyyymmdd", "yyyymm"]

_LAST_MONTH = 2099_12
_OFFSET = r"(:\d\d(\.\d+)?)(Z|[+-]\d\d(:?\d\d)?)$"


class TimeAxis(Settings):
    """Its ticks are step numbers, or microseconds since 1970."""

    has_times: bool
    spelling: Spelling | None = None
    """Of times that are stored as numbers."""
    zone: str | None = None
    """Whose clocks the ticks follow, where the column has instants. Otherwise it is UTC."""

    def ticks(self, values: pa.Array) -> Ints:
        """Of values that are not null."""
        if self.zone and getattr(values.type, "tz", None):
            values = pc.local_timestamp(values.cast(pa.timestamp("us", self.zone), safe=False))
        instants = Instants.of(values)
        if instants.kind == "numbers" and self.spelling:
            numbers = values if arrays.is_numeric(values.type) else pa.array(instants.values)
            unit = None if self.spelling in ("yyyymmdd", "yyyymm") else self.spelling
            return arrays.to_numpy(epoch.microseconds(numbers, unit))
        if len(values) and (instants.kind == "times") != self.has_times:
            found, learned = ("a step number", "times") if self.has_times else ("a time", "step numbers")
            raise arrays.BadValue(0, f"{values[0]} is {found}, and the series have {learned}", f"Give {learned}.")
        arrays.refuse(
            instants.values != np.floor(instants.values),
            lambda i: f"{values[i]} is neither a time nor a whole number",
            "Order a forecast's rows by a date, a timestamp or a step number.",
        )
        return instants.values.astype(np.int64)

    def instants(self, ticks: Ints) -> Ints:
        """In UTC."""
        if not self.zone:
            return ticks
        local = pa.array(ticks, pa.timestamp("us"))
        zoned = pc.assume_timezone(local, self.zone, ambiguous="earliest", nonexistent="latest")
        return arrays.to_numpy(zoned.cast(pa.int64()))

    def values(self, ticks: Ints, like: pa.Array) -> pa.Array:
        """Each in the type and the spelling of its counterpart in `like`."""
        if arrays.is_time(like.type):
            zone = getattr(like.type, "tz", None)
            return pa.array(self.instants(ticks) if zone else ticks, pa.timestamp("us", zone)).cast(like.type)
        if Instants.of(like).kind == "times":
            return _as_text(ticks, like)
        if self.spelling in ("yyyymmdd", "yyyymm"):
            pattern = "%Y%m%d" if self.spelling == "yyyymmdd" else "%Y%m"
            return pc.strftime(pa.array(ticks, pa.timestamp("us")), pattern).cast(like.type)
        if self.spelling:
            ticks = ticks.astype("M8[us]").astype(f"M8[{self.spelling}]").astype(np.int64)
        return pa.array(ticks).cast(pa.string()).cast(like.type)  # Arrow casts no integer to a short decimal.


def spelling_of(values: pa.Array) -> Spelling | None:
    """The one in which all these numbers are times, if there is one."""
    numbers = Instants.of(values).values
    unit = epoch.unit_of(numbers)
    if unit != "date":
        return unit
    return "yyyymm" if numbers.max() <= _LAST_MONTH else "yyyymmdd"


def _as_text(ticks: Ints, like: pa.Array) -> pa.Array:
    """ISO 8601, to the precision of `like`. Where that has an offset from UTC, they keep it."""
    models = pc.utf8_trim_whitespace(like)
    clocks = pc.replace_substring_regex(models, _OFFSET, r"\1")
    offsets = arrays.to_numpy(pc.subtract(microseconds(clocks), microseconds(models)))
    texts = np.datetime_as_string((ticks + offsets).astype("M8[us]"))
    spelled = [
        text.replace("T", clock[10:11] or "T")[: len(clock)] + model[len(clock) :]
        for text, clock, model in zip(texts, clocks.to_pylist(), models.to_pylist(), strict=True)
    ]
    return pa.array(spelled, like.type)
