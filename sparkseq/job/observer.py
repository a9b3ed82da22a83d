"""Who hears what a job has to say."""

import logging
from typing import Any, Protocol

from sparkseq.dataset.manifest import Manifest
from sparkseq.training.progress import ProgressReader

_log = logging.getLogger("sparkseq")


class Observer(Protocol):
    def say(self, message: str) -> None: ...

    def prepared(self, manifest: Manifest) -> None: ...

    def progress(self, progress: dict[str, Any]) -> None: ...


class LoggingObserver:
    """What a command would print goes to the logger `sparkseq`. Python shows its warnings unless told otherwise."""

    def __init__(self) -> None:
        self._progress = ProgressReader()
        self._said: set[str] = set()

    def say(self, message: str) -> None:
        self._said.add(message)
        _log.log(logging.WARNING if message.startswith("warning") else logging.INFO, in_python(message))

    def prepared(self, manifest: Manifest) -> None:
        for name, split in manifest.splits.items():
            for reason, rows in split.row_counts.skipped.items():
                self.say(f"warning: {rows:,} of {split.row_counts.read:,} {name} rows were skipped as {reason}.")
            if not split.sequences:
                self.say(f"warning: the {name} split is empty, so it gets no scores.")

    def progress(self, progress: dict[str, Any]) -> None:
        notes, epochs = self._progress.of(progress)
        for note in notes:
            self.say(note)
        for line in epochs:
            self.say(f"epoch {line['epoch']}/{progress['epochs']}: loss {line['loss']:.4f}; {line['validation'] or ''}")

    def finished(self, metrics: dict[str, Any]) -> None:
        """The data's warnings, where an earlier call prepared it, or where the progress has buried them."""
        for warning in metrics.get("warnings", []):
            if (message := f"warning: {warning}") not in self._said or _log.isEnabledFor(logging.INFO):
                self.say(message)


def in_python(message: str) -> str:
    """With the commands' flag spelled as the argument that it is in Python."""
    return message.replace("--overwrite", "overwrite=True")
