"""The one rule for comparing keys: they are equal if they mean the same, whatever type each table gives them.

7 is one key as an integer of any width, as a float, as a decimal, and as the text `7` or `7.0`. A day is one key as a
date, as a timestamp in any unit, and as ISO text. Other text is compared exactly, so `007` is not 7.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkseq.columns import arrays
from sparkseq.columns.time import ISO_TIME, microseconds

PLAIN_NUMBER = r"^-?(0|[1-9]\d*)(\.\d+)?$"


def are_comparable(first: pa.DataType, second: pa.DataType) -> bool:
    """Whether keys of these types compare rightly as they are. Any others are compared as `spelled` gives them."""
    return arrays.widen(first) == arrays.widen(second) or all(map(pa.types.is_signed_integer, (first, second)))


def spelled(keys: pa.Array, other: pa.DataType) -> pa.Array:
    """As text that equals that of the same key in a column of the type `other`."""
    keys = arrays.widened(keys)
    if arrays.is_time(keys.type):
        return _times(keys)
    if pa.types.is_floating(keys.type):
        return _floats(keys)
    text = keys.cast(pa.large_string())
    if arrays.is_time(other) and arrays.is_text(keys.type):
        return pc.coalesce(_times(pc.if_else(pc.match_substring_regex(text, ISO_TIME), text, None)), text)
    if pa.types.is_boolean(other):
        return pc.if_else(pc.match_substring_regex(text, "(?i)^(true|false)$"), pc.ascii_lower(text), text)
    if arrays.is_numeric(other) or pa.types.is_decimal(keys.type):
        return pc.replace_substring_regex(text, r"^(-?\d+)(?:\.0+|(\.\d*[1-9])0+)$", r"\1\2")
    return text


def _times(keys: pa.Array) -> pa.Array:
    text = microseconds(keys).cast(pa.timestamp("us")).cast(pa.large_string())
    return pc.replace_substring_regex(text, r"( 00:00:00)?\.0+$", "")


def _floats(keys: pa.Array) -> pa.Array:
    floats = arrays.to_numpy(keys)
    absent = arrays.missing(keys)
    arrays.refuse(
        np.abs(floats) >= 2.0 ** (np.finfo(floats.dtype).nmant + 1),
        lambda i: f"the key {floats[i]} is a float, and so large that it has lost digits",
        "Read the column as integers or as text. In pandas, the type Int64 has both whole numbers and gaps.",
    )
    is_whole = floats == np.floor(floats)
    digits = pa.array(np.where(is_whole, floats, 0).astype(np.int64)).cast(pa.large_string())
    return pc.if_else(absent, None, pc.if_else(is_whole, digits, keys.cast(pa.large_string())))
