"""Logs a run to MLflow as it trains, and when it has finished. Nothing that goes wrong in that stops the run."""

import re
import tempfile
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from pathlib import Path

from sparkseq.config.schema import Config
from sparkseq.config.tracking import MlflowConfig
from sparkseq.credentials import scrubbed
from sparkseq.errors import check_extra
from sparkseq.run.run_folder import RunFolder
from sparkseq.tracking.process import MlflowProcess, tracking_uri
from sparkseq.tracking.reading import read_record, read_results
from sparkseq.tracking.record import Reply

_LOOK_SECONDS = 5


def check_mlflow(config: Config) -> None:
    if config.mlflow:
        check_extra("mlflow", "mlflow: logging a run", mlflow="mlflow")


class Tracker:
    def __init__(
        self,
        run: RunFolder,
        settings: MlflowConfig,
        say: Callable[[str], None],
        warn: Callable[[str], None],
        is_kept: bool = True,
    ) -> None:
        """`is_kept` is whether the user has named the run's folder, and so can run the job there again."""
        self._run = run
        self._settings = settings
        self._say = say
        self._warn = warn
        self._is_kept = is_kept
        self._process: MlflowProcess | None = None
        self._pending: Future[Reply] | None = None
        self._next_look = 0.0
        self._has_warned = False

    def look(self) -> None:
        """While the run trains. It never waits."""
        if self._pending and self._pending.done():
            self._warn_once(self._pending.result())
            self._pending = None
            self._next_look = time.monotonic() + _LOOK_SECONDS
        if not self._pending and time.monotonic() > self._next_look:
            self._pending = self._log_in_the_background()

    def finish(self) -> None:
        """Log whatever MLflow lacks of the finished run."""
        try:
            if self._pending:
                self._pending.result()
            reply = self._log(with_results=True)
        finally:
            self.close()
        self._warn_once(reply)
        if not reply.problem:
            self._say(f"Logged to MLflow as the run {reply.run_id}. Its model is {reply.model_uri}")

    def close(self) -> None:
        """Before `finish`, this marks the run as failed. So does the end of this process."""
        if pending := self._pending:
            self._pending = None
            pending.add_done_callback(lambda _: self.close())
        elif process := self._process:
            self._process = None
            process.close()

    def _log_in_the_background(self) -> Future[Reply]:
        """Not in a thread pool, which Python would wait for at exit."""
        reply: Future[Reply] = Future()
        threading.Thread(target=lambda: reply.set_result(self._log()), name="sparkseq-mlflow", daemon=True).start()
        return reply

    def _log(self, with_results: bool = False) -> Reply:
        try:
            if not (self._process and self._process.is_alive):
                self._process = MlflowProcess()
            record = read_record(self._run, self._settings, self._is_kept)
            if not with_results:
                return self._process.log(record)
            with tempfile.TemporaryDirectory(prefix="sparkseq-") as staging:
                results = read_results(self._run, self._settings, Path(staging))
                return self._process.log(record.model_copy(update={"results": results}))
        except Exception as error:  # Whatever it was, a run must not be lost over a view of it.
            return Reply(problem=scrubbed(f"{type(error).__name__}: {error}"))

    def _warn_once(self, reply: Reply) -> None:
        if not reply.problem or self._has_warned:
            return
        self._has_warned = True
        hint = "Once the job has ended, running it again logs whatever is still missing."
        if not self._is_kept:
            hint = "Only a run with an output can be logged later."
        uri = tracking_uri()
        if uri and re.fullmatch(r"[\w.-]+:\d+/?", uri):
            hint = f"MLflow takes an address with no http:// for a folder. {hint}"
        where = f" at {scrubbed(uri)}" if uri else ""
        self._warn(f"logging to MLflow{where} failed, but the run is unharmed. {reply.problem.rstrip('.')}. {hint}")
