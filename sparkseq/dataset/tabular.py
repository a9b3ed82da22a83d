"""Encoded rows as a plain table: the columns that have one value for a whole example."""

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from sparkseq.columns import arrays
from sparkseq.dataset.history.encoding import SUMMARIES
from sparkseq.dataset.history.layout import example_numbers
from sparkseq.dataset.preprocessor import Preprocessor


def values_of(encoded: pa.RecordBatch, preprocessor: Preprocessor, name: str) -> np.ndarray | None:
    """(rows, width): a field's ids or standardised numbers. None if it has a bag, or a value for each token."""
    spec = preprocessor.spec
    if name not in spec.stored or spec.stored[name].axis != "sequence":
        return None
    values = encoded[f"c{list(spec.stored).index(name)}"].flatten()
    return None if arrays.is_list(values.type) else arrays.to_numpy(values).reshape(len(encoded), -1)


def ranked_features(encoded: pa.RecordBatch, preprocessor: Preprocessor) -> NDArray[np.float32]:
    """(rows, features): the summaries of the histories, and then the numbers that describe the examples."""
    summaries = arrays.to_numpy(encoded[SUMMARIES].flatten()).reshape(len(encoded), -1)
    numbers = (values_of(encoded, preprocessor, own) for own in example_numbers(preprocessor.spec, preprocessor.codecs))
    return np.concatenate([summaries, *(own for own in numbers if own is not None)], axis=1)
