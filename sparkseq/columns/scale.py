"""Numbers, vectors and frames to standardised floats."""

import math
from typing import Literal, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from sparkseq.columns import arrays
from sparkseq.columns.statistics import Moments, Statistics
from sparkseq.settings import Settings

Shape = tuple[int, ...]

# The model computes in float32. Beyond this, a value's square overflows there.
_LARGEST = 1e18


def observe(values: pa.Array, statistics: Statistics) -> None:
    """Add numbers, or equally shaped nested lists of them, to the statistics."""
    shape = _shape_of(values)
    if shape is None:
        statistics.add("null", len(values))
    else:
        statistics.add_moments(shape, Moments.of(_dense(values, shape)))


class Scale(Settings):
    """A mean and a deviation for each feature of a value of this shape."""

    kind: Literal["scale"] = "scale"
    shape: Shape
    mean: list[float]
    deviation: list[float]
    has_missing: bool
    """Whether training saw a missing value, and so can learn what one means."""

    @classmethod
    def fit(cls, statistics: Statistics) -> Self:
        # If shapes differ the commonest stands, and `encode` names a row that has another.
        nothing = ((), Moments.of(np.empty((0, 1))))
        shape, found = max(sorted(statistics.moments.items()), key=lambda item: item[1].rows, default=nothing)
        has_missing = bool(statistics.counts().get("null") or (found.count < found.rows).any())
        mean, variance = found.mean, found.squares / np.maximum(found.count, 1)
        if len(shape) > 1:  # A frame's positions share one scale, so that a pattern looks alike anywhere.
            weight = found.count / max(found.count.sum(), 1)
            overall = weight @ mean
            variance = np.full_like(mean, weight @ (variance + (mean - overall) ** 2))
            mean = np.full_like(mean, overall)
        # Rounded, because the last digits of a sum depend on how the data was partitioned.
        deviation = np.array([float(f"{spread:.4g}") or 1.0 for spread in np.sqrt(variance)])
        step = deviation / 4096
        mean = np.where(variance > 0, np.round(mean / step) * step, mean)
        return cls(shape=shape, mean=mean.tolist(), deviation=deviation.tolist(), has_missing=has_missing)

    @property
    def width(self) -> int:
        return len(self.mean)

    def encode(self, values: pa.Array) -> pa.Array:
        """`width` float32 numbers for each value, end to end, with NaN where one is missing."""
        standard = (_dense(values, self.shape) - self.mean) / self.deviation
        return pa.array(standard.clip(-_LARGEST, _LARGEST).astype(np.float32).ravel())

    def decode(self, standard: NDArray[np.float32]) -> pa.Array:
        """(rows, width) standardised floats as values of this shape, in their own units."""
        values = pa.array((standard.astype(np.float64) * self.deviation + self.mean).ravel())
        for size in reversed(self.shape):
            values = arrays.nest(values, np.full(len(values) // size, size))
        return values


def _shape_of(values: pa.Array) -> Shape | None:
    """The commonest shape among the values, or None if none shows one."""
    if not arrays.is_list(values.type):
        return None if pa.types.is_null(values.type) else ()
    sizes = arrays.lengths_of(values)
    inner = _shape_of(values.flatten())
    return None if inner is None or not sizes.any() else (int(np.bincount(sizes[sizes > 0]).argmax()), *inner)


def _dense(values: pa.Array, shape: Shape) -> NDArray[np.float64]:
    """(rows, features), with NaN for whatever is null."""
    present = ~arrays.missing(values)
    if not present.any():
        return np.full((len(values), math.prod(shape)), np.nan)
    same_shape = "Every value of a number column must have the same shape."
    if arrays.is_list(values.type) != bool(shape):
        expected = f"{shape[0]} numbers" if shape else "one number"
        arrays.refuse(present, lambda i: f"a value is not the {expected} of the training data", same_shape)
    if not shape:
        numbers = arrays.to_numpy(values.cast(pa.float64(), safe=False))
        arrays.refuse(
            np.abs(numbers) > 1e100,
            lambda i: f"a value is {'infinite' if np.isinf(numbers[i]) else 'too large'} ({numbers[i]})",
            "Replace it with a real number, or with null to mark it missing.",
        )
        return numbers[:, None]
    sizes = arrays.lengths_of(values)
    wrong = present & (sizes != shape[0])
    arrays.refuse(wrong, lambda i: f"a value has {sizes[i]} numbers where others have {shape[0]}", same_shape)
    dense = np.full((len(values), math.prod(shape)), np.nan)
    dense[present] = arrays.within(values, lambda inner: _dense(inner, shape[1:])).reshape(present.sum(), -1)
    return dense
