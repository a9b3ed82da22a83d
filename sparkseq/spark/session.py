"""The Spark session: the cluster's if there is one, or else an embedded one."""

import importlib.util
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

import psutil
from pyspark.errors import PySparkException
from pyspark.sql import SparkSession

from sparkseq.errors import InputError, SparkseqError

JAVA_HELP = "Install Java 17 or newer: `apt install openjdk-17-jre-headless`, or `brew install openjdk@17`."

_EMBEDDED = "spark.sparkseq.embedded"


def java_version() -> int | None:
    """The major version of the Java that Spark would start."""
    home = os.environ.get("JAVA_HOME")
    java = shutil.which(Path(home, "bin", "java") if home else "java")
    said = subprocess.run([java, "-version"], capture_output=True, text=True, check=False).stderr if java else ""
    found = re.search(r'version "(?:1\.)?(\d+)', said)
    return int(found[1]) if found else None


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def get_session(workers: int = 1, verbose: bool = False) -> SparkSession:
    """The running session, the one that spark-submit or SPARK_REMOTE sets up, or an embedded one."""
    if active := SparkSession.getActiveSession():
        return active
    builder = SparkSession.builder.appName("sparkseq")
    if not verbose:
        builder = builder.config(map={"spark.log.level": "OFF", "spark.ui.showConsoleProgress": "false"})
    if {"PYSPARK_GATEWAY_PORT", "SPARK_REMOTE"} & os.environ.keys():
        return builder.getOrCreate()

    if (java_version() or 0) < 17:
        raise SparkseqError(f"Spark needs Java 17 or newer, and none was found.\n{JAVA_HELP}")
    os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
    os.environ.setdefault("SPARK_LOCAL_IP", "127.0.0.1")
    slots = max(cores(), workers)
    settings = {
        _EMBEDDED: "true",
        "spark.master": f"local[{slots}]",
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.driver.memory": f"{max(psutil.virtual_memory().total >> 32, 1)}g",  # A quarter.
        "spark.ui.enabled": "false",
        "spark.sql.session.timeZone": "UTC",
        "spark.sql.shuffle.partitions": str(4 * slots),
    }
    with nullcontext() if verbose else _children_silenced():
        return builder.config(map=dict(settings)).getOrCreate()


@contextmanager
def _children_silenced() -> Iterator[None]:
    """A process started in here, and all that it starts, writes its standard error to a scratch file."""
    original = os.dup(2)
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        os.dup2(log.fileno(), 2)
        try:
            yield
        except PySparkException as error:
            log.seek(0)
            raise SparkseqError(f"Spark did not start: {error}\n{log.read()[-2000:]}") from None
        finally:
            os.dup2(original, 2)
            os.close(original)


def local_threads(spark: SparkSession) -> int | None:
    """None unless Spark runs in local mode."""
    local = re.fullmatch(r"local(?:\[(\d+|\*)(?:, *\d+)?\])?", _setting(spark, "spark.master", ""))
    return None if local is None else cores() if local[1] == "*" else int(local[1] or 1)


def check_can_train(spark: SparkSession, workers: int, backend: str) -> None:
    """Refuse now what a barrier stage would refuse after the data was prepared, or after ten minutes."""
    if threads := local_threads(spark):
        slots = threads // _task_cpus(spark)
        if slots < workers:
            raise InputError(
                f"train.workers: {workers} workers must run at once, and Spark has {slots} task slot(s).\n"
                "Lower train.workers, or give Spark more cores."
            )
        if backend == "horovod" and importlib.util.find_spec("horovod") is None:
            raise InputError(
                "train.backend: Horovod is not installed.\n"
                "Run `sparkseq install-horovod`, or set train.backend to auto."
            )
    elif _setting(spark, "spark.dynamicAllocation.enabled", "false").lower() == "true":
        raise InputError(
            "Spark cannot run a barrier stage under dynamic allocation.\n"
            "Submit with --conf spark.dynamicAllocation.enabled=false."
        )


def threads_per_worker(spark: SparkSession, workers: int) -> int:
    """An embedded session shares the whole machine among its workers."""
    if _setting(spark, _EMBEDDED, ""):
        return max(cores() // workers, 1)
    return _task_cpus(spark)


def _task_cpus(spark: SparkSession) -> int:
    return max(int(float(_setting(spark, "spark.task.cpus", "1"))), 1)


def _setting(spark: SparkSession, key: str, default: str) -> str:
    return spark.conf.get(key, None) or default
