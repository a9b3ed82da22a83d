"""Train recurrent sequence models where the data already lives, in Spark."""

import gc
import sys
from importlib import import_module
from types import ModuleType
from typing import Any

from sparkseq.errors import InputError, SparkseqError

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
    return getattr(_imported(_LAZY[name]), name)


def _imported(module: str) -> ModuleType:
    """With the collector paused. It would go through torch's objects again and again, and free none of them."""
    if module in sys.modules or not gc.isenabled() or gc.get_freeze_count():
        return import_module(module)
    gc.disable()
    try:
        return import_module(module)
    finally:
        gc.freeze()  # These two move what is new into the oldest generation, without a pass over it.
        gc.unfreeze()
        gc.enable()
