"""Ranks as processes on this host, with no Spark. A thread stands in for each rank's task."""

from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, as_completed
from contextlib import contextmanager
from functools import partial
from threading import Event

from sparkseq.distributed.heartbeats import HeartbeatMonitor
from sparkseq.distributed.rank_info import LOOPBACK, RankInfo
from sparkseq.distributed.rendezvous import Rendezvous
from sparkseq.worker.launch_spec import LaunchSpec
from sparkseq.worker.process import run_rank


@contextmanager
def started_ranks(launch_spec: LaunchSpec, workers: int, threads: int, timeout: float) -> Iterator[Future[None]]:
    """The future is done when all ranks are, or when the first fails. Leaving ends them, and waits for that."""
    with ThreadPoolExecutor(workers + 1) as pool, rank_tasks(launch_spec, workers, threads, timeout) as tasks:
        yield pool.submit(_first_failure, [pool.submit(task) for task in tasks])


@contextmanager
def rank_tasks(
    launch_spec: LaunchSpec, workers: int, threads: int, timeout: float
) -> Iterator[list[Callable[[], None]]]:
    """For each rank, a call that runs its process to the end. Leaving cancels those that are still running."""
    monitor = HeartbeatMonitor([LOOPBACK] * workers, timeout)
    cancel = Event()
    with Rendezvous.serve(monitor) as rendezvous:
        info_of = partial(RankInfo, hosts=monitor.hosts, rendezvous=rendezvous, threads=threads, timeout=timeout)
        try:
            yield [
                partial(run_rank, launch_spec, info_of(rank=rank), monitor if rank == 0 else None, cancel)
                for rank in range(workers)
            ]
        finally:
            cancel.set()


def _first_failure(tasks: list[Future[None]]) -> None:
    for task in as_completed(tasks):
        task.result()
