"""Starting, finding and harming the processes of a test's own run."""

import os
import random
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil
import pytest

BIN = Path(sys.executable).parent


def tool(name):
    """A program that `make test` installs where it can."""
    path = os.pathsep.join([str(BIN), str(BIN.parent / "tools" / "bin"), os.environ["PATH"]])
    return shutil.which(name, path=path) or pytest.skip(f"{name} is not installed")


def spark_environment():
    """For a Spark of its own, on loopback, with this Python."""
    own = {"PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}", "PYSPARK_PYTHON": sys.executable}
    return os.environ | own | {"SPARK_LOCAL_IP": "127.0.0.1"}


def free_ports(count):
    """Below those that Linux gives to outgoing connections, one of which could take a port before its server does."""
    ports = []
    with ExitStack() as stack:
        while len(ports) < count:
            port = random.SystemRandom().randrange(20_000, 32_768)
            with suppress(OSError):
                stack.enter_context(socket.create_server(("127.0.0.1", port)))
                ports.append(port)
    return ports


class Started(subprocess.Popen):
    """A process whose output is kept. Leaving its `with` ends it, and all that it has started."""

    def __init__(self, *command, **options):
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        super().__init__(list(map(str, command)), stdout=self._log, stderr=self._log, **options)

    def __exit__(self, *exception):
        kill(self.family())
        super().__exit__(*exception)
        self._log.close()

    @property
    def said(self):
        return os.pread(self._log.fileno(), 1 << 26, 0).decode(errors="replace")

    def family(self):
        with suppress(psutil.NoSuchProcess):
            if self.poll() is None:
                return [own := psutil.Process(self.pid), *own.children(recursive=True)]
        return []

    def until(self, condition):
        """`wait_for`, but it fails at once if this process ends first."""

        def holds():
            has_ended = self.poll() is not None
            found = condition()
            assert found or not has_ended, self.said
            return found

        return wait_for(holds)

    def finish(self, status=0):
        with suppress(subprocess.TimeoutExpired):
            self.wait(900)
        assert self.returncode == status, self.said
        return self.said


def wait_for(condition, seconds=300):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)
    return found


def ranks_of(output):
    """The live processes that train one run, by rank."""
    named = [(p.info["cmdline"] or [], p) for p in psutil.process_iter(["cmdline"])]
    ours = [(line, p) for line, p in named if line[-3:-2] == ["sparkseq.worker.main"] and line[-1] == str(output)]
    return {int(line[-2].removeprefix("rank-")): process for line, process in ours}


def alive(processes):
    def is_alive(process):
        with suppress(psutil.NoSuchProcess):
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE

    return list(filter(is_alive, processes))


def kill(processes, how=signal.SIGKILL):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.send_signal(how)


@contextmanager
def paused(processes):
    """So that a short run cannot end while a test takes aim."""
    kill(processes := list(processes), signal.SIGSTOP)
    try:
        yield
    finally:
        kill(processes, signal.SIGCONT)


def in_training(run, until=wait_for):
    """The ranks of a run, once they have written one more checkpoint."""
    before = run.newest_checkpoint()
    until(lambda: run.newest_checkpoint() != before)
    ranks = ranks_of(run.root)
    assert ranks, "the run was too short to be disturbed"
    return ranks


def broken_sums(folder, backend, at, code):
    """Ranks that have the result in their path run a line of `code` as they begin their sum number `at`."""
    (folder / "sitecustomize.py").write_text(f"""
import sys
if "sparkseq.worker.main" in sys.orig_argv:
    import ctypes, itertools, os, torch
    from functools import partial
    from sparkseq.distributed import {backend}_backend as backend

    kind, sums = backend.Collective.__subclasses__()[0], itertools.count(1)

    def _begin(self, tensor, real=kind._begin):
        if next(sums) == {at}:
            {code}
        return real(self, tensor)

    kind._begin = _begin
""")
    return str(folder)
