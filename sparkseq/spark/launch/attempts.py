"""Seeing a prepared run through to its end, over as many attempts as it takes."""

import datetime
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from sparkseq.config.schema import Config
from sparkseq.errors import SparkseqError, TransientError
from sparkseq.run.run_folder import ATTEMPTS, RunFolder
from sparkseq.spark.launch.barrier_stage import launch
from sparkseq.spark.probe import Probe
from sparkseq.spark.retry import retrying
from sparkseq.worker.launch_spec import LaunchSpec
from sparkseq.worker.rank_log import with_stored_ending

WAIT_TIMEOUTS = 5
"""How long to wait for executors, in units of `train.timeout_seconds`."""


@dataclass
class Training:
    probe: Probe
    config: Config
    """Resolved."""
    launch_spec: LaunchSpec
    data_digest: str
    watch: Callable[[dict[str, Any]], None]

    def finish(self) -> None:
        run = RunFolder(self.launch_spec.output)
        run.save_config(self.config)
        retrying(
            lambda again: self._attempt(run, again), self.config.train.retries, self.probe.say, run.newest_checkpoint
        )

    def _attempt(self, run: RunFolder, is_retry: bool) -> None:
        if is_retry and run.finished:  # It was only the way out that failed.
            return
        workers = self._workers_left() if is_retry else self.config.train.workers
        earlier, began = run.attempts(), datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds")
        attempt = {"began": began, "workers": workers, "data": self.data_digest}
        run.root.write_json(ATTEMPTS, [*earlier, attempt])
        launch_spec = self.launch_spec.model_copy(update={"restarts": len(earlier)})
        try:
            launch(self.probe.spark, launch_spec, workers, self.config.train.timeout_seconds, self.watch)
        except SparkseqError as cause:
            error = with_stored_ending(cause, run.logs, len(earlier) + 1, workers)
            with suppress(SparkseqError, OSError):
                if len(run.attempts()) == len(earlier) + 1:  # No other run has taken over.
                    run.root.write_json(ATTEMPTS, [*earlier, attempt | {"failure": str(error)}])
            raise error from cause.__cause__

    def _workers_left(self) -> int:
        """All of them if the lost ones come back in time. The batches do not depend on their number."""
        wanted, patience = self.config.train.workers, WAIT_TIMEOUTS * self.config.train.timeout_seconds
        slots = self.probe.slots(wanted, patience, expect_more=True)
        if not slots:
            raise TransientError(f"no executor has answered for {patience:g} s.")
        if slots < wanted:
            self.probe.say(f"warning: only {slots} of {wanted} task slots are left, so training goes on with {slots}.")
        return slots
