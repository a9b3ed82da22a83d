"""Each rank runs in a process of its own, started by its Spark task.

Spark forks its Python workers and reuses them, while Horovod, CUDA and OpenMP each keep state that
survives neither. A fresh process also takes allocator settings, and a crash in it can be reported.
"""

import base64
import json
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress

from sparkseq.errors import PeerError, SparkseqError, from_report, to_report
from sparkseq.training.place import Place

# By default glibc maps and unmaps each large tensor afresh, and every step pays for the page faults.
_ALLOCATOR = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(1 << 30)}
_PEER_GRACE_SECONDS = 5


def run_rank(output: str, place: Place, own_layers: bytes = b"") -> None:
    """Train one rank to the end, and raise here whatever stopped it."""
    threads = {"OMP_NUM_THREADS": str(place.threads), "MKL_NUM_THREADS": str(place.threads)}
    environment = _ALLOCATOR | os.environ | threads | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
    command = [sys.executable, "-P", "-m", __name__, output, place.model_dump_json()]
    pipe = subprocess.PIPE
    with (
        tempfile.TemporaryFile("w+", errors="replace") as log,
        subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=log, env=environment) as child,
    ):
        assert child.stdin
        assert child.stdout
        with suppress(BrokenPipeError):  # It has died, which is reported below.
            child.stdin.write(base64.b64encode(own_layers) + b"\n")
            child.stdin.flush()
        outcome = child.stdout.readline()
        if not outcome:
            status = child.wait()
            log.seek(0)
            how = f"was killed by {signal.Signals(-status).name}" if status < 0 else f"exited with {status}"
            hint = " It may have run out of memory." if status == -signal.SIGKILL else ""
            raise SparkseqError(f"rank {place.rank} {how}.{hint}\n{log.read()[-2000:]}".strip())
    if report := json.loads(outcome):
        error = from_report(report)
        if isinstance(error, PeerError):
            time.sleep(_PEER_GRACE_SECONDS)  # Spark reports the first failure, which should be the cause.
        raise error


def _exit_with_parent() -> None:
    """The parent holds the other end of standard input, so however it ends, this process ends too."""
    os.read(sys.stdin.fileno(), 1)
    os._exit(1)


def _main(output: str, place: str) -> None:
    outcome = os.fdopen(os.dup(sys.stdout.fileno()), "w")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    own_layers = base64.b64decode(sys.stdin.buffer.readline())
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    report = None
    try:
        from sparkseq.training.rank import train

        train(output, Place.model_validate_json(place), own_layers)
    except Exception as error:
        report = to_report(error)
    print(json.dumps(report), file=outcome, flush=True)
    os._exit(0)  # A backend's exit hooks would wait for ranks that may be gone.


if __name__ == "__main__":
    _main(*sys.argv[1:])
