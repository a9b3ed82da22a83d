"""Who hears what a job has to say."""

import logging
from typing import Any, Protocol

from sparkseq.dataset.manifest import Manifest
from sparkseq.training.progress import Progress, ProgressReader

_log = logging.getLogger("sparkseq")


class Observer(Protocol):
    def say(self, message: str) -> None: ...

    def warn(self, warning: str) -> None: ...

    def prepared(self, manifest: Manifest) -> None: ...

    def progress(self, progress: Progress) -> None: ...


class LoggingObserver:
    """What a command would print goes to the logger `sparkseq`. Python shows its warnings unless told otherwise."""

    def __init__(self) -> None:
        self._progress = ProgressReader()
        self._warned: set[str] = set()

    def say(self, message: str) -> None:
        _log.info(in_python(message))

    def warn(self, warning: str) -> None:
        self._warned.add(warning)
        _log.warning("warning: %s", in_python(warning))

    def prepared(self, manifest: Manifest) -> None:
        if manifest.calendar:
            self.say(manifest.calendar)
        for name, split in manifest.splits.items():
            for reason, rows in split.row_counts.skipped.items():
                tell = self.say if reason == "future" else self.warn
                tell(f"{rows:,} of {split.row_counts.read:,} {name} rows were skipped as {reason}.")
            if not split.sequences:
                self.warn(f"the {name} split is empty, so it gets no scores.")

    def progress(self, progress: Progress) -> None:
        for note in self._progress.new_notes(progress):
            tell = self.warn if note.is_warning else self.say
            tell(note.text)
        for result in self._progress.new_epochs(progress):
            self.say(f"epoch {result.epoch}/{progress.epochs}: loss {result.loss:.4f}; {result.validation or ''}")

    def finished(self, metrics: dict[str, Any]) -> None:
        """The data's warnings, where an earlier call prepared it, or where the progress has buried them."""
        for warning in metrics.get("warnings", []):
            if warning not in self._warned or _log.isEnabledFor(logging.INFO):
                self.warn(warning)


def in_python(message: str) -> str:
    """With the commands' flag spelled as the argument that it is in Python."""
    return message.replace("--overwrite", "overwrite=True")
