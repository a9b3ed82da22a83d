"""Getting a user's own layers to the executors."""

from collections.abc import Iterable

from pyspark import cloudpickle
from pyspark.sql import SparkSession
from torch import nn

from sparkseq.job import own_layers
from sparkseq.model.user_modules import is_file
from sparkseq.spark.failures import translated
from sparkseq.spark.versions import add_python_file


def ship(spark: SparkSession, modules: Iterable[str]) -> None:
    """Put the modules that are files on the executors' Python path. The others must be installed there."""
    for module in filter(is_file, modules):
        with translated(module):
            add_python_file(spark, module)


def pack_layers(encoder: nn.Module, modules: Iterable[str]) -> bytes:
    """With Spark's own copy of cloudpickle, which every executor has."""
    return own_layers.pack(encoder, modules, cloudpickle)
