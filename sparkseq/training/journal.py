"""What a run tells the outside while it trains: `history.jsonl`, and the `progress.json` that a driver follows.

Both are rewritten whole, since an object store cannot append.
"""

import json
import time
from typing import Any

from sparkseq.storage import Folder
from sparkseq.tasks.tally import Metrics
from sparkseq.training.run_folder import HISTORY, PROGRESS
from sparkseq.training.state import State

_LOGGED_STEPS = 500
_PROGRESS_SECONDS = 0.5


class Journal:
    """With no folder, as on every rank but 0, it writes nothing."""

    def __init__(self, folder: Folder | None, epochs: int, steps_per_epoch: int, notes: list[str]) -> None:
        self._folder, self._epochs, self._steps_per_epoch = folder, epochs, steps_per_epoch
        self.notes = notes
        self._log_every = max(1, epochs * steps_per_epoch // _LOGGED_STEPS)
        self._losses: list[float] = []
        self._last_shown = 0.0

    def step(self, state: State, loss: float, rate: float) -> None:
        self._losses.append(loss)
        if state.steps % self._log_every == 0:
            mean = sum(self._losses) / len(self._losses)
            state.history.append(self._line("step", state, state.epochs + 1, mean) | {"lr": rate})
            self._losses.clear()
        if time.monotonic() - self._last_shown > _PROGRESS_SECONDS:
            self.show(state)

    def epoch(self, state: State, validation: Metrics | None) -> None:
        line = self._line("epoch", state, state.epochs, state.epoch_loss / self._steps_per_epoch)
        state.history.append(line | {"validation": validation})
        self.show(state)

    def write_history(self, state: State) -> None:
        if self._folder:
            self._folder.write(HISTORY, "".join(json.dumps(line) + "\n" for line in state.history).encode())

    def show(self, state: State) -> None:
        self._last_shown = time.monotonic()
        if not self._folder:
            return
        into_epoch = state.steps - state.epochs * self._steps_per_epoch
        progress = {
            "notes": self.notes,
            "epoch": min(state.epochs + 1, self._epochs),
            "epochs": self._epochs,
            "step": state.steps,
            "steps": self._epochs * self._steps_per_epoch,
            "loss": state.epoch_loss / into_epoch if into_epoch else None,
            "tokens": state.tokens,
            "seconds": state.seconds,
            "finished_epochs": [line for line in state.history if line["kind"] == "epoch"],
        }
        self._folder.write_json(PROGRESS, progress)

    def _line(self, kind: str, state: State, epoch: int, loss: float) -> dict[str, Any]:
        speed = state.tokens / state.seconds
        return {"kind": kind, "epoch": epoch, "step": state.steps, "loss": loss, "tokens_per_second": speed}
