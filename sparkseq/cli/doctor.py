"""`sparkseq doctor`."""

import os
import platform
from collections.abc import Iterator
from importlib import metadata

import torch

from sparkseq import __version__
from sparkseq.credentials import scrubbed
from sparkseq.distributed.devices import unusable_gpus
from sparkseq.errors import InputError, SparkseqError
from sparkseq.install import horovod_build
from sparkseq.nn.kernel.library import SWITCH, library

_Lines = Iterator[tuple[str, str, str]]
"""Each is a status, a part and what is so of it."""

_FAULTS = ("missing", "failed")


def examine(
    cluster: bool = False, output: str | None = None, workers: int | None = None, verbose: bool = False
) -> bool:
    """Print a line for each part, of this host or of the cluster, and return whether a job can run."""
    if not cluster:
        return all([_show(_packages()), _show(_spark()), _show(_for_training())])
    return all([_show(_packages()), _show(_spark())]) and _show(_cluster(output, workers, verbose))


def _show(lines: _Lines) -> bool:
    is_sound = True
    for status, part, detail in lines:
        print(f"{status:8}{part:10}" + scrubbed(detail).replace("\n", "\n" + " " * 18), flush=True)
        if status in _FAULTS:
            is_sound = False
    return is_sound


def _packages() -> _Lines:
    yield "ok", "Python", platform.python_version()
    yield "ok", "sparkseq", __version__
    for package in ("torch", "pyarrow", "pandas"):
        yield "ok", package, metadata.version(package)


def _spark() -> _Lines:
    """The Spark that would run: under spark-submit, or with SPARK_HOME set, that is not pip's."""
    try:
        from sparkseq.spark import installation, session
    except InputError as error:
        yield "failed", "Spark", str(error)
        return
    except ModuleNotFoundError as error:
        yield "missing", "Spark", f"{error}. Run `pip install pyspark`, or run this under spark-submit."
        return
    problem = installation.problem()
    yield "failed" if problem else "ok", "Spark", problem or installation.describe()
    if {"PYSPARK_GATEWAY_PORT", "SPARK_REMOTE"}.isdisjoint(os.environ):  # Otherwise, no Java is left to start.
        problem = session.java_problem()
        yield "missing" if problem else "ok", "Java", problem or str(session.java_version())


def _for_training() -> _Lines:
    gpu_fault = unusable_gpus()
    gpus = [] if gpu_fault else [torch.cuda.get_device_name(index) for index in range(torch.cuda.device_count())]

    if failure := horovod_build.import_failure(needs_nccl=bool(gpus)):
        yield "absent", "Horovod", f"{failure}. Run `sparkseq install-horovod`; until then, torch trains."
        if not horovod_build.has_compiler():
            yield "absent", "C++", f"Horovod's build needs a compiler. {horovod_build.COMPILER_HELP}"
    else:
        yield "ok", "Horovod", metadata.version("horovod")

    if kernel := library():
        yield "ok", "Kernel", f"compiled, {kernel.variant}; {'also' if library(bfloat16=True) else 'none'} for bfloat16"
    elif os.environ.get(SWITCH) == "off":
        yield "absent", "Kernel", f"{SWITCH} is off, so the layers take the slower torch path."
    else:
        hint = "Install sparkseq again with g++ at hand"
        yield "absent", "Kernel", f"no build loads here, so the layers take the slower torch path. {hint}."

    if gpu_fault:
        yield "warning", "GPU", f"this host has one that training cannot use: {gpu_fault}."
    else:
        yield "ok" if gpus else "absent", "GPU", ", ".join(gpus) or "torch finds none, so training uses the CPU."


def _cluster(output: str | None, workers: int | None, verbose: bool) -> _Lines:
    from sparkseq.spark.failures import translated
    from sparkseq.spark.launch import checkup
    from sparkseq.spark.session import get_session

    try:
        with translated("the check"):
            spark = get_session(workers or 2, verbose, barriers=True, quiet=not verbose)
            yield from checkup.examine(spark, output, workers)
    except SparkseqError as error:
        yield "failed", "Cluster", str(error)
