"""Train recurrent sequence models where the data already lives, in Spark."""

from typing import Any

from sparkseq.errors import InputError, SparkseqError
from sparkseq.importing import import_quickly as _import_quickly

__version__ = "0.1.0"
__all__ = ["InputError", "Model", "SequenceEstimator", "SequenceModel", "SparkseqError", "fit", "load"]

# Imported on first use, so that an executor that only prepares data never waits for torch,
# and a server that only predicts never needs Spark.
_LAZY = {
    "Model": "sparkseq.inference.model",
    "fit": "sparkseq.job.fit",
    "load": "sparkseq.inference.model",
    "SequenceEstimator": "sparkseq.spark.ml.estimator",
    "SequenceModel": "sparkseq.spark.ml.model",
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module 'sparkseq' has no attribute '{name}'")
    return getattr(_import_quickly(_LAZY[name]), name)
