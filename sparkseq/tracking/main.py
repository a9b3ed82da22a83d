"""The process that talks to MLflow. It answers each record on its input with a reply, a line of JSON for each."""

import os
import signal
import sys
import textwrap
import time
from contextlib import suppress
from typing import TYPE_CHECKING

from sparkseq.credentials import scrubbed
from sparkseq.tracking.record import Point, Reply, RunRecord

if TYPE_CHECKING:
    from sparkseq.tracking.mlflow_run import MlflowRun

_WORK_SECONDS = 60
_BYTES_PER_SECOND = 500_000
_RETRY_SECONDS = 2


class Session:
    def __init__(self, timeout: int) -> None:
        """`timeout` is the seconds that one request may take."""
        self._timeout = timeout
        self._run: MlflowRun | None = None
        self._timestamps: dict[Point, int] = {}
        self._has_results = False

    def answer(self, record: RunRecord) -> Reply:
        """The results get a second try after a quick failure. While a run trains, the next record is that."""
        self._has_results = record.results is not None
        began = time.monotonic()
        reply = self._log(record)
        if reply.problem and record.results and time.monotonic() - began < self._timeout:
            time.sleep(_RETRY_SECONDS)
            return self._log(record)
        return reply

    def close(self) -> None:
        """If the job sent no results, it has failed or was killed."""
        if self._run and not self._has_results:
            self._set_deadline(0)
            with suppress(Exception):
                self._run.end("FAILED")

    def _log(self, record: RunRecord) -> Reply:
        self._set_deadline(record.results.size if record.results else 0)
        try:
            from sparkseq.tracking.mlflow_run import MlflowRun  # Here, so that a broken MLflow gets a reply too.

            self._run = self._run or MlflowRun(record, self._timestamps)
            self._run.log_training(record)
            model_uri = self._run.log_results(record, record.results) if record.results else None
            return Reply(run_id=self._run.id, model_uri=model_uri)
        except Exception as error:
            self._run = None  # What the server has is no longer known.
            return Reply(problem=_cause(error))
        finally:
            signal.alarm(0)

    def _set_deadline(self, size: int) -> None:
        """A database or an artifact store has time-outs and retries of its own. The signal ends the process."""
        signal.alarm(_WORK_SECONDS + 2 * self._timeout + size // _BYTES_PER_SECOND)


def _cause(error: BaseException) -> str:
    """MLflow wraps a refused connection in four other errors. What a server itself refuses is not wrapped."""
    while inner := error.__cause__ or (None if error.__suppress_context__ else error.__context__):
        error = inner
    return textwrap.shorten(scrubbed(f"{type(error).__name__}: {error}").partition("\n")[0], 300)


def main() -> None:
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    session = Session(int(os.environ["MLFLOW_HTTP_REQUEST_TIMEOUT"]))
    replies = os.fdopen(os.dup(sys.stdout.fileno()), "wb", buffering=0)
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # MLflow prints links.
    try:
        for line in sys.stdin.buffer:
            replies.write(session.answer(RunRecord.model_validate_json(line)).model_dump_json().encode() + b"\n")
    finally:
        session.close()


if __name__ == "__main__":
    main()
