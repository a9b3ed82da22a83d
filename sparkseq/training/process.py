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
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress

from sparkseq.errors import PeerError, SparkseqError, TransientError, from_report
from sparkseq.storage import Folder
from sparkseq.training.lease import check_held
from sparkseq.training.order import Order
from sparkseq.training.place import Place
from sparkseq.training.roll_call import RollCall

# By default glibc maps and unmaps each large tensor afresh, and every step pays for the page faults.
ALLOCATOR = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(1 << 30)}
_PEER_GRACE_SECONDS = 5
_WATCH_SECONDS = 1


def run_rank(order: Order, place: Place, roll_call: RollCall | None = None) -> None:
    """Train one rank to the end, and raise here whatever stopped it. Rank 0's task holds the roll call."""

    def check() -> None:
        if roll_call:
            roll_call.check()
            if order.lease:  # A driver that has died may have left its stage running.
                check_held(Folder(order.output), order.lease)

    if report := json.loads(_outcome(order, place, check)):
        error = from_report(report)
        # Spark reports the first failure, which should be the cause.
        for _ in range(_PEER_GRACE_SECONDS if isinstance(error, PeerError) else 0):
            check()
            time.sleep(1)
        raise error


def _outcome(order: Order, place: Place, check: Callable[[], None]) -> bytes:
    threads = {"OMP_NUM_THREADS": str(place.threads), "MKL_NUM_THREADS": str(place.threads)}
    environment = ALLOCATOR | os.environ | threads | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
    # The arguments only name it in a list of processes. The rest holds secrets, so it goes by a pipe.
    command = [sys.executable, "-P", "-m", "sparkseq.training.main", f"rank-{place.rank}", str(Folder(order.output))]
    pipe = subprocess.PIPE
    with (
        tempfile.TemporaryFile("w+", errors="replace") as log,
        subprocess.Popen(command, 0, stdin=pipe, stdout=pipe, stderr=log, env=environment) as child,
        selectors.DefaultSelector() as selector,
    ):
        assert child.stdin
        assert child.stdout
        try:
            with suppress(BrokenPipeError), open(child.stdin.fileno(), "w", closefd=False) as lines:  # It has died.
                print(order.model_dump_json(), place.model_dump_json(), sep="\n", file=lines)
            selector.register(child.stdout, selectors.EVENT_READ)
            while not selector.select(_WATCH_SECONDS):
                check()
            if outcome := child.stdout.readline():
                return outcome
            status = child.wait()
        finally:
            child.kill()
        log.seek(0)
        who, said = f"rank {place.rank}, on {place.address},", log.read()[-2000:].replace(place.rendezvous.secret, "")
    if status >= 0:
        raise SparkseqError(f"{who} exited with {status}.\n{said}".strip())
    hint = " It may have run out of memory." if status == -signal.SIGKILL else ""
    raise TransientError(f"{who} was killed by {signal.Signals(-status).name}.{hint}\n{said}".strip())
