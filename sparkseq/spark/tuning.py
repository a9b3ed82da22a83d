"""A search that Spark prepares, and whose trials run side by side in the tasks of one stage."""

import math
from collections.abc import Callable
from functools import cache

import torch
from pyspark.sql import SparkSession

from sparkseq.config.schema import Config
from sparkseq.job.job import Job
from sparkseq.job.observer import Observer
from sparkseq.spark import cluster
from sparkseq.spark.failures import translated
from sparkseq.spark.io import paths
from sparkseq.spark.job import spark_job
from sparkseq.spark.launch.launcher import SparkLauncher
from sparkseq.tuning.trials import Search
from sparkseq.tuning.tuner import Tuner

_ROUNDS = 4
"""By default a search has at least this many, so that later trials can learn from earlier ones."""


def tune(
    config: Config,
    spark: Callable[[], SparkSession],
    observer: Observer,
    trials: int,
    parallel: int | None = None,
    overwrite: bool = False,
) -> Search:
    """`parallel` is how many trials run at once. By default, as many as the cluster has room for."""
    spark = cache(spark)

    def job_for(own: Config) -> Job:
        return spark_job(own, spark, observer, overwrite=True)

    def launcher_for(own: Config) -> tuple[SparkLauncher, int]:
        workers = min(parallel or _room(SparkLauncher(spark, own, observer), trials), trials)
        with translated("the search"):
            cluster.check_settings(spark(), workers, "--parallel")
        return SparkLauncher(spark, own.with_keys("train", workers=workers, backend="auto"), observer), workers

    return Tuner(paths.located(spark, config), job_for, launcher_for, observer, overwrite).tune(trials)


def _room(launcher: SparkLauncher, trials: int) -> int:
    wanted = max(math.ceil(trials / _ROUNDS), 2)
    if cluster.is_this_machine(launcher.spark()) and launcher.config.train.device != "cpu":
        wanted = min(wanted, torch.cuda.device_count() or wanted)
    return launcher.room(wanted)
