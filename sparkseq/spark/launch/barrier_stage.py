"""Training as one barrier stage, with one rank in each task."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from pyspark.sql import Row, SparkSession

from sparkseq.errors import InputError
from sparkseq.run.run_folder import PROGRESS, RunFolder
from sparkseq.spark.cluster import threads_per_worker
from sparkseq.spark.failures import translated
from sparkseq.spark.frames import spark_schema
from sparkseq.spark.launch import barrier_task
from sparkseq.spark.launch.background import collecting, is_done
from sparkseq.spark.launch.worker_stage import worker_stage
from sparkseq.worker.launch_spec import LaunchSpec


def rank_stage(spark: SparkSession, launch_spec: LaunchSpec, workers: int, timeout: float) -> Callable[[], list[Row]]:
    work = partial(barrier_task.run, launch_spec, threads_per_worker(spark, workers), timeout)
    return worker_stage(spark, workers, work, spark_schema(barrier_task.OUTCOME))


def launch(
    spark: SparkSession, launch_spec: LaunchSpec, workers: int, timeout: float, watch: Callable[[dict[str, Any]], None]
) -> None:
    """One attempt to train the run to its end.

    Its progress reaches `watch` through the run's folder, so the driver needs no port that executors can reach.
    """
    root = RunFolder(launch_spec.output).root
    root.remove(PROGRESS)
    try:
        with (
            translated("training"),
            collecting(spark, rank_stage(spark, launch_spec, workers, timeout)) as stage,
        ):
            last_look = False
            while not last_look:
                last_look = is_done(stage)
                with suppress(OSError, InputError):  # Not written yet.
                    watch(root.read_json(PROGRESS))
            stage.result()
    finally:
        with suppress(OSError):
            root.remove(PROGRESS)
