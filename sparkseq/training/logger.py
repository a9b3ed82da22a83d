"""What a run tells the outside while it trains: `history.jsonl`, and the `progress.json` that a driver follows.

Both are rewritten whole, since an object store cannot append.
"""

import json
import time
from contextlib import suppress
from typing import Any

from sparkseq.run.run_folder import HISTORY, PROGRESS
from sparkseq.storage import Folder, StorageError
from sparkseq.tasks.metrics.sums import Metrics
from sparkseq.training.progress import EpochResult, Note, Progress
from sparkseq.training.state import TrainingState

_LOGGED_STEPS = 500
"""About how many lines of the history are of steps."""
_PROGRESS_SECONDS = 0.5
_PROGRESS_SHARE = 0.01
"""The most of its time that rank 0 spends on writing its progress, which is slow on an object store."""


class TrainingLogger:
    """With no folder, as on every rank but 0, it writes nothing."""

    def __init__(self, folder: Folder | None, epochs: int, steps_per_epoch: int, notes: list[Note]) -> None:
        self._folder = folder
        self._epochs = epochs
        self._steps_per_epoch = steps_per_epoch
        self.notes = notes
        self._log_every = max(1, epochs * steps_per_epoch // _LOGGED_STEPS)
        self._losses: list[float] = []
        self._next_progress = 0.0

    def log_step(self, state: TrainingState, step: int, loss: float, lr: float) -> None:
        self._losses.append(loss)
        if step % self._log_every == 0:
            mean = sum(self._losses) / len(self._losses)
            state.history.append(self._line("step", state, state.epochs + 1, mean) | {"step": step, "lr": lr})
            self._losses.clear()
        if time.monotonic() > self._next_progress:
            self.write_progress(state)

    def log_epoch(self, state: TrainingState, validation: Metrics | None) -> None:
        line = self._line("epoch", state, state.epochs, state.epoch_loss / self._steps_per_epoch)
        state.history.append(line | {"validation": validation})
        self.write_progress(state)

    def write_history(self, state: TrainingState) -> None:
        if self._folder:
            self._folder.write(HISTORY, "".join(json.dumps(line) + "\n" for line in state.history).encode())

    def write_progress(self, state: TrainingState) -> None:
        if not self._folder:
            return
        into_epoch = state.steps - state.epochs * self._steps_per_epoch
        finished = [
            EpochResult(line["epoch"], line["loss"], line["tokens_per_second"], line["validation"])
            for line in state.history
            if line["kind"] == "epoch"
        ]
        last_loss = finished[-1].loss if finished else None
        progress = Progress(
            notes=self.notes,
            finished_epochs=finished,
            epoch=min(state.epochs + 1, self._epochs),
            epochs=self._epochs,
            step=state.steps,
            steps=self._epochs * self._steps_per_epoch,
            loss=state.epoch_loss / into_epoch if into_epoch else last_loss,
            tokens=state.tokens,
            seconds=state.seconds,
        )
        began = time.monotonic()
        with suppress(StorageError):  # Nothing is lost with it.
            self._folder.write_json(PROGRESS, progress.to_json(), durable=False)
        took = time.monotonic() - began
        self._next_progress = time.monotonic() + max(_PROGRESS_SECONDS, took / _PROGRESS_SHARE)

    def _line(self, kind: str, state: TrainingState, epoch: int, loss: float) -> dict[str, Any]:
        speed = state.tokens / state.seconds
        return {"kind": kind, "epoch": epoch, "step": state.steps, "loss": loss, "tokens_per_second": speed}
