"""A rank's process: it reads its order from standard input, and answers on standard output in lines of JSON."""

import ctypes
import faulthandler
import gc
import json
import os
import signal
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, NoReturn, TextIO

from sparkseq.distributed.heartbeats import beat
from sparkseq.distributed.milestones import Milestones, SetUpFault
from sparkseq.distributed.rank_info import RankInfo
from sparkseq.errors import TransientError, to_report
from sparkseq.worker.launch_spec import LaunchSpec

_PR_SET_PDEATHSIG = 1
_GRACE_SECONDS = 3
"""When the network is cut, rank 0 knows better who was lost, so it gets to speak first."""


def _say(answer: TextIO, **what: Any) -> None:
    answer.write(json.dumps(what) + "\n")
    answer.flush()


def _end(answer: TextIO, **outcome: Any) -> NoReturn:
    _say(answer, **outcome)
    os._exit(0)  # A backend's exit hooks would wait for ranks that may be gone.


def _exit_with_parent() -> None:
    """The parent holds the other end of standard input, so however it ends, this process ends too."""
    os.read(sys.stdin.fileno(), 1)
    os._exit(1)


def _stay_in_touch(rank_info: RankInfo, milestones: Milestones, answer: TextIO) -> None:
    where = f"{rank_info.rendezvous.host}:{rank_info.rendezvous.port}"
    try:
        line = rank_info.rendezvous.line_to_monitor(rank_info.rank, rank_info.timeout + _GRACE_SECONDS)
        with suppress(ConnectionError):  # Rank 0's task has ended, and says why.
            if verdict := beat(line, milestones.passed):
                _end(answer, error=to_report(verdict))
    except OSError as error:
        _end(
            answer, error=to_report(TransientError(f"{rank_info.who} gets no answer from rank 0 at {where}: {error}."))
        )


def _work_for(launch_spec: LaunchSpec) -> Callable[[LaunchSpec, RankInfo, Milestones], Any]:
    from sparkseq.worker import checkup, rank, trials  # Only now: torch takes seconds to import.

    if launch_spec.checkup:
        return checkup.examine
    return trials.train if launch_spec.is_search else rank.train


def main() -> None:
    if sys.platform == "linux":  # It ends even a process that is stopped, or stuck with the interpreter's lock.
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    answer = os.fdopen(os.dup(sys.stdout.fileno()), "w")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    faulthandler.enable(all_threads=False)
    launch_spec, rank_info = LaunchSpec.model_validate_json(input()), RankInfo.model_validate_json(input())
    milestones = Milestones(lambda step: _say(answer, step=step))
    for target in (_exit_with_parent, partial(_stay_in_touch, rank_info, milestones, answer)):
        threading.Thread(target=target, daemon=True).start()
    try:
        gc.disable()  # The collector would go through torch's objects again and again, and free none of them.
        work = _work_for(launch_spec)
        gc.freeze()
        gc.enable()
        _end(answer, result=work(launch_spec, rank_info, milestones))
    except SetUpFault as fault:
        _end(answer, fault=str(fault))
    except Exception as error:
        _end(answer, error=to_report(error))


if __name__ == "__main__":
    main()
