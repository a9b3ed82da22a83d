"""Whole-array operations on Arrow lists. Each respects a slice's offset, and none loops over rows."""

import unicodedata
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

Ints = NDArray[np.int64]
Floats = NDArray[np.float64]
Flags = NDArray[np.bool_]
Arrow = TypeVar("Arrow", pa.Array, pa.RecordBatch, pa.Table)

_AS_IN_NUMPY = (pa.float64(), pa.int64(), pa.float32())


class BadValue(Exception):
    """A value that cannot be used, by its position in the array at hand. A caller names its row."""

    def __init__(self, position: int, problem: str, hint: str) -> None:
        super().__init__(problem)
        self.position, self.problem, self.hint = position, problem, hint


def refuse(bad: Flags, problem: Callable[[int], str], hint: str) -> None:
    """Raise for the first position where `bad` is true."""
    if bad.any():
        position = int(bad.argmax())
        raise BadValue(position, problem(position), hint)


def widen(dtype: pa.DataType) -> pa.DataType:
    """The one spelling of `dtype` used here: no dictionaries, and 64-bit offsets, which cannot overflow."""
    if pa.types.is_dictionary(dtype):
        return widen(dtype.value_type)
    if pa.types.is_list(dtype) or is_list(dtype) or pa.types.is_fixed_size_list(dtype):
        return pa.large_list(widen(dtype.value_type))
    return pa.large_string() if pa.types.is_string(dtype) or pa.types.is_string_view(dtype) else dtype


def narrow(dtype: pa.DataType) -> pa.DataType:
    """`dtype` with 32-bit offsets in its lists, as Spark needs them."""
    return pa.list_(narrow(dtype.value_type)) if is_list(dtype) else dtype


def as_type(values: pa.Array, dtype: pa.DataType) -> pa.Array:
    """Arrow refuses to cast a null ML vector even to its own type, so that is not asked of it."""
    return values if values.type == dtype else values.cast(dtype)


def widened(values: pa.Array) -> pa.Array:
    return as_type(values, widen(values.type))


def joined(column: pa.ChunkedArray) -> pa.Array:
    """Arrow would copy even a lone chunk."""
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def is_list(dtype: pa.DataType) -> bool:
    return pa.types.is_large_list(dtype)


def is_text(dtype: pa.DataType) -> bool:
    return pa.types.is_large_string(dtype)


def is_time(dtype: pa.DataType) -> bool:
    return pa.types.is_timestamp(dtype) or pa.types.is_date(dtype)


def is_numeric(dtype: pa.DataType) -> bool:
    kinds = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_boolean)
    return any(is_kind(dtype) for is_kind in kinds)


def innermost(dtype: pa.DataType) -> pa.DataType:
    return innermost(dtype.value_type) if is_list(dtype) else dtype


def to_numpy(array: pa.Array) -> NDArray[Any]:
    return array.to_numpy(zero_copy_only=False)


def to_floats(numbers: pa.Array) -> Floats:
    """With NaN for a null."""
    if numbers.type in _AS_IN_NUMPY:
        return to_numpy(numbers).astype(np.float64, copy=False)
    return to_numpy(numbers.cast(pa.float64(), safe=False))


def missing(array: pa.Array) -> Flags:
    """True at nulls and at NaNs, which is how pandas writes a null."""
    if array.null_count == len(array):
        return np.ones(len(array), bool)
    if pa.types.is_float64(array.type):
        return np.isnan(to_numpy(array))
    if not (array.null_count or pa.types.is_floating(array.type) or pa.types.is_dictionary(array.type)):
        return np.zeros(len(array), bool)
    return to_numpy(pc.is_null(array, nan_is_null=True))


def lengths_of(lists: pa.Array) -> Ints:
    """Each list's length; 0 for a null list."""
    if isinstance(lists, pa.LargeListArray) and len(lists) and not lists.null_count:
        offsets = to_numpy(lists.offsets)
        return offsets[1:] - offsets[:-1]
    return to_numpy(pc.list_value_length(lists).fill_null(0)).astype(np.int64)


def flat(lists: pa.Array) -> pa.Array:
    """`lists.flatten()`, which goes the long way even where it has nothing to leave out."""
    if isinstance(lists, pa.LargeListArray) and len(lists) and not lists.null_count:
        offsets = to_numpy(lists.offsets)
        return lists.values.slice(offsets[0], offsets[-1] - offsets[0])
    return lists.flatten()


def starts_of(lengths: Ints) -> Ints:
    return lengths.cumsum() - lengths


def owners_of(lengths: Ints) -> Ints:
    """For each element of consecutive runs of these lengths, the index of its run."""
    return np.arange(len(lengths)).repeat(lengths)


def changes(values: np.ndarray) -> Flags:
    """Whether each value differs from the one before it. The first does."""
    differs = np.ones(len(values), bool)
    differs[1:] = values[1:] != values[:-1]
    return differs


def lasts_of(values: np.ndarray) -> Ints:
    """Where each run of equal values has its last."""
    return changes(values[::-1])[::-1].nonzero()[0]


def indices_in_runs(ascending: Ints) -> Ints:
    """For each value, how many equal ones come before it."""
    return np.arange(len(ascending)) - np.searchsorted(ascending, ascending)


def covered(starts: Ints, ends: Ints, size: int) -> Flags:
    """For each position below `size`, whether it is in some `range(start, end)`. The ranges may overlap."""
    opened = np.bincount(starts, minlength=size + 1)
    closed = np.bincount(ends, minlength=size + 1)
    return np.cumsum(opened - closed)[:-1] > 0


def spans(starts: Ints, lengths: Ints) -> Ints:
    """The concatenation of `range(start, start + length)` for each pair."""
    shifts = (starts - starts_of(lengths)).repeat(lengths)
    return np.arange(len(shifts)) + shifts


def nest(values: pa.Array, lengths: Ints, null: Flags | None = None) -> pa.Array:
    """Consecutive runs of `values` as lists."""
    bounds = np.zeros(len(lengths) + 1, np.int64)
    bounds[1:] = np.asarray(lengths).cumsum()
    offsets = pa.Array.from_buffers(pa.int64(), len(bounds), [None, pa.py_buffer(bounds)])
    return pa.LargeListArray.from_arrays(offsets, values, mask=None if null is None else pa.array(null))


def as_sets(lists: pa.Array) -> pa.Array:
    """Lists of strings, each sorted, with no repeat, null or empty string. A column of nulls may have no lists."""
    if not is_list(lists.type):
        return pa.nulls(len(lists), pa.large_list(pa.large_string()))
    strings = lists.flatten().fill_null("")
    ranks = to_numpy(pc.rank(strings, tiebreaker="dense")).astype(np.int64)
    owners = owners_of(lengths_of(lists))
    _, kept = np.unique(owners << 32 | ranks, return_index=True)
    kept = kept[to_numpy(pc.not_equal(strings, ""))[kept]]
    return nest(strings.take(kept), np.bincount(owners[kept], minlength=len(lists)))


def take(values: Arrow, positions: Ints) -> Arrow:
    """`values.take`, with no copy where the positions are consecutive."""
    count = len(positions)
    if count and positions[-1] - positions[0] == count - 1 and (count < 3 or (positions[1:] > positions[:-1]).all()):
        first = int(positions[0])
        if 0 <= first <= len(values) - count:
            return values if count == len(values) else values.slice(first, count)
    return values.take(positions)


def pick(values: pa.Array, positions: Ints) -> pa.Array:
    """`values` at `positions`, and null where a position is negative."""
    is_null = positions < 0
    if len(positions) and not is_null.any():
        return take(values, positions)
    return values.take(pa.array(positions, pa.int64(), mask=is_null))


def within(lists: pa.Array, convert: Callable[[pa.Array], Any]) -> Any:
    """Apply `convert` to all the lists' elements at once. A bad element is blamed on its list."""
    try:
        return convert(flat(lists))
    except BadValue as bad:
        bad.position = int(owners_of(lengths_of(lists))[bad.position])
        raise


def text_bytes(text: pa.Array) -> tuple[NDArray[np.uint8], Ints]:
    """The UTF-8 bytes of all the strings, end to end, and each string's count of them."""
    text = text.fill_null("") if text.null_count else text
    _, offsets, data = text.buffers()
    bounds = np.frombuffer(offsets or bytes(8), np.int64)[text.offset : text.offset + len(text) + 1]
    if not len(text):
        return np.empty(0, np.uint8), np.empty(0, np.int64)
    return np.frombuffer(data or b"", np.uint8)[bounds[0] : bounds[-1]], np.diff(bounds)


def composed(text: pa.Array) -> pa.Array:
    """In Unicode's form NFC, so that an accent is the same however it was stored."""
    if text_bytes(text)[0].max(initial=0) < 0xCC:  # Nothing below U+0300 changes.
        return text
    coded = text.dictionary_encode()  # Arrow's own function leaves NFC decomposed in some releases.
    distinct = [unicodedata.normalize("NFC", value) for value in coded.dictionary.to_pylist()]
    return pa.array(distinct, pa.large_string()).take(coded.indices)
