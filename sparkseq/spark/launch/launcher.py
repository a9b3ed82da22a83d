"""The launcher that trains as one barrier stage, with one rank in each task."""

from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

import torch
from pyspark.sql import Row, SparkSession
from torch import nn

from sparkseq.config.schema import Config, TrainConfig
from sparkseq.errors import TransientError
from sparkseq.job.observer import Observer
from sparkseq.job.retry import retrying
from sparkseq.spark import cluster, user_code
from sparkseq.spark.failures import translated
from sparkseq.spark.frames import spark_schema
from sparkseq.spark.launch import barrier_task
from sparkseq.spark.launch.background import collecting
from sparkseq.spark.launch.worker_stage import worker_stage
from sparkseq.spark.probe import Probe
from sparkseq.storage import Folder
from sparkseq.worker.launch_spec import LaunchSpec

_WAIT_TIMEOUTS = 5
"""How long to wait for executors, in units of `train.timeout_seconds`."""


@dataclass(frozen=True)
class SparkLauncher:
    spark: Callable[[], SparkSession]
    config: Config
    observer: Observer

    @translated("the run")
    def check(self) -> None:
        settings = self.config.train
        cluster.check_settings(self.spark(), settings.workers)
        check_slots(self._probe(), settings.workers, settings, self.observer)

    @translated("the run")
    def room(self, wanted: int) -> int:
        """For how many workers, from one up to `wanted`."""
        cluster.check_settings(self.spark(), 1)
        wanted = min(wanted, cluster.most_slots(self.spark()) or wanted)
        return max(self._probe().slots(wanted, _WAIT_TIMEOUTS * self.config.train.timeout_seconds), 1)

    @translated("the run")
    def has_gpus(self) -> bool:
        if cluster.is_this_machine(self.spark()):
            return torch.cuda.is_available() and torch.cuda.device_count() >= self.config.train.workers
        return bool(cluster.gpus_per_executor(self.spark()))

    def ship(self, encoder: nn.Module, modules: list[str]) -> bytes:
        user_code.ship(self.spark(), modules)
        return user_code.pack_layers(encoder, modules)

    @translated("the run")
    def workers_left(self) -> int:
        """All of them, if the lost ones come back in time."""
        wanted = self.config.train.workers
        patience = _WAIT_TIMEOUTS * self.config.train.timeout_seconds
        slots = self._probe().slots(wanted, patience, expect_more=True)
        if not slots:
            raise TransientError(f"no executor has answered for {patience:g} s.")
        if slots < wanted:
            self.observer.warn(f"only {slots} of {wanted} task slots are left, so training goes on with {slots}.")
        return slots

    @contextmanager
    def start(self, launch_spec: LaunchSpec, workers: int) -> Iterator[Future[list[Row]]]:
        with translated("training"):
            stage = rank_stage(self.spark(), launch_spec, workers, self.config.train.timeout_seconds)
            with collecting(self.spark(), stage) as rows:
                yield rows

    def _probe(self) -> Probe:
        settings = self.config.train
        output = Folder(self.config.output)
        return Probe(
            self.spark(),
            output,
            backend=settings.backend,
            device=settings.device,
            say=self.observer.say,
            for_workers=True,
        )


def rank_stage(spark: SparkSession, launch_spec: LaunchSpec, workers: int, timeout: float) -> Callable[[], list[Row]]:
    work = partial(barrier_task.run, launch_spec, cluster.threads_per_worker(spark, workers), timeout)
    return worker_stage(spark, workers, work, spark_schema(barrier_task.OUTCOME))


def check_slots(probe: Probe, wanted: int, settings: TrainConfig, observer: Observer) -> None:
    """Wait for this many tasks to run at once, or raise."""
    patience = _WAIT_TIMEOUTS * settings.timeout_seconds
    slots = retrying(lambda _: probe.slots(wanted, patience), settings.retries, observer.warn)
    if slots < wanted:
        raise cluster.too_few_slots(probe.spark, wanted, slots)
