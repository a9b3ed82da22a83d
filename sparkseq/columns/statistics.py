"""Summaries that can be gathered on any partitioning of the data, and merged."""

from dataclasses import dataclass, field
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from sparkseq.columns.sample import BottomKSample

_COUNTS = pa.schema([("key", pa.large_string()), ("count", pa.int64())])


@dataclass(frozen=True)
class Moments:
    """For each feature: its number of known values, their mean, and their summed squared deviations."""

    rows: int
    count: NDArray[np.float64]
    mean: NDArray[np.float64]
    squares: NDArray[np.float64]

    @classmethod
    def of(cls, values: NDArray[np.float64]) -> Self:
        """From (rows, features), with NaN for a missing value."""
        count = (~np.isnan(values)).sum(axis=0).astype(np.float64)
        # Measured from one of the values, so that a constant feature has exactly no spread.
        origin = np.nan_to_num(np.fmin.reduce(values, axis=0, initial=np.nan))
        mean = origin + np.nansum(values - origin, axis=0) / np.maximum(count, 1)
        return cls(len(values), count, mean, np.nansum((values - mean) ** 2, axis=0))

    def __add__(self, other: "Moments") -> "Moments":
        count = self.count + other.count
        shift = other.mean - self.mean
        share = other.count / np.maximum(count, 1)
        squares = self.squares + other.squares + shift**2 * self.count * share
        return Moments(self.rows + other.rows, count, self.mean + shift * share, squares)


@dataclass
class Statistics:
    """Counts by key, and moments and samples by the shape of the value."""

    moments: dict[tuple[int, ...], Moments] = field(default_factory=dict)
    samples: dict[tuple[int, ...], BottomKSample] = field(default_factory=dict)
    _counts: list[pa.Table] = field(default_factory=list)

    def count(self, keys: pa.Array) -> None:
        """Count each key that is not null."""
        found = pc.value_counts(keys.drop_null())
        self.add_counts(found.field("values"), found.field("counts"))

    def add(self, key: str, count: int) -> None:
        self.add_counts(pa.array([key]), pa.array([count]))

    def add_counts(self, keys: pa.Array, counts: pa.Array) -> None:
        self._counts.append(pa.table([keys.cast(pa.large_string()), counts], schema=_COUNTS))
        if len(self._counts) > 32:
            self._counts = [self.count_table()]

    def add_moments(self, shape: tuple[int, ...], moments: Moments) -> None:
        self.moments[shape] = self.moments[shape] + moments if shape in self.moments else moments

    def add_sample(self, shape: tuple[int, ...], hashes: NDArray[np.uint64], values: NDArray[np.float64]) -> None:
        found = self.samples.get(shape)
        self.samples[shape] = found.with_more(hashes, values) if found else BottomKSample.of(hashes, values)

    def count_table(self) -> pa.Table:
        """Each key once, with its total."""
        parts = pa.concat_tables([_COUNTS.empty_table(), *self._counts])
        totals = parts.group_by("key", use_threads=False).aggregate([("count", "sum")])
        return pa.table([totals["key"], totals["count_sum"]], schema=_COUNTS)

    def counts(self) -> dict[str, int]:
        """The totals, commonest first, and by key among equals."""
        table = self.count_table().sort_by([("count", "descending"), ("key", "ascending")])
        return dict(zip(table["key"].to_pylist(), table["count"].to_pylist(), strict=True))

    def quantile(self, share: float) -> int:
        """Of keys that are whole numbers. It is 0 if none was counted."""
        values, counts = np.array(sorted((int(key), count) for key, count in self.counts().items()) or [(0, 1)]).T
        return int(values[np.searchsorted(np.cumsum(counts), share * counts.sum())])
