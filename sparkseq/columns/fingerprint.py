"""A hash of values that is the same on every machine, in Spark and outside it.

It decides the validation split and the order of tied events, so it must never change.
"""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa

from sparkseq.columns import arrays
from sparkseq.columns.hashing import GOLDEN, Hashes, scramble
from sparkseq.columns.time import microseconds


def fingerprint(columns: Iterable[pa.Array], rows: int) -> Hashes:
    """One hash for each row. A number hashes alike at any width, and a time in any unit."""
    hashes = np.zeros(rows, np.uint64)
    for column in columns:
        hashes = scramble(hashes ^ np.where(arrays.missing(column), GOLDEN, _hash(column)))
    return hashes


def _hash(values: pa.Array) -> Hashes:
    dtype = values.type
    if arrays.is_list(dtype):
        elements = values.flatten()
        return _hash_runs(fingerprint([elements], len(elements)), arrays.lengths_of(values))
    if arrays.is_text(dtype):
        return _hash(arrays.composed(values).cast(pa.large_binary()))
    if pa.types.is_binary(dtype) or pa.types.is_large_binary(dtype):
        data, lengths = arrays.text_bytes(values.cast(pa.large_binary()).view(pa.large_string()))
        return _hash_runs(data.astype(np.uint64), lengths)
    if pa.types.is_struct(dtype):
        return fingerprint(map(arrays.widened, values.flatten()), len(values))
    if arrays.is_time(dtype):
        return _hash(microseconds(values))
    if pa.types.is_integer(dtype):
        return arrays.to_numpy(values.fill_null(0)).astype(np.uint64)
    if arrays.is_numeric(dtype):
        floats = arrays.to_numpy(values.cast(pa.float64(), safe=False))
        whole = (floats == np.floor(floats)) & (np.abs(floats) < 2.0**63)
        as_integers = np.where(whole, floats, 0).astype(np.int64)
        return np.where(whole, as_integers, floats.view(np.int64)).view(np.uint64)
    return np.zeros(len(values), np.uint64)


def _hash_runs(elements: Hashes, lengths: arrays.Ints) -> Hashes:
    positions = arrays.spans(np.ones_like(lengths), lengths).view(np.uint64)
    totals = np.concatenate([np.zeros(1, np.uint64), np.cumsum(scramble(elements + positions * GOLDEN))])
    ends = np.cumsum(lengths)
    return totals[ends] - totals[ends - lengths]
