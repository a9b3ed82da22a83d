"""What a session's settings say of its cluster. It asks only `spark.conf`, which Spark Connect has too."""

import re

from pyspark.sql import SparkSession
from pyspark.sql import functions as F

from sparkseq.errors import InputError
from sparkseq.spark.session import EMBEDDED, cores


def local_threads(spark: SparkSession) -> int | None:
    """None unless Spark runs in local mode."""
    local = re.fullmatch(r"local(?:\[(\d+|\*)(?:, *\d+)?\])?", _setting(spark, "spark.master"))
    return None if local is None else cores() if local[1] == "*" else int(local[1] or 1)


def is_this_machine(spark: SparkSession) -> bool:
    """Whether the tasks are known to have this program's files. A Connect server may be local, and yet elsewhere."""
    return bool(local_threads(spark)) and not is_connect(spark)


def is_connect(spark: SparkSession) -> bool:
    return type(spark).__module__.startswith("pyspark.sql.connect")


def check_settings(spark: SparkSession, workers: int) -> None:
    """Refuse now what a barrier stage would refuse after the data was prepared, or after ten minutes."""
    if not local_threads(spark) and _setting(spark, "spark.dynamicAllocation.enabled").lower() == "true":
        raise InputError(
            "Spark cannot run a barrier stage under dynamic allocation.\n"
            "Submit with --conf spark.dynamicAllocation.enabled=false."
        )
    if (slots := _most_slots(spark)) is not None and slots < workers:
        raise too_few_slots(workers, slots)


def too_few_slots(workers: int, slots: int) -> InputError:
    return InputError(
        f"train.workers: {workers} workers must run at once, and Spark has {slots} task slot(s).\n"
        "Lower train.workers, or give Spark more cores, and more GPUs if each task takes one."
    )


def promises_executors(spark: SparkSession) -> bool:
    """Whether more may be on their way, since a cluster manager starts as many as were asked for."""
    is_managed = _setting(spark, "spark.master").startswith(("yarn", "k8s"))
    return is_managed and bool(_setting(spark, "spark.executor.instances"))


def registered_slots(spark: SparkSession) -> int | None:
    """Free or busy, where cores alone decide them. Spark cuts a range into a partition for each core."""
    if any(_setting(spark, key) for key in _HIDE_THE_CORES):
        return None
    return spark.range(1 << 16).select(F.spark_partition_id()).distinct().count() // _task_cpus(spark)


def threads_per_worker(spark: SparkSession, workers: int) -> int:
    """An embedded session shares the whole machine among its workers."""
    return max(cores() // workers, 1) if _setting(spark, EMBEDDED) else _task_cpus(spark)


_HIDE_THE_CORES = (
    "spark.task.resource.gpu.amount",
    "spark.default.parallelism",
    "spark.sql.leafNodeDefaultParallelism",
)


def _most_slots(spark: SparkSession) -> int | None:
    master, cpus = _setting(spark, "spark.master"), _task_cpus(spark)
    if threads := local_threads(spark):
        return threads // cpus
    if found := re.fullmatch(r"local-cluster\[ *(\d+), *(\d+),.*", master):
        return int(found[1]) * (int(found[2]) // cpus)
    if promises_executors(spark):
        each = int(_setting(spark, "spark.executor.cores") or 1) // cpus
        return int(_setting(spark, "spark.executor.instances")) * each
    most = _setting(spark, "spark.cores.max")
    return int(most) // cpus if most and master.startswith("spark://") else None


def _task_cpus(spark: SparkSession) -> int:
    return max(int(float(_setting(spark, "spark.task.cpus") or 1)), 1)


def _setting(spark: SparkSession, key: str) -> str:
    return spark.conf.get(key, None) or ""
