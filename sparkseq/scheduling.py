"""Asking Linux to leave a computing thread in peace. Elsewhere, or where it refuses, these do nothing."""

import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

import psutil


@contextmanager
def polite_threads() -> Iterator[None]:
    """A thread started in here gets its full share of a core, but does not interrupt another when it wakes."""
    with ExitStack() as stack:
        if sys.platform == "linux" and os.sched_getscheduler(0) == os.SCHED_OTHER:
            with suppress(OSError):
                os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
                stack.callback(os.sched_setscheduler, 0, os.SCHED_OTHER, os.sched_param(0))
        yield


def has_spare_core(threads: int) -> bool:
    """Whether this process may use more cores than it has computing threads."""
    return sys.platform != "linux" or len(os.sched_getaffinity(0)) > threads


def keep_to_own_cores(local_rank: int, processes: int, threads: int) -> None:
    """Where a host's processes need all of its cores between them, each stays on its own, and so in its caches."""
    if sys.platform != "linux":
        return
    cores = sorted(os.sched_getaffinity(0))
    if processes * threads != len(cores):
        return
    own_cores = cores[local_rank * threads : (local_rank + 1) * threads]
    for thread in psutil.Process().threads():
        with suppress(OSError):
            os.sched_setaffinity(thread.id, own_cores)
