"""Asking the executors, before they spend any time, whether they can do the job.

A few tasks each look for a file that the driver has just written, leave one of their own, and wait. So the driver
learns whether the folder is shared and how many tasks can run at once, with no SparkContext, and without a barrier
stage, which says that it cannot start only after ten minutes.
"""

import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from pyspark.sql import DataFrame, Row, SparkSession

from sparkseq import __version__, ownership
from sparkseq.errors import InputError
from sparkseq.spark import cluster, executor
from sparkseq.spark.failures import translated
from sparkseq.spark.frames import map_batches, spark_schema
from sparkseq.spark.launch.background import collecting, is_done
from sparkseq.spark.launch.worker_stage import as_workers
from sparkseq.spark.versions import Work
from sparkseq.storage import Folder
from sparkseq.worker.requirements import Requirements

QUIET_SECONDS = 15
"""Executors that start together answer within this time of each other."""
_NOTICE_SECONDS = 20


@dataclass(frozen=True)
class Probe:
    spark: SparkSession
    folder: Folder
    key: str = "output"
    """What the user calls the folder."""
    backend: str = "auto"
    device: str = "auto"
    say: Callable[[str], None] = print
    for_workers: bool = False
    """Whether a slot is a worker's, with its cores and its GPU, or any task's."""

    def slots(self, wanted: int = 1, patience: float = 300, expect_more: bool = False) -> int:
        """How many tasks, up to `wanted`, can run at once. Raises if an executor lacks anything.

        It waits for `patience` seconds while there is no executor, or more are expected.
        """
        needs = Requirements(__version__, self.backend, self.device)
        if cluster.is_this_machine(self.spark):
            if problem := needs.unmet():
                raise InputError(problem)
            return wanted
        # One task for each worker, and one for each core so that every executor is asked.
        tasks = self.spark.range(wanted, numPartitions=wanted).union(self.spark.range(1 << 10))
        with ownership.scratch(self.folder) as scratch:
            answer = partial(executor.answer_probe, scratch, self.key, needs)
            scratch.write(executor.CALL, b"", durable=False)
            with translated(self.key), collecting(self.spark, self._action(tasks, answer)) as rows:
                expect_more = expect_more or cluster.promises_executors(self.spark)
                present = self._count(scratch, lambda: is_done(rows), wanted, patience, expect_more)
                scratch.write(executor.DISMISSAL, b"", durable=False)
                if is_done(rows, QUIET_SECONDS) and (problems := rows.result()):
                    raise InputError(problems[0][0])
                if 0 < present < wanted and (cluster.registered_slots(self.spark) or 0) >= wanted:
                    return wanted  # Other jobs hold the rest, and a barrier stage waits for those.
                return present

    def _action(self, tasks: DataFrame, answer: Work) -> Callable[[], list[Row]]:
        schema = spark_schema(executor.PROBLEM)
        if self.for_workers:
            return as_workers(tasks, answer, schema, False)
        return map_batches(tasks, answer, schema).collect

    def _count(
        self, scratch: Folder, ended: Callable[[], bool], wanted: int, patience: float, expect_more: bool
    ) -> int:
        present, began = 0, time.monotonic()
        changed = noticed = began
        while present < wanted and not ended():
            now = time.monotonic()
            if (found := min(len((scratch / executor.PRESENT).names()), wanted)) > present:
                present, changed = found, now
            deadline = changed + QUIET_SECONDS if present and not expect_more else began + patience
            if now > deadline:
                break
            if now - noticed > _NOTICE_SECONDS and present < wanted:
                self.say(f"Waiting for executors: {present} of {wanted} task slot(s) are ready.")
                noticed = now
        return present
