"""What every column type provides."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import ClassVar, Literal

import numpy as np
import pyarrow as pa

from sparkseq.columns import arrays
from sparkseq.columns.hashing import Hashes
from sparkseq.columns.scale import Scale
from sparkseq.columns.statistics import Statistics
from sparkseq.columns.vocabulary import Vocabulary
from sparkseq.settings import Settings, added_key

Per = Literal["token", "sequence"]

Codec = Vocabulary | Scale
"""What a column learns from the training split: it becomes ids, or standardised floats."""


class Column(Settings, ABC):
    """A column's type and options.

    A column travels as one Arrow list per sequence, with an element per token. One that describes the
    whole sequence has a single element.
    """

    accepts: ClassVar[str]
    """The values that this type takes, in words, for error messages."""

    verbatim: ClassVar[bool] = False
    """Whether a CSV cell is taken as written, with `NA` a value like any other."""

    looks_back: ClassVar[bool] = False
    """Whether a token's encoding depends on the token before. Its `comparable` form is then an int64."""

    type: str
    per: Per | None = None
    """Whether the column has a value per token or describes the whole sequence. By default, its shape says."""
    table: Literal["events", "labels"] | None = added_key(None)
    """With a label table, which table has the column. It is needed only if both do."""
    known_ahead: bool = added_key(False)
    """For `forecast`: whether its values in the horizon are known when the forecast is made, as a planned price is."""

    def is_sequence(self, dtype: pa.DataType) -> bool:
        """Whether a cell of this type can hold a whole sequence."""
        return arrays.is_list(dtype)

    def tokens(self, cells: pa.Array) -> pa.Array:
        """Cells that each hold a sequence, as lists of tokens."""
        return cells

    def single(self, cells: pa.Array) -> pa.Array:
        """Cells that each hold the value of one token, or of one whole sequence."""
        return cells

    def comparable(self, cells: pa.Array) -> pa.Array:
        """Event rows' cells in a form that is equal whenever they mean the same, however a table types them."""
        return cells

    def identity(self, cells: pa.Array) -> pa.Array:
        """Sequence rows' cells, in the form whose hash decides their split."""
        return cells

    @abstractmethod
    def takes(self, token: pa.DataType) -> bool:
        """Whether one token's value may have this type."""

    @abstractmethod
    def read(self, values: pa.Array, lengths: arrays.Ints) -> pa.Array:
        """The tokens of sequences of these lengths, in the form that the codec observes and encodes."""

    def read_after(self, earlier: pa.Array, values: pa.Array, lengths: arrays.Ints) -> pa.Array:
        """`read`, for sequences that carry on from one `earlier` token each, as `comparable` gives it."""
        firsts = arrays.starts_of(lengths + 1)
        counts = lengths + 1
        own = arrays.spans(firsts + 1, lengths)
        joined = pa.concat_arrays([earlier, self.comparable(values)])
        return self.read(joined.take(np.argsort(np.append(firsts, own))), counts).take(own)

    @abstractmethod
    def observe(self, values: pa.Array, statistics: Statistics) -> None:
        """Add what `read` returned to the statistics."""

    def observe_with_ids(self, values: pa.Array, ids: Callable[[], Hashes], statistics: Statistics) -> None:
        """`observe`, with a way to tell the values apart that no partitioning changes."""
        self.observe(values, statistics)

    @abstractmethod
    def fit(self, statistics: Statistics) -> Codec:
        """The codec, from the statistics of the whole training split."""

    def fit_target(self, statistics: Statistics) -> Codec:
        """`fit`, for a column that the model predicts."""
        return self.fit(statistics)

    def most_counts(self) -> int:
        """How many of the largest counts in its statistics `fit` needs."""
        return 1_000
