"""Times of day, such as `13:45`, `9:05:30` or `1:45 PM`."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkseq.columns import arrays

CLOCK = r"(?i)^(?P<hour>[01]?\d|2[0-4]):(?P<minute>[0-5]\d)(?P<second>:[0-5]\d(?:\.\d+)?)? ?(?P<half>[ap]m)?$"


def as_text(clocks: pa.Array) -> pa.Array:
    """Of Arrow's own type for them, which Spark has not."""
    text = clocks.cast(pa.time64("us"), safe=False).cast(pa.large_string())
    return pc.replace_substring_regex(text, r"\.0+$", "")


def padded(text: pa.Array) -> pa.Array:
    """Each clock with two digits for an hour of 24, so that clocks sort as text. Other text stays as it is."""
    is_clock = pc.match_substring_regex(text, CLOCK)
    if not pc.any(is_clock).as_py():
        return text
    hours, minutes, seconds = _parts(text)
    hour = pc.utf8_lpad(pa.array(hours).cast(pa.large_string()), 2, "0")
    colon, nothing = (pa.scalar(joint, pa.large_string()) for joint in (":", ""))
    return pc.if_else(is_clock, pc.binary_join_element_wise(hour, colon, minutes, seconds, nothing), text)


def since_midnight(text: pa.Array) -> pa.Array:
    """In microseconds, and null for what is no clock."""
    if not arrays.is_text(text.type):
        return pa.nulls(len(text), pa.int64())
    hours, minutes, seconds = _parts(pc.utf8_trim_whitespace(text))
    seconds = pc.utf8_lpad(pc.utf8_ltrim(seconds, ":"), 1, "0")
    minute, second = (arrays.to_numpy(part.cast(pa.float64())) for part in (minutes, seconds))
    total = np.round((hours * 3600 + minute * 60 + second) * 1e6)
    return pa.array(np.nan_to_num(total).astype(np.int64), mask=np.isnan(total))


def _parts(text: pa.Array) -> tuple[arrays.Ints, pa.Array, pa.Array]:
    hour, minutes, seconds, half = pc.extract_regex(text, CLOCK).flatten()
    hours = arrays.to_numpy(hour.cast(pa.int64()).fill_null(0))
    half = pc.ascii_lower(half).fill_null("")
    morning, afternoon = (arrays.to_numpy(pc.equal(half, own)) for own in ("am", "pm"))
    return np.where(morning | afternoon, hours % 12 + 12 * afternoon, hours), minutes, seconds
