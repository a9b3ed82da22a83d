"""Seeing a prepared run through to its end, over as many attempts as it takes."""

import datetime
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from typing import Any, Protocol

from torch import nn

from sparkseq.config.schema import TrainConfig
from sparkseq.errors import InputError, SparkseqError
from sparkseq.job.retry import retrying
from sparkseq.run.lease import Lease
from sparkseq.run.run_folder import ATTEMPTS, PROGRESS, RunFolder
from sparkseq.training.progress import Progress
from sparkseq.worker.launch_spec import LaunchSpec
from sparkseq.worker.rank_log import with_stored_ending

_POLL_SECONDS = 0.25


class Launcher(Protocol):
    """Runs the ranks of one config."""

    def check(self) -> None:
        """Raise now, before any data is read, if they could not all run."""

    def has_gpus(self) -> bool:
        """As far as can be told before the ranks choose."""

    def ship(self, encoder: nn.Module, modules: list[str]) -> bytes:
        """Put the user's own code within the ranks' reach. Returns `LaunchSpec.own_layers`."""

    def workers_left(self) -> int:
        """How many can run after a failure. The batches do not depend on their number."""

    def start(self, launch_spec: LaunchSpec, workers: int) -> AbstractContextManager[Future[Any]]:
        """The future is done when all ranks are, or when one fails. Leaving early ends them."""


def uses_gpus(launcher: Launcher, settings: TrainConfig) -> bool:
    return launcher.has_gpus() if settings.device == "auto" else settings.device == "cuda"


@dataclass(frozen=True)
class Attempts:
    launcher: Launcher
    launch_spec: LaunchSpec
    settings: TrainConfig
    data_digest: str
    lease: Lease
    warn: Callable[[str], None]
    watch: Callable[[Progress], None]

    def finish(self) -> None:
        run = RunFolder(self.launch_spec.output)
        retrying(lambda is_retry: self._attempt(run, is_retry), self.settings.retries, self.warn, run.newest_checkpoint)

    def _attempt(self, run: RunFolder, is_retry: bool) -> None:
        if is_retry and run.finished:  # It was only the way out that failed.
            return
        workers = self.launcher.workers_left() if is_retry else self.settings.workers
        earlier = run.attempts()
        began = datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds")
        attempt = {"began": began, "workers": workers, "data": self.data_digest}
        run.root.write_json(ATTEMPTS, [*earlier, attempt])
        try:
            self._follow(run, self.launch_spec.model_copy(update={"restarts": len(earlier)}), workers)
        except SparkseqError as cause:
            error = with_stored_ending(cause, run.logs, len(earlier) + 1, workers)
            with suppress(SparkseqError, OSError):
                if len(run.attempts()) == len(earlier) + 1:  # No other run has taken over.
                    run.root.write_json(ATTEMPTS, [*earlier, attempt | {"failure": str(error)}])
            raise error from cause.__cause__

    def _follow(self, run: RunFolder, launch_spec: LaunchSpec, workers: int) -> None:
        """Progress comes through the run's folder, so the driver needs no port that the ranks can reach."""
        run.root.remove(PROGRESS)
        try:
            with self.launcher.start(launch_spec, workers) as ranks:
                is_last_look = False
                while not is_last_look:
                    is_last_look = bool(wait([ranks], _POLL_SECONDS).done)
                    self.lease.check()
                    with suppress(OSError, InputError):  # Not written yet.
                        self.watch(Progress.from_json(run.root.read_json(PROGRESS)))
                ranks.result()
        finally:
            with suppress(OSError):
                run.root.remove(PROGRESS)
