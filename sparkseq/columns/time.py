"""`time`: a date or a timestamp for each token."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkseq.columns import arrays, clock, epoch, scale
from sparkseq.columns.column import Column
from sparkseq.columns.scale import Scale
from sparkseq.columns.statistics import Statistics
from sparkseq.settings import added_key

ISO_TIME = r"^\d{4}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d(\.\d{1,9})?)?(Z|[+-]\d\d(:?\d\d)?)?)?$"
ISO_MONTH = r"^(\d{4}-(?:0[1-9]|1[0-2]))$"
ISO_HELP = (
    "Write times as 2024-01-31 or 2024-01-31 13:45:00. For a CSV or JSON file, you can give their pattern in the "
    "source's options instead, as in {timestampFormat: d/M/yy H:mm}. In pandas, use pd.to_datetime."
)

_DAY = 86_400.0
CYCLES = np.array([_DAY, 7 * _DAY, 365.2425 * _DAY])


class Time(Column):
    """Seen as the logarithm of the gap since the token before, and the phase of the day, week and year.

    The calendar is that of UTC, and a time with no zone is taken as written, so no machine's zone matters.
    """

    accepts = "dates, timestamps, ISO 8601 strings or numbers since 1970"
    looks_back = True

    type: str = "time"
    unit: epoch.Unit | None = added_key(None)
    """Of times that are stored as numbers since 1970. By default, their size tells it."""
    clock: str | None = added_key(None)
    """In event rows, a column with the time of day that goes with this date."""

    def takes(self, token: pa.DataType) -> bool:
        is_number = arrays.is_numeric(token) and not pa.types.is_boolean(token)
        return arrays.is_time(token) or arrays.is_text(token) or is_number or pa.types.is_null(token)

    def comparable(self, cells: pa.Array) -> pa.Array:
        return epoch.microseconds(cells, self.unit) if arrays.is_numeric(cells.type) else microseconds(cells)

    def read_after(self, earlier: pa.Array, values: pa.Array, lengths: arrays.Ints) -> pa.Array:
        return Column.read_after(_IN_MICROSECONDS, earlier, self.comparable(values), lengths)

    def identity(self, cells: pa.Array) -> pa.Array:
        if arrays.is_list(cells.type):
            return arrays.nest(arrays.within(cells, self.comparable), arrays.lengths_of(cells))
        return self.comparable(cells)

    def read(self, values: pa.Array, lengths: arrays.Ints) -> pa.Array:
        seconds = arrays.to_floats(self.comparable(values)) / 1e6
        gaps = seconds - np.concatenate([[np.nan], seconds[:-1]])
        gaps[arrays.starts_of(lengths)[lengths > 0]] = np.nan
        phases = 2 * np.pi * (seconds[:, None] % CYCLES) / CYCLES
        features = np.column_stack([np.sign(gaps) * np.log1p(np.abs(gaps)), np.sin(phases), np.cos(phases)])
        return arrays.nest(pa.array(features.ravel()), np.full(len(features), features.shape[1]))

    def observe(self, values: pa.Array, statistics: Statistics) -> None:
        scale.observe(values, statistics)

    def fit(self, statistics: Statistics) -> Scale:
        """Only the gap is standardised: a week of data would blow the year's phase up without bound."""
        fitted = Scale.fit(statistics)
        cycles = 2 * len(CYCLES)
        mean = fitted.mean[:1] + [0.0] * cycles
        deviation = fitted.deviation[:1] + [1.0] * cycles
        return Scale(shape=(1 + cycles,), mean=mean, deviation=deviation, has_missing=True)


class _InMicroseconds(Time):
    """For times that `comparable` has read already."""

    def comparable(self, cells: pa.Array) -> pa.Array:
        return cells


_IN_MICROSECONDS = _InMicroseconds()


def microseconds(values: pa.Array) -> pa.Array:
    """Dates, timestamps or ISO 8601 strings, as int64 microseconds since 1970."""
    if arrays.is_text(values.type):
        values = _parse(pc.utf8_trim_whitespace(values))
    dtype = pa.timestamp("us", getattr(values.type, "tz", None))
    return (values if values.type == dtype else values.cast(dtype, safe=False)).view(pa.int64())


def _parse(text: pa.Array) -> pa.Array:
    text = pc.if_else(pc.equal(text, ""), None, text)
    text = pc.replace_substring_regex(clock.padded(text), r"^\d\d:", r"1970-01-01 \0")
    text = pc.replace_substring_regex(text, ISO_MONTH, r"\1-01")
    text = pc.replace_substring_regex(text, r"^(\d{4}-\d\d-\d\d)$", r"\1 00:00")
    text = pc.replace_substring_regex(text, r"(\.\d{6})\d+", r"\1")
    try:
        zoned = pc.replace_substring_regex(text, r"^[\d-]{10}[T ][\d:.]+$", r"\0Z")
        return zoned.cast(pa.timestamp("us", "UTC"))
    except pa.ArrowInvalid:
        if len(text) == 1:
            raise arrays.BadValue(0, f'"{text[0]}" is not a date or a time', ISO_HELP) from None
    # Arrow does not say which value it refused, so halve the array until that one is left.
    half = len(text) // 2
    first = _parse(text[:half])
    try:
        return pa.concat_arrays([first, _parse(text[half:])])
    except arrays.BadValue as bad:
        bad.position += half
        raise
