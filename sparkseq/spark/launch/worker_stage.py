"""A stage whose tasks are workers: each has a worker's cores and GPU, which may be more than other tasks have."""

from collections.abc import Callable

from pyspark.resource import ResourceProfileBuilder, TaskResourceRequests
from pyspark.sql import DataFrame, Row, SparkSession
from pyspark.sql.types import StructField, StructType

from sparkseq.spark import cluster, executor, versions
from sparkseq.spark.frames import map_batches, numbered_columns


def worker_stage(
    spark: SparkSession, workers: int, work: versions.Work, schema: StructType, barrier: bool = True
) -> Callable[[], list[Row]]:
    """An action with one task for each worker."""
    return as_workers(spark.range(workers, numPartitions=workers), work, schema, barrier)


def as_workers(tasks: DataFrame, work: versions.Work, schema: StructType, barrier: bool) -> Callable[[], list[Row]]:
    """An action that runs `work` on each partition, as `map_batches` does, and gives the rows that it yields."""
    spark = tasks.sparkSession
    if barrier:
        versions.end_barrier_timers_at_exit()
    if not cluster.needs_profile(spark):
        return map_batches(tasks, work, schema, barrier).collect
    requests = TaskResourceRequests().cpus(cluster.worker_cores(spark))
    if cluster.gpus_per_executor(spark):
        requests = requests.resource("gpu", 1)
    profile = ResourceProfileBuilder().require(requests).build
    numbered = StructType([StructField(f"c{i}", field.dataType) for i, field in enumerate(schema)])
    collect = versions.with_profile(
        numbered_columns(tasks), executor.PartitionFunction(work, tasks.columns), numbered, barrier, profile
    )
    return lambda: [Row(*schema.names)(*row) for row in collect()]
