"""Where a path with no scheme leads, on a cluster whose default file system is not the driver's disk.

A table is where Spark would look for it. So is a run, unless it has a place on a disk that all hosts mount: that is
how Databricks' volumes are reached, and where the first release kept every run.
"""

from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from pyspark.sql import SparkSession

from sparkseq.config.data import LabelTable, Source, as_given
from sparkseq.config.schema import Config
from sparkseq.errors import InputError
from sparkseq.files.predictions import DONE
from sparkseq.run.run_folder import FORMAT as RUN
from sparkseq.spark.cluster import is_deployed
from sparkseq.spark.failures import translated
from sparkseq.spark.io import hadoop
from sparkseq.spark.probe import Probe
from sparkseq.spark.session import is_configured
from sparkseq.storage import Folder, absolute

T = TypeVar("T")


@translated("the default file system")
def elsewhere(spark: Callable[[], SparkSession], path: str) -> str | None:
    """The URI that Spark means by a plain path, if that is not on the driver's disk. On a laptop it starts no Spark."""
    if "://" in absolute(path) or not is_configured():
        return None
    uri = hadoop.qualified(spark(), path)
    return None if hadoop.local(uri) else uri


def model(spark: Callable[[], SparkSession], path: str) -> str:
    here = absolute(path)
    return here if "://" in here or Folder(here).has() else elsewhere(spark, path) or here


def predictions(spark: Callable[[], SparkSession], path: str) -> str:
    """Earlier ones on the driver's disk are replaced where they are, since something reads them there."""
    here = absolute(path)
    return here if "://" in here or Folder(here).has(DONE) else elsewhere(spark, path) or here


@translated("the default file system")
def run_folder(spark: SparkSession, path: str, key: str = "output") -> str:
    here = absolute(path)
    there = elsewhere(lambda: spark, path)
    if not there or Path(here, RUN.file).exists():
        return here
    is_begun = hadoop.reach(spark, there, {}).has(RUN.file)
    if not (is_begun or _goes_with_the_driver(spark, path)) and _is_mounted(spark, Path(here)):
        return here
    uri = hadoop.for_arrow(there)
    try:
        Folder(uri).has()
    except (InputError, OSError) as error:
        raise InputError(
            f"{key}: to this Spark, {as_given(path)} is {there}, where a run cannot be kept: {error}\n"
            "For a folder that all hosts mount, write file:///path."
        ) from None
    return uri


@translated("the run")
def located(spark: Callable[[], SparkSession], config: Config) -> Config:
    """With each path made whole as this Spark would. A table's keeps no host, so a run outlives a name node's name."""

    def table(given: T) -> T:
        if isinstance(given, LabelTable):
            return given.model_copy(update={"source": table(given.source)})
        if isinstance(given, Source) and given.path and is_configured() and hadoop.home(spark()):
            if there := elsewhere(spark, given.path):
                return given.model_copy(update={"path": hadoop.split(there)[1]})
            return given.model_copy(update={"path": hadoop.qualified(spark(), given.path)})
        return given

    data = config.data
    start = config.train.warm_start
    return config.model_copy(
        update={
            "data": data.model_copy(update={key: table(getattr(data, key)) for key in data.tables()}),
            "train": config.train.model_copy(update={"warm_start": model(spark, start)}) if start else config.train,
            "output": run_folder(spark(), config.output) if elsewhere(spark, config.output) else config.output,
        }
    )


def _goes_with_the_driver(spark: SparkSession, path: str) -> bool:
    """In cluster deploy mode, the working directory is deleted when the application ends."""
    return is_deployed(spark) and not as_given(path).startswith("/")


def _is_mounted(spark: SparkSession, path: Path) -> bool:
    nearest = next(folder for folder in (path, *path.parents) if folder.is_dir())
    try:
        return bool(nearest.name and Probe(spark, Folder.at(nearest)).slots())
    except (InputError, OSError):
        return False
