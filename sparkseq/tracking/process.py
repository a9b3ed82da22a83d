"""MLflow's client, in a process of its own.

It takes its retries from the environment, keeps state for the whole process, and cannot be interrupted. So in the
job's process it could hold up the job's exit, and would share the caller's settings and active run.
"""

import os
import signal
import subprocess
import sys
import threading
from contextlib import suppress

from sparkseq.tracking.record import Reply, RunRecord

_DEFAULTS = {
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "15",
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",  # A repeated request could make a second run.
    "MLFLOW_UV_AUTO_DETECT": "false",  # Or a uv project in the working folder takes the place of the requirements.
}
_ACTIVE_MODEL = ("MLFLOW_ACTIVE_MODEL_ID", "_MLFLOW_ACTIVE_MODEL_ID")
"""MLflow would give this run's metrics to the caller's model."""


class MlflowProcess:
    def __init__(self) -> None:
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", "sparkseq.tracking.main"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=_environment(),
            start_new_session=True,  # It outlives Ctrl-C by a moment, to mark the run as failed.
        )

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

    def log(self, record: RunRecord) -> Reply:
        """The wait is bounded, since the process ends itself when it has taken too long."""
        assert self._process.stdin
        assert self._process.stdout
        with suppress(BrokenPipeError):
            self._process.stdin.write(record.model_dump_json().encode() + b"\n")
            self._process.stdin.flush()
        if line := self._process.stdout.readline():
            return Reply.model_validate_json(line)
        status = self._process.wait()
        return Reply(problem="It took too long" if status == -signal.SIGALRM else f"Its client exited with {status}")

    def close(self) -> None:
        """Without waiting. It ends when its input does, as it does too when this process is killed."""
        threading.Thread(target=self._wait, name="sparkseq-mlflow", daemon=True).start()

    def _wait(self) -> None:
        with suppress(BrokenPipeError), self._process:
            pass


def tracking_uri() -> str | None:
    """The caller's, if it has set one."""
    if (mlflow := sys.modules.get("mlflow")) and mlflow.is_tracking_uri_set():
        return mlflow.get_tracking_uri()
    return os.environ.get("MLFLOW_TRACKING_URI")


def _environment() -> dict[str, str]:
    environment = _DEFAULTS | {name: value for name, value in os.environ.items() if name not in _ACTIVE_MODEL}
    environment["PYTHONPATH"] = os.pathsep.join(entry or os.curdir for entry in sys.path)
    if uri := tracking_uri():
        environment["MLFLOW_TRACKING_URI"] = uri
    return environment
