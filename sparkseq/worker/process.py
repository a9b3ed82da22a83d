"""Each rank runs in a process of its own, started and watched by its task: one of Spark's, or a local thread.

Spark forks its Python workers and reuses them, while Horovod, CUDA and OpenMP each keep state that
survives neither. A fresh process also takes allocator settings, and a crash in it can be reported.
"""

import json
import os
import selectors
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import CancelledError
from contextlib import suppress
from threading import Event
from typing import IO, Any

from sparkseq.distributed.heartbeats import HeartbeatMonitor, beat
from sparkseq.distributed.milestones import Milestone, SetUpFault
from sparkseq.distributed.rank_info import RankInfo
from sparkseq.errors import PeerError, SparkseqError, TransientError, from_report
from sparkseq.run.lease import check_held
from sparkseq.storage import Folder
from sparkseq.worker.launch_spec import LaunchSpec
from sparkseq.worker.rank_log import RankLog

# By default glibc maps and unmaps each large tensor afresh, and every step pays for the page faults.
ALLOCATOR = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(1 << 30)}
_NCCL_WARNINGS = {"NCCL_DEBUG": "WARN"}  # Its errors say no more than "unhandled system error".
_FROM_OUTSIDE = (signal.SIGKILL, signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
_PEER_GRACE_SECONDS = 5
_WATCH_SECONDS = 1


def run_rank(
    launch_spec: LaunchSpec, rank_info: RankInfo, monitor: HeartbeatMonitor | None = None, cancel: Event | None = None
) -> Any:
    """Run one rank to the end, and raise here whatever stopped it. Rank 0's task holds the heartbeat monitor.

    Returns what a checkup found, and None after training. Setting `cancel` ends the rank within a second.
    """
    logs = None if launch_spec.checkup else Folder(launch_spec.output) / "logs"
    log = RankLog(logs, launch_spec.restarts + 1, rank_info.rank, [rank_info.rendezvous.secret])

    def check() -> None:
        if cancel and cancel.is_set():
            raise CancelledError
        if monitor:
            monitor.check()
            if launch_spec.lease:  # A driver that has died may have left its stage running.
                check_held(Folder(launch_spec.output), launch_spec.lease)

    try:
        result = _result(launch_spec, rank_info, log, check)
        while monitor and monitor.any_present:  # Another rank may yet get stuck on its way out.
            monitor.check()
            time.sleep(0.02)
    except SparkseqError as error:
        if monitor:
            monitor.wait_for_all_to_hear()
        raise log.with_ending(error) from None
    return result


def _result(launch_spec: LaunchSpec, rank_info: RankInfo, log: RankLog, check: Callable[[], None]) -> Any:
    try:
        try:
            return _outcome(launch_spec, rank_info, log, check)
        except SetUpFault as fault:
            named = SparkseqError(f"set-up fault: {rank_info.who} {fault}")
            raise _verdict_on(log.with_ending(named), rank_info, check) from None
    except PeerError:
        for _ in range(_PEER_GRACE_SECONDS):  # Spark reports the first failure, which should be the cause.
            check()
            time.sleep(1)
        raise


def _verdict_on(fault: SparkseqError, rank_info: RankInfo, check: Callable[[], None]) -> SparkseqError:
    """A lost rank makes the others' set-up fail too. So the task answers for its rank until the monitor knows."""

    def news() -> str:
        check()
        return str(fault)

    with suppress(OSError):
        if verdict := beat(rank_info.rendezvous.line_to_monitor(rank_info.rank, rank_info.timeout), news):
            return verdict
    return PeerError(f"{rank_info.who} lost rank 0 while the ranks were joining.")


def _outcome(launch_spec: LaunchSpec, rank_info: RankInfo, log: RankLog, check: Callable[[], None]) -> Any:
    threads = {"OMP_NUM_THREADS": str(rank_info.threads), "MKL_NUM_THREADS": str(rank_info.threads)}
    path = {"PYTHONPATH": os.pathsep.join(entry or os.curdir for entry in sys.path)}
    environment = ALLOCATOR | _NCCL_WARNINGS | os.environ | threads | path
    # -u unbuffers C's streams too. The arguments only name it in a list of processes.
    module = [sys.executable, "-P", "-u", "-m", "sparkseq.worker.main"]
    command, pipe = [*module, f"rank-{rank_info.rank}", str(Folder(launch_spec.output))], subprocess.PIPE
    with subprocess.Popen(command, 0, stdin=pipe, stdout=pipe, stderr=pipe, env=environment) as child:
        assert child.stdin
        assert child.stdout
        assert child.stderr
        with log.following(child.stderr):
            try:
                # These hold secrets, so they go by a pipe. If that is broken, the process has died.
                with suppress(BrokenPipeError), open(child.stdin.fileno(), "w", closefd=False) as lines:
                    print(launch_spec.model_dump_json(), rank_info.model_dump_json(), sep="\n", file=lines)
                answer = _last_answer(child.stdout, check)
                if "result" in answer:
                    return answer["result"]
                if "error" in answer:
                    raise from_report(answer["error"])
                if "fault" in answer:
                    raise SetUpFault(answer["fault"])
                raise _death(child.wait(), answer["step"] and Milestone(*answer["step"]), rank_info)
            finally:
                child.kill()


def _last_answer(answers: IO[bytes], check: Callable[[], None]) -> dict[str, Any]:
    """How the process ended or, if it died, the `step` of set-up that it was in."""
    answer: dict[str, Any] = {"step": None}
    with selectors.DefaultSelector() as selector:
        selector.register(answers, selectors.EVENT_READ)
        while "step" in answer:
            while not selector.select(_WATCH_SECONDS):
                check()
            if not (line := answers.readline()).endswith(b"\n"):
                break
            answer = json.loads(line)
    return answer


def _death(status: int, step: Milestone | None, rank_info: RankInfo) -> SparkseqError:
    how = f"exited with {status}." if status >= 0 else f"was killed by {signal.Signals(-status).name}."
    if step and -status not in _FROM_OUTSIDE:
        return step.fault(f"it {how}")
    if status >= 0:
        return SparkseqError(f"{rank_info.who} {how}")
    return TransientError(
        f"{rank_info.who} {how}{' It may have run out of memory.' if status == -signal.SIGKILL else ''}"
    )
