"""The Spark session: the cluster's if there is one, or else an embedded one."""

import importlib.util
import os
import re
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path

import psutil
import pyspark
from py4j.protocol import Py4JError
from pyspark.errors import PySparkException
from pyspark.java_gateway import launch_gateway
from pyspark.sql import SparkSession

from sparkseq.errors import SparkseqError
from sparkseq.spark import installation
from sparkseq.spark.failures import translated
from sparkseq.spark.installation import check_connect
from sparkseq.spark.versions import IS_SPARK_3, JAVAS

JAVA_HELP = "Install Java 17: `apt install openjdk-17-jre-headless`, or `brew install openjdk@17`."

EMBEDDED = "spark.sparkseq.embedded"

_BARRIER_TIMEOUT = "600s"  # By default, a year.
_MASTER_SECONDS = 60
"""Spark waits this long for a standalone master, then stops in mid-start. The error that Python sees varies."""
_CONFIGURING = (
    "HADOOP_CONF_DIR",
    "PYSPARK_GATEWAY_PORT",
    "PYSPARK_SUBMIT_ARGS",
    "SPARK_CONF_DIR",
    "SPARK_HOME",
    "SPARK_REMOTE",
    "YARN_CONF_DIR",
)
_early_starts: list[threading.Thread] = []


def java_version() -> int | None:
    """The major version of the Java that Spark would start."""
    home = os.environ.get("JAVA_HOME")
    java = shutil.which(Path(home, "bin", "java") if home else "java")
    said = subprocess.run([java, "-version"], capture_output=True, text=True, check=False).stderr if java else ""
    found = re.search(r'version "(?:1\.)?(\d+)', said)
    return int(found[1]) if found else None


def java_problem() -> str | None:
    if (found := java_version()) in JAVAS:
        return None
    wanted = f"{JAVAS[0]} to {JAVAS[-1]}" if IS_SPARK_3 else f"{JAVAS[0]} or newer"
    return f"this Spark needs Java {wanted}, and {f'Java {found}' if found else 'none'} was found.\n{JAVA_HELP}"


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def is_configured() -> bool:
    """Whether a session may have other settings than ours, such as a default file system."""
    return bool(SparkSession.getActiveSession()) or any(name in os.environ for name in _CONFIGURING)


def get_session(workers: int = 1, verbose: bool = False, barriers: bool = False, quiet: bool = False) -> SparkSession:
    """The running session, the one that spark-submit or SPARK_REMOTE sets up, or an embedded one.

    With `barriers`, a submitted application that has not started yet is set up for a barrier stage. With
    `quiet`, it logs only warnings.
    """
    for thread in _early_starts:
        thread.join()
    if active := SparkSession.getActiveSession():
        return active
    if "SPARK_REMOTE" in os.environ:
        return _connected()
    if "PYSPARK_GATEWAY_PORT" in os.environ:
        return _submitted(barriers, quiet)
    return _embedded(workers, verbose)


def start_jvm_early(verbose: bool = False) -> None:
    """Start an embedded session's JVM in the background, as while torch is imported. It ends with this process.

    It runs nothing until `get_session` is called, which also reports anything that keeps it from starting.
    """

    def launch() -> None:
        with suppress(Exception):
            if not (installation.problem() or java_problem()):
                streams = {} if verbose else {"stderr": subprocess.DEVNULL}
                gateway = launch_gateway(settings, streams)  # type: ignore[no-untyped-call]
                pyspark.SparkContext._ensure_initialized(gateway=gateway)

    if _early_starts or is_configured() or pyspark.SparkContext._gateway:
        return
    _set_environment()
    settings = pyspark.SparkConf().setAll(list(_embedded_settings(1, verbose).items()))
    _early_starts.append(threading.Thread(target=launch, name="sparkseq-jvm"))
    _early_starts[0].start()


def _connected() -> SparkSession:
    check_connect(pyspark.__version__, "this pyspark")
    if not all(map(importlib.util.find_spec, ("grpc", "grpc_status", "zstandard"))):
        raise SparkseqError("Spark Connect needs its client's packages.\nRun `pip install 'pyspark[connect]'`.")
    spark = SparkSession.builder.appName("sparkseq").getOrCreate()
    check_connect(spark.version, "the server")
    return spark


def _submitted(barriers: bool, quiet: bool) -> SparkSession:
    """Unless it is `quiet`, its log, like its other settings, is the cluster's own."""
    pyspark.SparkContext._ensure_initialized()  # So that `SparkConf` has what was submitted.
    settings = pyspark.SparkConf()
    if barriers:
        settings.setIfMissing("spark.barrier.sync.timeout", _BARRIER_TIMEOUT)
        settings.set("spark.dynamicAllocation.enabled", "false")  # Spark refuses a barrier stage under it.
    if quiet:
        settings.setIfMissing("spark.log.level", "WARN")
    master, began = settings.get("spark.master", ""), time.monotonic()
    with translated(master):
        try:
            spark = SparkSession.builder.config(conf=settings).getOrCreate()
            spark.range(1)  # A session may come back with its context stopped, which shows only when it is used.
            return spark
        except (Py4JError, PySparkException) as error:
            if master.startswith("spark://") and time.monotonic() - began >= _MASTER_SECONDS:
                raise SparkseqError(
                    f"the master at {master} did not take the application.\nCheck its address, and that it runs Spark "
                    f"{pyspark.__version__}, as this spark-submit does. If not, set SPARK_HOME to the cluster's."
                ) from error
            raise


def _embedded(workers: int, verbose: bool) -> SparkSession:
    if problem := installation.problem() or java_problem():
        raise SparkseqError(problem)
    _set_environment()
    with nullcontext() if verbose else _children_silenced():
        builder = SparkSession.builder.appName("sparkseq")
        return builder.config(map=dict(_embedded_settings(workers, verbose))).getOrCreate()


def _set_environment() -> None:
    os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
    os.environ.setdefault("SPARK_LOCAL_IP", "127.0.0.1")


def _embedded_settings(workers: int, verbose: bool) -> dict[str, str]:
    slots = max(cores(), workers)
    settings = {
        EMBEDDED: "true",
        "spark.master": f"local[{slots}]",
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.driver.memory": f"{max(psutil.virtual_memory().total >> 32, 1)}g",  # A quarter.
        "spark.barrier.sync.timeout": _BARRIER_TIMEOUT,
        "spark.ui.enabled": "false",
        # Or each operation on a column asks Python for its stack, and tells it to the JVM.
        "spark.python.sql.dataFrameDebugging.enabled": "false",
        "spark.sql.session.timeZone": "UTC",
        "spark.sql.shuffle.partitions": str(4 * slots),
    }
    if not verbose:
        settings |= {"spark.log.level": "OFF", "spark.ui.showConsoleProgress": "false"}
    return settings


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
