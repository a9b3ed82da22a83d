"""Training as one barrier stage, with one rank in each task."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

from pyspark.sql import SparkSession

from sparkseq.errors import InputError
from sparkseq.spark import executor
from sparkseq.spark.failures import translated
from sparkseq.spark.frames import map_batches
from sparkseq.spark.session import threads_per_worker
from sparkseq.training.run_folder import PROGRESS, RunFolder

Watcher = Callable[[dict[str, Any]], None]

_POLL_SECONDS = 0.25


def launch(spark: SparkSession, run: RunFolder, workers: int, watch: Watcher, own_layers: bytes) -> None:
    """Train the run to its end, passing `watch` its progress as it goes."""
    ranks = spark.range(workers, numPartitions=workers)
    work = partial(executor.train, str(run.root), threads_per_worker(spark, workers), own_layers)
    with _following(run, watch), translated("training"):
        map_batches(ranks, work, ranks.schema, barrier=True).collect()


@contextmanager
def _following(run: RunFolder, watch: Watcher) -> Iterator[None]:
    """Progress comes through the run's folder, so the driver needs no port that executors can reach."""
    stopped = threading.Event()

    def follow() -> None:
        last_look = False
        while not last_look:
            last_look = stopped.wait(_POLL_SECONDS)
            with suppress(OSError, InputError):  # Not written yet.
                watch(run.root.read_json(PROGRESS))

    run.root.remove(PROGRESS)
    follower = threading.Thread(target=follow, name="sparkseq-progress", daemon=True)
    follower.start()
    try:
        yield
    finally:
        stopped.set()
        follower.join()
        run.root.remove(PROGRESS)
