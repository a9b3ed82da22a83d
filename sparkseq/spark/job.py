"""A job that Spark prepares and trains."""

from collections.abc import Callable, Mapping
from functools import cache

from pyspark.sql import DataFrame, SparkSession

from sparkseq.config.schema import Config
from sparkseq.job.job import Job
from sparkseq.job.observer import Observer
from sparkseq.job.reporter import Reporter
from sparkseq.job.small_file_engine import SmallFileEngine
from sparkseq.run.life_cycle import Flags
from sparkseq.run.run_folder import RunFolder
from sparkseq.spark.engine import SparkEngine
from sparkseq.spark.io import paths
from sparkseq.spark.launch.launcher import SparkLauncher
from sparkseq.spark.session import is_configured
from sparkseq.tracking.tracker import Tracker, check_mlflow


def spark_job(
    config: Config,
    spark: Callable[[], SparkSession],
    observer: Observer,
    overwrite: bool = False,
    dataframes: Mapping[str, DataFrame] | None = None,
) -> Job:
    """`spark` is called only when it is needed, so an embedded session starts after the checks that need none.

    `dataframes` has the tables that the caller holds as DataFrames, by their key in `data`. Where the session would
    be an embedded one, the driver prepares small files itself.
    """
    check_mlflow(config)
    spark = cache(spark)
    config = paths.located(spark, config)
    on_driver = None if dataframes or is_configured() else SmallFileEngine.of(config)
    engine = on_driver or SparkEngine(spark, config, dataframes or {}, observer)
    launcher = SparkLauncher(spark, config, observer)
    run = RunFolder(config.output)
    tracker = None
    if config.mlflow:  # Each fit of a DataFrame has a new folder, so none is ever run again.
        tracker = Tracker(run, config.mlflow, observer.say, observer.warn, is_kept=not dataframes)
    reporter = Reporter(run, observer.warn, tracker)
    return Job(config, engine, launcher, observer, Flags(overwrite=overwrite), reporter)
