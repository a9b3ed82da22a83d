"""How time and memory grow with the data. It needs Linux, and runs each job once."""

import json
import multiprocessing
import os
import re
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from benchmarks.speed import jobs, tables
from benchmarks.speed.measure import Options, Row, seconds
from sparkseq.dataset.buckets import choose_edges
from sparkseq.dataset.manifest import Bucket, Shard, Split
from sparkseq.dataset.plan import Plan
from sparkseq.dataset.shards import BLOCK_BYTES, SHARD_BYTES
from sparkseq.examples.row_counts import RowCounts

EVENT_ROWS, SEQUENCES, RANKS = 3_000_000, 1_000_000_000, 512
FRAME_BYTES, MEMORY_CAP = 2_000_000_000, 1_200_000_000


def measure(options: Options) -> Iterator[Row]:
    yield from (row for part in (planning, ten_times, beyond_memory) for row in part(options))


def ten_times(options: Options) -> Iterator[Row]:
    small, large = (
        submit_run(jobs.clicks(tables.events(options, rows), options.scratch / f"run-{rows}", workers=2))
        for rows in (EVENT_ROWS, 10 * EVENT_ROWS)
    )
    against = f"{EVENT_ROWS * options.scale / 1e6:g} million events"
    for name, what, target, unit in (
        ("seconds", "time of `run`", 11, "s"),
        ("driver", "the driver's memory", 1.2, "MB"),
        ("worker", "a worker's memory", 1.2, "MB"),
    ):
        note = f"{large[name]:,.0f} against {small[name]:,.0f} {unit}"
        yield Row(f"{what}, ten times the data", against, [large[name] / small[name]], target, True, note)


def beyond_memory(options: Options) -> Iterator[Row]:
    output = options.scratch / "run-frames"
    settings = {
        "data": {"train": str(tables.frames(options, FRAME_BYTES)), "validation": 0},
        "inputs": {"frames": "number"},
        "task": {"type": "classify", "target": "label"},
        "model": {"hidden": 16},
        "train": {"epochs": 1},
        "output": str(output),
    }
    peak = submit_run(settings, MEMORY_CAP)["worker"]
    size = sum(path.stat().st_size for path in output.glob("data/*.arrow"))
    note = f"{MEMORY_CAP / 1e6:,.0f} against {size / 1e6:,.0f} MB; its peak is {peak:,.0f} MB"
    yield Row("a lone worker's memory cap", "the data that it trains on", [MEMORY_CAP / size], 1, True, note)


def planning(options: Options) -> Iterator[Row]:
    with multiprocessing.get_context("spawn").Pool(1) as fresh:
        took, peak, steps = fresh.apply(_plan_an_epoch, [round(SEQUENCES * options.scale)])
    what = f"planning an epoch, {SEQUENCES * options.scale / 1e9:g} billion sequences, {RANKS} ranks"
    yield Row(f"time of {what}", "10 s", [took / 10], 1, True, f"{took:.1f} s for a rank's {steps:,} steps")
    yield Row("the memory of that", "1 GB", [peak / 1000], 1, True, f"{peak:,.0f} MB")


def _plan_an_epoch(sequences: int) -> tuple[float, float, int]:
    """Of texts with IMDB's lengths, at the benchmarks' batch for each rank."""
    random = np.random.default_rng(0)
    lengths = random.lognormal(5.42, 0.62, 1_000_000).clip(10, 2_800).astype(np.int64)
    edges = choose_edges(dict(zip(*np.unique(lengths, return_counts=True), strict=True)))
    shares = np.bincount(np.searchsorted(edges, lengths)) / len(lengths)
    count = int(4 * lengths.mean() * sequences / SHARD_BYTES) + 1
    split = Split(
        row_counts=RowCounts(read=sequences, used=sequences),
        tokens=round(lengths.mean() * sequences),
        buckets=[Bucket(total_length=edge, block_rows=BLOCK_BYTES // (4 * edge)) for edge in edges],
        shards=[Shard(file="", rows=rows) for rows in random.multinomial(sequences // count, shares, count).tolist()],
    )
    began = time.perf_counter()
    plan = Plan(split, RANKS * jobs.BATCH_TOKENS // 2, seed=0)
    rows = sum(plan.step(0, step, RANKS // 2, RANKS).size for step in range(plan.steps))
    assert abs(rows * RANKS / sequences - 1) < 0.1
    return time.perf_counter() - began, _peak_megabytes(os.getpid()), plan.steps


def submit_run(settings: dict[str, Any], cap: int | None = None) -> dict[str, float]:
    (config := Path(f"{settings['output']}.yaml")).write_text(json.dumps(settings))
    return submit("run.py", [config], config, cap)


def submit(script: str, arguments: list[Any], scratch: Path, cap: int | None = None) -> dict[str, float]:
    """A whole job, with the executor in a process of its own. The driver is its JVM and its Python together."""
    command = [Path(sys.executable).with_name("spark-submit"), "--master", "local-cluster[1,2,4096]"]
    command += ["--executor-memory", "4g", "--conf", "spark.ui.enabled=false"]
    command += [Path(__file__).parents[2] / "jobs" / script, *arguments]
    environment = os.environ | {"PYSPARK_PYTHON": sys.executable, "SPARK_LOCAL_IP": "127.0.0.1"}
    environment |= {"SPARK_WORKER_DIR": f"{scratch}.work"}
    peaks: dict[str, float] = {}

    def watch() -> None:
        log = scratch.with_suffix(".log")
        with log.open("w") as out, psutil.Popen(command, env=environment, stdout=out, stderr=out) as jvm:
            while jvm.poll() is None:
                for process in [jvm, *jvm.children(recursive=True)]:
                    with suppress(psutil.Error, OSError, IndexError):  # It has just ended.
                        role = "jvm" if process == jvm else _role(process.cmdline(), script)
                        if cap and role == "worker":
                            process.rlimit(psutil.RLIMIT_DATA, (cap, cap))
                        peaks[role] = max(peaks.get(role, 0), _peak_megabytes(process.pid))
                time.sleep(0.5)
        if jvm.returncode:
            raise SystemExit(log.read_text()[-2000:])

    took = seconds(watch)
    return {"seconds": took, "driver": peaks["jvm"] + peaks["python"], "worker": peaks.get("worker", 0)}


def _role(arguments: list[str], script: str) -> str:
    return "worker" if "sparkseq.worker.main" in arguments else "python" if script in arguments[1] else "other"


def _peak_megabytes(process: int) -> float:
    return int(re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{process}/status").read_text())[0]) * 1024 / 1e6
