"""`category`: a string, an integer or a boolean for each token."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import PositiveInt

from sparkseq import limits
from sparkseq.columns import arrays
from sparkseq.columns.column import Column
from sparkseq.columns.statistics import Statistics
from sparkseq.columns.vocabulary import Vocabulary


class Category(Column):
    """Values are compared as text, so 7 is the same category in a CSV file, in Parquet and in pandas.

    A token that holds an array of them is a bag: it is seen as the mean of their embeddings.
    """

    accepts = "strings, integers or booleans"
    verbatim = True

    type: str = "category"
    min_count: PositiveInt = 1
    """A value seen fewer times than this in training counts as unseen."""
    max_vocab: PositiveInt = limits.VOCABULARY
    """The size of the vocabulary: rarer values count as unseen. If it is not set, a column with more is refused."""

    def takes(self, token: pa.DataType) -> bool:
        value = token.value_type if arrays.is_list(token) else token
        return arrays.is_text(value) or arrays.is_numeric(value) or pa.types.is_null(value)

    def comparable(self, cells: pa.Array) -> pa.Array:
        if arrays.is_list(cells.type):
            return arrays.nest(arrays.within(cells, as_text), arrays.lengths_of(cells))
        return as_text(cells)

    def read(self, values: pa.Array, lengths: arrays.Ints) -> pa.Array:
        return self.comparable(values)

    def observe(self, values: pa.Array, statistics: Statistics) -> None:
        statistics.count(values.flatten() if arrays.is_list(values.type) else values)

    def fit(self, statistics: Statistics) -> Vocabulary:
        return Vocabulary.fit(statistics.counts(), self.min_count, self.max_vocab)

    def most_counts(self) -> int:
        return self.max_vocab + 1

    def overflows(self, statistics: Statistics) -> bool:
        """Whether it has more values than a limit that nobody chose."""
        kept = pc.sum(pc.greater_equal(statistics.count_table()["count"], self.min_count)).as_py() or 0
        return "max_vocab" not in self.model_fields_set and kept > self.max_vocab


def as_text(values: pa.Array) -> pa.Array:
    """Whole floats count as integers: pandas makes them of integers with gaps, and Spark ML of labels."""
    if pa.types.is_floating(values.type) or (pa.types.is_decimal(values.type) and values.type.scale):
        floats = arrays.to_floats(values)
        absent = arrays.missing(values)
        arrays.refuse(
            ~absent & ((floats != np.floor(floats)) | (np.abs(floats) >= 2.0**63)),
            lambda i: f"{floats[i]} is not a whole number, so it cannot be a category",
            "Treat the column as a number, or cast it to a string.",
        )
        values = pa.array(np.where(absent, 0, floats).astype(np.int64), mask=absent)
    return arrays.composed(arrays.as_type(values, pa.large_string()))
