"""Numbers, vectors and frames to standardised floats."""

import math
from typing import Literal, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from sparkseq.columns import arrays
from sparkseq.columns.hashing import Hashes, scramble
from sparkseq.columns.robust import Distribution, Quantiles, Trimmed
from sparkseq.columns.statistics import Moments, Statistics
from sparkseq.settings import Settings, added_key

Shape = tuple[int, ...]

# The model computes in float32. Beyond this, a value's square overflows there.
LARGEST = 1e18


def observe(values: pa.Array, statistics: Statistics, ids: Hashes | None = None) -> None:
    """Add numbers, or equally shaped nested lists of them, to the statistics. With `ids`, sample them too."""
    shape = _shape_of(values)
    if shape is None:
        statistics.add("null", len(values))
        return
    dense = _dense(values, shape)
    statistics.add_moments(shape, Moments.of(dense))
    if ids is not None:
        # Zeros are counted instead, or they would crowd a sparse column's other values out of the sample.
        sizes = np.fmax.reduce(np.abs(dense), axis=1)
        chosen = sizes > 0
        statistics.add_counts(pa.array(["zero", "sampled"]), pa.array([(sizes == 0).sum(), chosen.sum()]))
        statistics.add_sample(shape, scramble(scramble(ids[chosen]) ^ sizes[chosen].view(np.uint64)), dense[chosen])


class Scale(Settings):
    """A mean and a deviation for each feature of a value of this shape."""

    kind: Literal["scale"] = "scale"
    shape: Shape
    mean: list[float]
    deviation: list[float]
    has_missing: bool
    """Whether training saw a missing value, and so can learn what one means."""
    quantiles: dict[int, Quantiles] = added_key({})
    """By feature, for those of an input that the mean and the deviation would flatten. A frame's one is under 0."""
    bounds: dict[int, tuple[float, float]] = added_key({})
    """The same for a target: its scale is of the values within these, and training learns only from those."""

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

    def with_quantiles(self, statistics: Statistics) -> Self:
        fitted = {own: Quantiles.fit(found, self.deviation[own]) for own, found in self._sampled(statistics).items()}
        return self.model_copy(update={"quantiles": {own: fit for own, fit in fitted.items() if fit}})

    def without_outliers(self, statistics: Statistics) -> Self:
        mean = np.array(self.mean)
        deviation = np.array(self.deviation)
        bounds = {}
        for feature, found in self._sampled(statistics).items():
            if trimmed := Trimmed.fit(found, self.deviation[feature]):
                mean[self._span(feature)], deviation[self._span(feature)] = trimmed.mean, trimmed.deviation
                bounds[feature] = trimmed.bounds
        return self.model_copy(update={"mean": mean.tolist(), "deviation": deviation.tolist(), "bounds": bounds})

    def outlier_share(self, feature: int, statistics: Statistics) -> float:
        """As the sample has it, so 0 for outliers that are too rare to be in it."""
        return self._sampled(statistics)[feature].share_outside(*self.bounds[feature])

    def standard_bounds(self) -> NDArray[np.float32]:
        """(2, width): the lowest and the highest value of each feature that is no outlier, as `encode` gives them."""
        bounds = np.repeat([[-np.inf], [np.inf]], self.width, axis=1)
        for feature, own in self.bounds.items():
            bounds[:, self._span(feature)] = np.array(own)[:, None]
        return ((bounds - self.mean) / self.deviation).astype(np.float32)

    def _sampled(self, statistics: Statistics) -> dict[int, Distribution]:
        sample = statistics.samples.get(self.shape)
        counts = statistics.counts()
        if sample is None or not len(sample.values):
            return {}
        values = sample.values.reshape(-1, 1) if len(self.shape) > 1 else sample.values
        zeros = counts["zero"] / counts["sampled"] * len(values)
        return {feature: Distribution.of(own, zeros) for feature, own in enumerate(values.T)}

    def _span(self, feature: int) -> slice:
        return slice(None) if len(self.shape) > 1 else slice(feature, feature + 1)

    @property
    def width(self) -> int:
        return len(self.mean)

    @property
    def arrow_type(self) -> pa.DataType:
        """Of the elements of `encode`'s result."""
        return pa.float32()

    def describe(self) -> str:
        by_quantiles = f", {len(self.quantiles)} scaled by quantiles" if self.quantiles else ""
        return f"{self.width} feature(s){by_quantiles}"

    def encode(self, values: pa.Array) -> pa.Array:
        """`width` float32 numbers for each value, end to end, with NaN where one is missing."""
        return pa.array(self.standardised(self.dense(values)).ravel())

    def dense(self, values: pa.Array) -> NDArray[np.float64]:
        """(rows, width), in their own units."""
        return _dense(values, self.shape)

    def standardised(self, dense: NDArray[np.float64]) -> NDArray[np.float32]:
        standard = (dense - self.mean) / self.deviation
        for feature, quantiles in self.quantiles.items():
            standard[:, self._span(feature)] = quantiles.encode(dense[:, self._span(feature)])
        return standard.clip(-LARGEST, LARGEST).astype(np.float32)

    def decode(self, standard: NDArray[np.float32]) -> pa.Array:
        """(rows, width) standardised floats as values of this shape, in their own units."""
        values = pa.array(self.in_own_units(standard).ravel())
        for size in reversed(self.shape):
            values = arrays.nest(values, np.full(len(values) // size, size))
        return values

    def in_own_units(self, standard: NDArray[np.float32]) -> NDArray[np.float64]:
        scores = standard.astype(np.float64)
        values = scores * self.deviation + self.mean
        for feature, quantiles in self.quantiles.items():
            values[:, self._span(feature)] = quantiles.decode(scores[:, self._span(feature)])
        return values


def numbers_of(values: pa.Array) -> NDArray[np.float64]:
    """Of single numbers, with NaN for a null."""
    return _dense(values, ())[:, 0]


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
        numbers = arrays.to_floats(values)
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
