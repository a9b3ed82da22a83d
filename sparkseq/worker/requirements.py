"""What a host needs to run a job's ranks, checked before any data is read. It imports no torch."""

import importlib.util
import socket
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass

from sparkseq import __version__


def _gpu_fault_in_new_process() -> str:
    """For a Spark worker, which will be forked and reused."""
    question = "from sparkseq.model.gpu_faults import gpu_fault; print(gpu_fault() or '', end='')"
    asked = subprocess.run([sys.executable, "-c", question], capture_output=True, text=True, check=False)
    return asked.stderr.strip()[-300:] if asked.returncode else asked.stdout


@dataclass(frozen=True)
class Requirements:
    version: str
    """The driver's."""
    backend: str
    device: str

    def unmet(self, gpu_fault: Callable[[], str | None] = _gpu_fault_in_new_process) -> str | None:
        host = socket.gethostname()
        if self.version != __version__:
            return f"the driver has sparkseq {self.version}, and {host} has {__version__}.\nInstall the same on both."
        if self.backend == "horovod" and importlib.util.find_spec("horovod") is None:
            return (
                f"train.backend: Horovod is not installed on {host}.\n"
                "Run `sparkseq install-horovod`, or set train.backend to auto."
            )
        if self.device == "cuda" and (fault := gpu_fault()):
            return f"train.device: torch finds no GPU on {host} that it can use: {fault}.\nOr set it to cpu or auto."
        return None
