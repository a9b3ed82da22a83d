"""Each rank runs in a process of its own, started and watched by its Spark task.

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
from contextlib import suppress
from typing import IO, Any

from sparkseq.distributed.heartbeats import RollCall, beat
from sparkseq.distributed.milestones import SetUpFault, Step
from sparkseq.distributed.rank_info import Place
from sparkseq.errors import PeerError, SparkseqError, TransientError, from_report
from sparkseq.run.lease import check_held
from sparkseq.storage import Folder
from sparkseq.worker.launch_spec import Order
from sparkseq.worker.rank_log import RankLog

# By default glibc maps and unmaps each large tensor afresh, and every step pays for the page faults.
ALLOCATOR = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(1 << 30)}
_NCCL_WARNINGS = {"NCCL_DEBUG": "WARN"}  # Its errors say no more than "unhandled system error".
_FROM_OUTSIDE = (signal.SIGKILL, signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
_PEER_GRACE_SECONDS = 5
_WATCH_SECONDS = 1


def run_rank(order: Order, place: Place, roll_call: RollCall | None = None) -> Any:
    """Run one rank to the end, and raise here whatever stopped it. Rank 0's task holds the roll call.

    Returns what a checkup found, and None after training.
    """
    logs = None if order.checkup else Folder(order.output) / "logs"
    log = RankLog(logs, order.restarts + 1, place.rank, [place.rendezvous.secret])

    def check() -> None:
        if roll_call:
            roll_call.check()
            if order.lease:  # A driver that has died may have left its stage running.
                check_held(Folder(order.output), order.lease)

    try:
        result = _result(order, place, log, check)
        while roll_call and roll_call.any_present:  # Another rank may yet get stuck on its way out.
            roll_call.check()
            time.sleep(0.02)
    except SparkseqError as error:
        if roll_call:
            roll_call.wait_for_all_to_hear()
        raise log.with_ending(error) from None
    return result


def _result(order: Order, place: Place, log: RankLog, check: Callable[[], None]) -> Any:
    try:
        try:
            return _outcome(order, place, log, check)
        except SetUpFault as fault:
            named = SparkseqError(f"set-up fault: {place.who} {fault}")
            raise _verdict_on(log.with_ending(named), place, check) from None
    except PeerError:
        for _ in range(_PEER_GRACE_SECONDS):  # Spark reports the first failure, which should be the cause.
            check()
            time.sleep(1)
        raise


def _verdict_on(fault: SparkseqError, place: Place, check: Callable[[], None]) -> SparkseqError:
    """A lost rank makes the others' set-up fail too. So the task answers for its rank until the roll call knows."""

    def news() -> str:
        check()
        return str(fault)

    with suppress(OSError):
        if verdict := beat(place.rendezvous.line_to_roll_call(place.rank, place.timeout), news):
            return verdict
    return PeerError(f"{place.who} lost rank 0 while the ranks were joining.")


def _outcome(order: Order, place: Place, log: RankLog, check: Callable[[], None]) -> Any:
    threads = {"OMP_NUM_THREADS": str(place.threads), "MKL_NUM_THREADS": str(place.threads)}
    path = {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
    environment = ALLOCATOR | _NCCL_WARNINGS | os.environ | threads | path
    # -u unbuffers C's streams too. The arguments only name it in a list of processes.
    module = [sys.executable, "-P", "-u", "-m", "sparkseq.worker.main"]
    command, pipe = [*module, f"rank-{place.rank}", str(Folder(order.output))], subprocess.PIPE
    with subprocess.Popen(command, 0, stdin=pipe, stdout=pipe, stderr=pipe, env=environment) as child:
        assert child.stdin
        assert child.stdout
        assert child.stderr
        with log.following(child.stderr):
            try:
                # These hold secrets, so they go by a pipe. If that is broken, the process has died.
                with suppress(BrokenPipeError), open(child.stdin.fileno(), "w", closefd=False) as lines:
                    print(order.model_dump_json(), place.model_dump_json(), sep="\n", file=lines)
                answer = _last_answer(child.stdout, check)
                if "result" in answer:
                    return answer["result"]
                if "error" in answer:
                    raise from_report(answer["error"])
                if "fault" in answer:
                    raise SetUpFault(answer["fault"])
                raise _death(child.wait(), answer["step"] and Step(*answer["step"]), place)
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


def _death(status: int, step: Step | None, place: Place) -> SparkseqError:
    how = f"exited with {status}." if status >= 0 else f"was killed by {signal.Signals(-status).name}."
    if step and -status not in _FROM_OUTSIDE:
        return step.fault(f"it {how}")
    if status >= 0:
        return SparkseqError(f"{place.who} {how}")
    return TransientError(f"{place.who} {how}{' It may have run out of memory.' if status == -signal.SIGKILL else ''}")
