"""What a session's settings say of its cluster. It asks only `spark.conf`, which Spark Connect has too."""

import re

from pyspark.sql import SparkSession
from pyspark.sql import functions as F

from sparkseq.errors import InputError
from sparkseq.spark.installation import release
from sparkseq.spark.session import EMBEDDED, cores

_WORKER_CORES = "spark.sparkseq.worker.cores"


def local_threads(spark: SparkSession) -> int | None:
    """None unless Spark runs in local mode."""
    local = re.fullmatch(r"local(?:\[(\d+|\*)(?:, *\d+)?\])?", _setting(spark, "spark.master"))
    if local is None:
        return None
    return cores() if local[1] == "*" else int(local[1] or 1)


def is_this_machine(spark: SparkSession) -> bool:
    """Whether the tasks are known to have this program's files. A Connect server may be local, and yet elsewhere."""
    return bool(local_threads(spark)) and not is_connect(spark)


def is_connect(spark: SparkSession) -> bool:
    return type(spark).__module__.startswith("pyspark.sql.connect")


def is_deployed(spark: SparkSession) -> bool:
    """Whether this program runs on one of the cluster's hosts, in cluster deploy mode."""
    return not is_connect(spark) and _setting(spark, "spark.submit.deployMode") == "cluster"


def check_settings(spark: SparkSession, workers: int, key: str = "train.workers") -> None:
    """Refuse now what a barrier stage would refuse after the data was prepared, or after ten minutes."""
    if not local_threads(spark) and _setting(spark, "spark.dynamicAllocation.enabled").lower() == "true":
        raise InputError(
            "Spark cannot run a barrier stage under dynamic allocation.\n"
            "Submit with --conf spark.dynamicAllocation.enabled=false."
        )
    if needs_profile(spark) and not _allows_profiles(spark):
        raise InputError(
            f"{_WORKER_CORES}: Spark {spark.version} on this cluster cannot give one stage's tasks more cores.\n"
            f"Set spark.task.cpus={worker_cores(spark)} in its place."
        )
    if (slots := most_slots(spark)) is not None and slots < workers:
        raise too_few_slots(spark, workers, slots, key)


def too_few_slots(spark: SparkSession, workers: int, slots: int, key: str = "train.workers") -> InputError:
    each = worker_cores(spark)
    setting = "spark.task.cpus" if _task_cpus(spark) > 1 else _WORKER_CORES
    size, to_lower = (f" of {each} cores", f"{key} or {setting}") if each > 1 else ("", key)
    return InputError(
        f"{key}: {workers} workers must run at once, and Spark has {slots} task slot(s){size}.\n"
        f"Lower {to_lower}, or give Spark more cores, and more GPUs if each task takes one."
    )


def promises_executors(spark: SparkSession) -> bool:
    """Whether more may be on their way, since a cluster manager starts as many as were asked for."""
    is_managed = _setting(spark, "spark.master").startswith(("yarn", "k8s"))
    return is_managed and bool(_setting(spark, "spark.executor.instances"))


def registered_cores(spark: SparkSession) -> int:
    """Spark cuts a range into a partition for each core. Asking for the last takes one task, and no shuffle."""
    ((count,),) = spark.range(1 << 16).select(F.spark_partition_id() + 1).tail(1)
    return int(count)


def registered_slots(spark: SparkSession) -> int | None:
    """Free or busy, where cores alone decide them."""
    if any(_setting(spark, key) for key in _HIDE_THE_CORES):
        return None
    return registered_cores(spark) // worker_cores(spark)


def threads_per_worker(spark: SparkSession, workers: int) -> int:
    """An embedded session shares the whole machine among its workers."""
    return max(cores() // workers, 1) if _setting(spark, EMBEDDED) else worker_cores(spark)


def worker_cores(spark: SparkSession) -> int:
    """A command that names `spark.task.cpus` or `spark.executor.cores` wins over the property files' worker."""
    if (each := _task_cpus(spark)) > 1 or not (given := _setting(spark, _WORKER_CORES)):
        return each
    if not (given.isdecimal() and int(given)):
        raise InputError(f'{_WORKER_CORES}: expected a number of cores, got "{given}".')
    return min(int(given), int(_setting(spark, "spark.executor.cores") or given))


def gpus_per_executor(spark: SparkSession) -> int:
    return int(_setting(spark, "spark.executor.resource.gpu.amount") or 0)


def needs_profile(spark: SparkSession) -> bool:
    """Whether a worker takes more than any task gets: more cores, or a whole GPU where tasks share one."""
    if local_threads(spark):
        return False
    shares_gpus = gpus_per_executor(spark) and float(_setting(spark, "spark.task.resource.gpu.amount") or 0) < 1
    return worker_cores(spark) != _task_cpus(spark) or bool(shares_gpus and _allows_profiles(spark))


def _allows_profiles(spark: SparkSession) -> bool:
    """Of a task's resources, without dynamic allocation."""
    master = _setting(spark, "spark.master")
    if master.startswith(("yarn", "k8s")):
        return release(spark.version) >= (3, 5, 1)
    return master.startswith(("spark://", "local-cluster"))


_HIDE_THE_CORES = (
    "spark.task.resource.gpu.amount",
    "spark.executor.resource.gpu.amount",
    "spark.default.parallelism",
    "spark.sql.leafNodeDefaultParallelism",
)
"""With any of these set, the partitions of a range do not tell how many workers can run."""


def most_slots(spark: SparkSession) -> int | None:
    if threads := local_threads(spark):
        return threads // _task_cpus(spark)
    master, cpus = _setting(spark, "spark.master"), worker_cores(spark)
    if found := re.fullmatch(r"local-cluster\[ *(\d+), *(\d+),.*", master):
        return int(found[1]) * (int(found[2]) // cpus)
    if promises_executors(spark):
        each = int(_setting(spark, "spark.executor.cores") or 1) // cpus
        return int(_setting(spark, "spark.executor.instances")) * min(each, gpus_per_executor(spark) or each)
    most = _setting(spark, "spark.cores.max")
    return int(most) // cpus if most and master.startswith("spark://") else None


def _task_cpus(spark: SparkSession) -> int:
    return max(int(float(_setting(spark, "spark.task.cpus") or 1)), 1)


def _setting(spark: SparkSession, key: str) -> str:
    return spark.conf.get(key, None) or ""
