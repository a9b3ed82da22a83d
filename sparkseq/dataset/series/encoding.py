"""A series as one encoded row. Its target stays in its own unit, since each window has a scale of its own."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkseq.columns import arrays
from sparkseq.columns.arrays import Flags, Ints
from sparkseq.columns.column import Codec
from sparkseq.columns.vocabulary import MISSING, PADDING, Vocabulary
from sparkseq.examples.series.grid import Grid
from sparkseq.examples.spec import DataSpec
from sparkseq.examples.splits import SPLITS, Cutoff

BY_PERIOD, CONSTANT = "", "constant_"
"""How the names of the columns of `numbers` and of `ids` begin."""
_EVENT_SIZE = 3
"""About what standardising makes of a flag that is set in one row of ten."""


@dataclass(frozen=True)
class Channels:
    """Where each input lies among a period's numbers and ids. All are in two arrays, so a window is two reads."""

    numbers: dict[str, slice]
    ids: list[str]

    @classmethod
    def of(cls, names: Sequence[str], codecs: Mapping[str, Codec]) -> Self:
        numbers, width = {}, 0
        for name in names:
            if not isinstance(codecs[name], Vocabulary):
                numbers[name] = slice(width, width + codecs[name].width)
                width += codecs[name].width
        return cls(numbers, [name for name in names if name not in numbers])

    @property
    def width(self) -> int:
        return max((own.stop for own in self.numbers.values()), default=0)


def channels_of(spec: DataSpec, codecs: Mapping[str, Codec]) -> dict[str, Channels]:
    """By period, with those that are known ahead first; and constant."""
    by_period = Channels.of([*spec.known_ahead, *spec.past_only], codecs)
    return {BY_PERIOD: by_period, CONSTANT: Channels.of(spec.constants, codecs)}


def encode_series(
    grid: Grid, codecs: Mapping[str, Codec], events: Sequence[str], cutoffs: Sequence[Cutoff] = ()
) -> pa.RecordBatch:
    """A row for each series. docs/formats.md describes the columns, and `SeriesLayout` the `events`."""
    bounds = dict(zip(["train", *(cutoff.split for cutoff in cutoffs)], grid.bounds(cutoffs), strict=True))
    ends = np.maximum.accumulate([bounds.get(split, np.zeros_like(grid.ends)) for split in SPLITS])
    columns = {
        "length": pa.array(grid.lengths),
        "key": _key_texts(grid),
        "first_ordinal": pa.array(grid.first_ordinals),
        **{f"{split}_end": pa.array(own) for split, own in zip(SPLITS, ends, strict=True)},
        "target": arrays.nest(pa.array(grid.values), grid.lengths),
    }
    for prefix, channels in channels_of(grid.spec, codecs).items():
        lengths = np.ones_like(grid.lengths) if prefix == CONSTANT else grid.lengths
        for kind, names, dtype in (("numbers", channels.numbers, np.float32), ("ids", channels.ids, np.int32)):
            parts = [_encoded(grid, name, codecs[name], lengths, name in events) for name in names]
            matrix = np.concatenate([np.empty((lengths.sum(), 0), dtype), *parts], axis=1)
            columns[prefix + kind] = arrays.nest(pa.array(matrix.ravel()), lengths * matrix.shape[1])
    return pa.record_batch(columns)


def _encoded(grid: Grid, name: str, codec: Codec, lengths: Ints, is_event: bool) -> np.ndarray:
    """(periods, width), or (series, width) for a constant."""
    rows = grid.constant_rows(name) if name in grid.spec.constants else grid.row_at
    with grid.groups.rows.row_context(name, rows):
        values = grid.spec.inputs[name].read(arrays.pick(grid.groups.values(name), rows), lengths)
        encoded = arrays.to_numpy(codec.encode(values)).reshape(len(rows), codec.width)
    return _as_event(values, encoded, codec, rows[:, None] >= 0) if is_event else encoded


def _as_event(values: pa.Array, encoded: np.ndarray, codec: Codec, has_row: Flags) -> np.ndarray:
    """An empty cell is a number's 0. For a category it is the padding's id, whose embedding is 0."""
    if isinstance(codec, Vocabulary):
        return np.where(has_row & (encoded == MISSING), PADDING, encoded)
    sizes = np.nan_to_num(codec.dense(values)) / np.hypot(codec.mean, codec.deviation)
    return np.where(has_row, _EVENT_SIZE * sizes, np.nan).astype(np.float32)


def _key_texts(grid: Grid) -> pa.Array:
    """For the report."""
    keys = [own.take(grid.groups.firsts) for own in grid.groups.rows.keys]
    texts = [_as_text(own).fill_null("") for own in keys] or [pa.array([""] * len(grid), pa.large_string())]
    return pc.binary_join_element_wise(*texts, pa.scalar(", ", pa.large_string()))


def _as_text(keys: pa.Array) -> pa.Array:
    if pa.types.is_binary(keys.type) or pa.types.is_large_binary(keys.type):
        return pa.array([own and own.hex() for own in keys.to_pylist()], pa.large_string())
    return keys.cast(pa.large_string())
