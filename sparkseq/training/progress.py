"""Following a run's progress, across its attempts."""

from typing import Any


class ProgressReader:
    def __init__(self) -> None:
        self._notes: set[str] = set()
        self._epochs = 0

    def of(self, progress: dict[str, Any]) -> tuple[list[str], list[dict[str, Any]]]:
        """The notes and the finished epochs that have not been told yet."""
        notes = [note for note in progress["notes"] if note not in self._notes]
        epochs = progress["finished_epochs"][self._epochs :]
        self._notes.update(notes)
        self._epochs += len(epochs)
        return notes, epochs
