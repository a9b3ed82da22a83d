"""The table that the trees read: all that the members do, but for the encoder's output."""

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from sparkseq.columns.vocabulary import MISSING, Vocabulary
from sparkseq.dataset.preprocessor import Preprocessor
from sparkseq.dataset.tabular import ranked_features, values_of


class TreeFeatures:
    def __init__(self, preprocessor: Preprocessor, some_rows: pa.RecordBatch) -> None:
        self._preprocessor = preprocessor
        spec, codecs = preprocessor.spec, preprocessor.codecs
        words = [name for name in spec.inputs if not spec.is_aligned(name) and isinstance(codecs[name], Vocabulary)]
        self.left_out = [name for name in words if values_of(some_rows, preprocessor, name) is None]
        """The texts and sets that describe an example. They have no single id."""
        self._categories = [name for name in words if name not in self.left_out]
        self.width = self.of(some_rows).shape[1]
        self.categorical = list(range(self.width - len(self._categories), self.width))

    def of(self, encoded: pa.RecordBatch) -> NDArray[np.float32]:
        """(rows, width), with NaN for a missing value."""
        columns = (values_of(encoded, self._preprocessor, name) for name in self._categories)
        ids = (np.where(own == MISSING, np.nan, own) for own in columns if own is not None)
        return np.concatenate([ranked_features(encoded, self._preprocessor), *ids], axis=1, dtype=np.float32)
