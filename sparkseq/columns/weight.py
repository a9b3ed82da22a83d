"""The weight of a target in the loss."""

import pyarrow as pa

from sparkseq.columns import arrays
from sparkseq.columns.number import Number
from sparkseq.columns.scale import Scale
from sparkseq.columns.statistics import Statistics
from sparkseq.errors import InputError


class Weight(Number):
    """Scaled to a mean of 1, so that the column's unit does not change the size of a step."""

    accepts = "numbers"

    type: str = "weight"

    def takes(self, token: pa.DataType) -> bool:
        return arrays.is_numeric(token) or pa.types.is_null(token)

    def read(self, values: pa.Array, lengths: arrays.Ints) -> pa.Array:
        weights = arrays.to_floats(values)
        arrays.refuse(
            ~(weights >= 0),
            lambda i: f"a weight is {'negative' if weights[i] < 0 else 'missing'}",
            "Give every target a weight of 0 or more.",
        )
        return values

    def fit(self, statistics: Statistics) -> Scale:
        found = statistics.moments.get(())
        if found is None or not found.mean[0]:
            raise InputError("task.weight: every weight in the training split is 0.\nThere is nothing to learn from.")
        return Scale(shape=(), mean=[0.0], deviation=[float(f"{found.mean[0]:.4g}")], has_missing=False)
