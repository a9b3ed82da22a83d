"""`doctor --cluster`: trying on the real executors, in seconds, all that a run will need of them."""

import json
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

import torch
from pyspark.sql import SparkSession

from sparkseq import ownership
from sparkseq.distributed.hints import OPEN_PORTS
from sparkseq.errors import InputError, SparkseqError
from sparkseq.spark import cluster
from sparkseq.spark.failures import translated
from sparkseq.spark.frames import spark_schema
from sparkseq.spark.installation import release
from sparkseq.spark.io import paths
from sparkseq.spark.launch import inventory
from sparkseq.spark.launch.background import collecting, is_done
from sparkseq.spark.launch.launcher import rank_stage
from sparkseq.spark.launch.worker_stage import worker_stage
from sparkseq.spark.probe import QUIET_SECONDS, Probe
from sparkseq.storage import Folder
from sparkseq.worker.launch_spec import LaunchSpec

_EXECUTOR_SECONDS = 120
"""For a cluster manager to start the executors."""
_STEP_SECONDS = 45
_TIMEOUT_SECONDS = 15
"""In place of `train.timeout_seconds`."""
_NO_EXECUTOR = "no executor has run a task after {}.\nCheck that a host has the cores, memory and GPUs for one."


class Finding(NamedTuple):
    status: str
    part: str
    detail: str


def examine(spark: SparkSession, output: str | None, workers: int | None) -> Iterator[Finding]:
    """Each finding as soon as it is known. Only workers that do not start end it early."""
    if cluster.is_this_machine(spark):
        yield Finding("warning", "Cluster", "only this machine is checked. For a cluster, submit jobs/doctor.py to it.")
    try:
        workers, hosts = _workers_and_hosts(spark, workers)
    except SparkseqError as error:
        yield Finding("failed", "Workers", str(error))
        return
    threads = cluster.threads_per_worker(spark, workers)
    where = f"{len(hosts)} host(s) of {spark.conf.get('spark.master', None) or 'the server'}, Spark {spark.version}"
    yield Finding("ok", "Workers", f"{workers}, with {threads} core(s) each, on {where}")
    yield from compare_versions(inventory.installed(), hosts)
    yield _store(spark, output, workers)
    yield from _sums(spark, workers, has_horovod=all(versions["Horovod"] for versions in hosts.values()))


def _in_time(spark: SparkSession, action: Callable[[], Any], seconds: float, late: str) -> Any:
    """`late` is the error after `seconds`, with `{}` for them."""
    with translated("the check"), collecting(spark, action) as result:
        if not is_done(result, seconds):
            raise SparkseqError(late.format(f"{seconds:g} s"))
        return result.result()


def _workers_and_hosts(spark: SparkSession, workers: int | None) -> tuple[int, dict[str, dict[str, str | None]]]:
    """The number of workers, and what each of their hosts has installed."""
    cluster.check_settings(spark, workers or 1, "--workers")
    _in_time(spark, spark.range(1, numPartitions=1).collect, _EXECUTOR_SECONDS, _NO_EXECUTOR)
    if workers and not (cluster.local_threads(spark) or cluster.promises_executors(spark)):
        _wait_for_room(spark, workers)
    slots = workers or _slots(spark)
    hosts = _inventories(spark, slots)
    if not workers and (now := _slots(spark)) > slots:  # More executors have started meanwhile.
        return now, _inventories(spark, now)
    return slots, hosts


def _wait_for_room(spark: SparkSession, workers: int) -> None:
    """For as long as executors keep coming."""
    slots, changed = 0, time.monotonic()
    while (found := _in_time(spark, lambda: cluster.registered_slots(spark), _STEP_SECONDS, _NO_EXECUTOR)) is not None:
        if found >= workers:
            return
        if found > slots:
            slots, changed = found, time.monotonic()
        if time.monotonic() - changed > QUIET_SECONDS:
            raise cluster.too_few_slots(spark, workers, found, "--workers")
        time.sleep(1)


def _inventories(spark: SparkSession, workers: int) -> dict[str, dict[str, str | None]]:
    stage = worker_stage(spark, workers, inventory.take, spark_schema(inventory.SCHEMA))
    seconds = _EXECUTOR_SECONDS if cluster.promises_executors(spark) else _STEP_SECONDS
    late = f"{workers} workers have not run at once after {{}}.\nFree the cluster, or lower --workers. {OPEN_PORTS}"
    return {host: json.loads(versions) for host, versions in _in_time(spark, stage, seconds, late)}


def _slots(spark: SparkSession) -> int:
    """All that the executors have room for. One machine gets a worker for each GPU, or else two."""
    needed, each = cluster.worker_cores(spark), int(spark.conf.get("spark.executor.cores", None) or 0)
    if threads := cluster.local_threads(spark):
        return max(min(threads // needed, torch.cuda.device_count() or 2), 1)
    if cluster.promises_executors(spark):
        executors, each = int(spark.conf.get("spark.executor.instances", None) or 1), each or 1
    else:
        cores = _in_time(spark, lambda: cluster.registered_cores(spark), _STEP_SECONDS, _NO_EXECUTOR)
        executors, each = (cores // each, each) if each else (1, cores)
    return max(executors * min(each // needed, cluster.gpus_per_executor(spark) or each), 1)


def compare_versions(driver: dict[str, str | None], hosts: dict[str, dict[str, str | None]]) -> Iterator[Finding]:
    """A patch, or a build for another device, is no difference. The driver needs no Horovod."""

    def essence(name: str, version: str | None) -> object:
        return version if name == "sparkseq" or not version else release(version)[:2]

    findings = []
    for name, own in driver.items():
        found = {host: versions[name] for host, versions in hosts.items()}
        first, expected = next(iter(found.items())) if name == "Horovod" else ("the driver", own)
        if others := [host for host, version in found.items() if essence(name, version) != essence(name, expected)]:
            more = f" ({len(others)} hosts differ)" if len(others) > 1 else ""
            status = "failed" if name == "sparkseq" or (name != "Horovod" and not found[others[0]]) else "warning"
            detail = f"{first} has {name} {expected or 'none'}, and {others[0]} has {found[others[0]] or 'none'}{more}."
            findings.append(Finding(status, "Versions", f"{detail} Install the same on all."))
    seen = {name: sorted({versions[name] or "none" for versions in hosts.values()}) for name in driver}
    listed = ", ".join(f"{name} {' and '.join(versions)}" for name, versions in seen.items())
    yield from findings or [Finding("ok", "Versions", f"the executors have {listed}")]


def _store(spark: SparkSession, output: str | None, workers: int) -> Finding:
    if output is None:
        return Finding("absent", "Output", "not checked. Pass --output with the folder that a run will write to.")

    def check() -> Folder:
        folder = Folder.at(paths.run_folder(spark, output, "--output"))
        with _left_as_found(folder):
            _write_and_read(folder)
            found = Probe(spark, folder, "--output", for_workers=True).slots(workers, _TIMEOUT_SECONDS)
        if found < workers:
            raise SparkseqError(f"only {found} of {workers} workers wrote to {folder}.\nCheck that all can reach it.")
        return folder

    late = "the store has not answered after {}.\nCheck its address, and that the driver and the executors reach it."
    try:
        folder = _in_time(spark, check, _STEP_SECONDS, late)
    except (SparkseqError, OSError) as error:
        return Finding("failed", "Output", str(error))
    return Finding("ok", "Output", f"the driver and the workers read and write {folder}")


def _write_and_read(folder: Folder) -> None:
    try:
        with ownership.scratch(folder) as scratch:
            scratch.write("trial", b"trial", durable=False)
            is_kept = scratch.names() == ["trial"] and scratch.read("trial") == b"trial"
    except OSError as error:
        raise InputError(f"the driver cannot write to {folder}: {error}\nGive it access, or choose another.") from None
    if not is_kept:
        raise InputError(f"{folder} does not give back what the driver wrote.\nChoose another store.")


@contextmanager
def _left_as_found(folder: Folder) -> Iterator[None]:
    """Removes the folders that writing in `folder` has made, if they are empty."""
    missing: list[Folder] = []
    with suppress(OSError):  # The first write meets it again, and explains it.
        while folder.name and not folder.has():
            missing.append(folder)
            folder = folder.parent
    try:
        yield
    finally:
        with suppress(OSError):
            for made in missing:
                made.remove("")


def _sums(spark: SparkSession, workers: int, has_horovod: bool) -> Iterator[Finding]:
    """`auto` takes Horovod if it can, and else says why not. Then it has tried torch already."""
    no_horovod = "Run `sparkseq install-horovod` in the executors' environment; until then, torch trains."
    backends = {"auto": "Horovod", "torch": "torch"}
    if not has_horovod:
        del backends["auto"]
        yield Finding("absent", "Horovod", f"not every executor has it. {no_horovod}")
    has_devices, last_fault = False, ""
    for backend, part in backends.items():
        try:
            ranks = _try_backend(spark, workers, backend)
        except SparkseqError as error:
            cause, _, advice = str(error).partition("\n")
            yield Finding("failed", part, cause if advice == last_fault else str(error))
            last_fault = advice
            continue
        if not has_devices:
            has_devices = True
            yield from describe_devices(ranks)
        if reason := ranks[0]["why_not_horovod"]:
            yield Finding("absent", "Horovod", f"{reason}. {no_horovod}")
            yield _speed("torch", ranks)
            return
        yield _speed(part, ranks)


def _try_backend(spark: SparkSession, workers: int, backend: str) -> list[dict[str, Any]]:
    stage = rank_stage(spark, LaunchSpec(output="doctor", checkup=backend), workers, _TIMEOUT_SECONDS)
    late = "the ranks have not finished after {}.\nCheck that torch imports, and nvidia-smi answers, on every host."
    return [json.loads(outcome) for _, outcome in sorted(_in_time(spark, stage, _STEP_SECONDS, late))]


def describe_devices(ranks: list[dict[str, Any]]) -> Iterator[Finding]:
    if reason := ranks[0]["why_not_gpus"]:
        status = "failed" if any(rank["was_assigned_gpu"] for rank in ranks) else "warning"
        yield Finding(status, "Devices", f"the workers take CPUs, because {reason}.")
    else:
        kinds = Counter(rank["gpu"] or "CPU" for rank in ranks)
        yield Finding("ok", "Devices", ", ".join(f"{count} on {kind}" for kind, count in kinds.items()))
    if slow := [rank["host"] for rank in ranks if not (rank["gpu"] or rank["has_kernel"])]:
        yield Finding("warning", "Kernel", f"{slow[0]} has none, so it is slower. Run `sparkseq doctor` there.")


def _speed(part: str, ranks: list[dict[str, Any]]) -> Finding:
    first = ranks[0]
    if len(ranks) == 1:
        return Finding("ok", part, f"starts over {first['transport']}. One worker has nothing to send.")
    seconds, latency = (max(rank[key] for rank in ranks) for key in ("seconds", "latency"))
    megabytes, interfaces = first["bytes"] / 1e6, ", ".join(sorted({rank["interface"] for rank in ranks}))
    return Finding(
        "ok",
        part,
        f"{len(ranks)} ranks sum {megabytes:g} MB at {megabytes / seconds:,.0f} MB/s, "
        f"and one number in {1e3 * latency:.1f} ms ({first['transport']}, {interfaces})",
    )
