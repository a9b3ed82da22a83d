"""A rank's process: it reads its order from standard input, and answers on standard output with one line."""

import ctypes
import gc
import json
import os
import signal
import sys
import threading
from contextlib import suppress
from functools import partial
from typing import NoReturn, TextIO

from sparkseq.errors import TransientError, to_report
from sparkseq.training.order import Order
from sparkseq.training.place import Place
from sparkseq.training.roll_call import beat

_PR_SET_PDEATHSIG = 1
_GRACE_SECONDS = 3
"""When the network is cut, rank 0 knows better who was lost, so it gets to speak first."""


def _end(answer: TextIO, error: Exception | None) -> NoReturn:
    print(json.dumps(error and to_report(error)), file=answer, flush=True)
    os._exit(0)  # A backend's exit hooks would wait for ranks that may be gone.


def _exit_with_parent() -> None:
    """The parent holds the other end of standard input, so however it ends, this process ends too."""
    os.read(sys.stdin.fileno(), 1)
    os._exit(1)


def _stay_in_touch(place: Place, sums: list[int], answer: TextIO) -> None:
    where = f"{place.rendezvous.host}:{place.rendezvous.port}"
    try:
        line = place.rendezvous.line_to_roll_call(place.rank, place.timeout + _GRACE_SECONDS)
        with suppress(ConnectionError):  # Rank 0's task has ended, and says why.
            beat(line, lambda: sums[0])
    except OSError as error:
        who = f"rank {place.rank}, on {place.address},"
        _end(answer, TransientError(f"{who} gets no answer from rank 0 at {where}: {error}."))


def main() -> None:
    if sys.platform == "linux":  # It ends even a process that is stopped, or stuck with the interpreter's lock.
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    answer = os.fdopen(os.dup(sys.stdout.fileno()), "w")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    order, place = Order.model_validate_json(input()), Place.model_validate_json(input())
    sums = [0]
    for target in (_exit_with_parent, partial(_stay_in_touch, place, sums, answer)):
        threading.Thread(target=target, daemon=True).start()
    try:
        gc.disable()  # The collector would go through torch's objects again and again, and free none of them.
        from sparkseq.training.rank import train  # Only now: torch takes seconds to import.

        gc.freeze()
        gc.enable()
        train(order, place, on_sum=partial(sums.__setitem__, 0))
    except Exception as error:
        _end(answer, error)
    _end(answer, None)


if __name__ == "__main__":
    main()
