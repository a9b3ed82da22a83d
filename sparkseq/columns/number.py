"""`number`: a number, a vector or an n-d frame for each token."""

from collections.abc import Callable
from typing import Literal

import numpy as np
import pyarrow as pa

from sparkseq.columns import arrays, scale
from sparkseq.columns.column import Column
from sparkseq.columns.hashing import Hashes
from sparkseq.columns.scale import Scale
from sparkseq.columns.statistics import Statistics
from sparkseq.settings import added_key

Scaling = Literal["robust", "standard"]


class Number(Column):
    accepts = "numbers, arrays of numbers or Spark ML vectors"

    type: str = "number"
    scale: Scaling = added_key("robust")
    """`standard` always takes the mean and the deviation. `robust` does too, unless heavy tails or outliers would then
    flatten the other values."""

    def takes(self, token: pa.DataType) -> bool:
        value = arrays.innermost(token)
        return arrays.is_numeric(value) or pa.types.is_null(value) or is_ml_vector(token)

    def read(self, values: pa.Array, lengths: arrays.Ints) -> pa.Array:
        return _from_ml_vectors(values) if is_ml_vector(values.type) else values

    def observe(self, values: pa.Array, statistics: Statistics) -> None:
        scale.observe(values, statistics)

    def observe_with_ids(self, values: pa.Array, ids: Callable[[], Hashes], statistics: Statistics) -> None:
        scale.observe(values, statistics, ids() if self.scale == "robust" else None)

    def fit(self, statistics: Statistics) -> Scale:
        return Scale.fit(statistics).with_quantiles(statistics)

    def fit_target(self, statistics: Statistics) -> Scale:
        return Scale.fit(statistics).without_outliers(statistics)


def is_ml_vector(dtype: pa.DataType) -> bool:
    return pa.types.is_struct(dtype) and {f.name for f in dtype} == {"type", "size", "indices", "values"}


def _from_ml_vectors(vectors: pa.Array) -> pa.Array:
    """Spark stores a dense vector (type 1) as its values, and a sparse one as size, indices and values."""
    field = dict(zip(vectors.type.names, vectors.flatten(), strict=True))
    sparse = arrays.to_numpy(field["type"].fill_null(1)) == 0
    stored = arrays.lengths_of(field["values"])
    sizes = np.where(sparse, arrays.to_numpy(field["size"].cast(pa.int64()).fill_null(0)), stored)
    positions = arrays.spans(np.zeros_like(stored), stored)
    if sparse.any():
        positions[np.repeat(sparse, stored)] = arrays.to_numpy(field["indices"].filter(sparse).flatten())
    dense = np.zeros(sizes.sum())
    dense[np.repeat(arrays.starts_of(sizes), stored) + positions] = arrays.to_numpy(field["values"].flatten())
    return arrays.nest(pa.array(dense), sizes, null=arrays.missing(vectors))
