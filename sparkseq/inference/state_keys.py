"""The keys of a carried state beside those of new events, whose table may give them other types."""

from collections import Counter
from contextlib import suppress

import pyarrow as pa
import pyarrow.compute as pc

from sparkseq.columns import arrays, key_spellings, keys
from sparkseq.errors import InputError
from sparkseq.examples.rows import Rows


def find(rows: Rows, saved: Rows) -> arrays.Ints:
    """For each row, its key's row in the state, or -1."""
    for name in rows.spec.group_by:
        _check_can_meet(name, rows[name], saved[name])
    known = _joint_keys(saved, rows)
    if len(known) > 1 and len(known.unique()) < len(known):
        raise InputError("state: it has several rows for one key.\nKeep only the latest.")
    found = pc.index_in(_joint_keys(rows, saved), value_set=known)
    return arrays.to_numpy(found.fill_null(-1) if found.null_count else found)


def joined(old: pa.ChunkedArray, new: pa.ChunkedArray) -> pa.ChunkedArray:
    """A column of the new state: in the input's type if that changes no value, or else in the old state's."""
    if old.type == new.type:
        return pa.chunked_array([*old.chunks, *new.chunks])
    if not _would_round(old, new.type):
        with suppress(pa.ArrowException):
            return pa.chunked_array([_retyped(old, new.type), *new.chunks])
    return pa.chunked_array([*old.chunks, _retyped(new, old.type)])


def _would_round(column: pa.ChunkedArray, dtype: pa.DataType) -> bool:
    """Arrow refuses most casts that change a value, but not these."""
    is_narrower = pa.types.is_date(dtype) or pa.types.is_float32(dtype)
    return is_narrower and column.type != dtype and not pa.types.is_null(column.type)


def _retyped(column: pa.ChunkedArray, dtype: pa.DataType) -> pa.Array:
    values = column.combine_chunks()
    if values.type != dtype and (arrays.is_text(values.type) or arrays.is_text(dtype)):
        values = keys.spelled(values, dtype)
    return values.cast(dtype)


def _joint_keys(rows: Rows, others: Rows) -> pa.Array:
    """For each row, a value that equals that of the same key among `others`."""
    if len(rows.spec.group_by) == 1:
        own, other = (table[rows.spec.group_by[0]] for table in (rows, others))
        is_exact = pa.types.is_integer(own.type) or arrays.is_text(own.type)
        if is_exact and own.type == other.type and not (own.null_count or other.null_count):
            return own
    joint = pa.repeat(pa.scalar(b"", pa.large_binary()), len(rows))
    for name in rows.spec.group_by:
        own, other = rows[name], others[name].type
        if own.type != other:
            own = rows.spelled_key(name, other)
        elif not (pa.types.is_binary(own.type) or pa.types.is_large_binary(own.type)):
            own = own.cast(pa.large_string())
        joint = pc.binary_join_element_wise(joint, own.cast(joint.type), pa.scalar(b"\x1f", joint.type))
    return joint


def _check_can_meet(name: str, first: pa.Array, second: pa.Array) -> None:
    """A key that finds no state starts anew in silence, so spellings that cannot equal the other side's are refused."""
    if not (arrays.is_text(first.type) or arrays.is_text(second.type)):
        return
    own, others = Counter(key_spellings.count(first)), Counter(key_spellings.count(second))
    if key_spellings.are_mixed(own + others) and not any(map(key_spellings.are_mixed, (own, others))):
        raise InputError(
            f'state: "{name}" is text, with keys like 7 in one of the state and the input, and like 7.0 in the other.\n'
            "Spell them alike, or cast one of them to a number."
        )
    for text, other in ((first, second), (second, first)):
        has_numbers = arrays.is_numeric(other.type) and not pa.types.is_boolean(other.type)
        if arrays.is_text(text.type) and has_numbers and other.null_count < len(other):
            odd = text.filter(pc.invert(pc.match_substring_regex(text, keys.PLAIN_NUMBER)))
            if len(odd):
                raise InputError(
                    f'state: "{name}" is text in only one of the state and the input, and no number is "{odd[0]}".\n'
                    "Read it as one type in both."
                )
