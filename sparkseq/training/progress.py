"""What rank 0 tells the driver while it trains, in `progress.json`."""

from dataclasses import asdict, dataclass
from typing import Any, Self


@dataclass(frozen=True)
class Note:
    text: str
    is_warning: bool = False


@dataclass(frozen=True)
class EpochResult:
    epoch: int
    loss: float
    tokens_per_second: float
    validation: dict[str, float | None] | None


@dataclass(frozen=True)
class Progress:
    notes: list[Note]
    finished_epochs: list[EpochResult]
    epoch: int
    epochs: int
    step: int
    steps: int
    loss: float | None
    """The mean of the epoch so far, or else of the one before."""
    tokens: int
    seconds: float

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        fields = dict(stored)
        fields["notes"] = [Note(**note) for note in stored["notes"]]
        fields["finished_epochs"] = [EpochResult(**epoch) for epoch in stored["finished_epochs"]]
        return cls(**fields)


class ProgressReader:
    """Follows a run across its attempts, each of which repeats what the ones before it said."""

    def __init__(self) -> None:
        self._notes: set[Note] = set()
        self._epochs = 0

    def new_notes(self, progress: Progress) -> list[Note]:
        notes = [note for note in progress.notes if note not in self._notes]
        self._notes.update(notes)
        return notes

    def new_epochs(self, progress: Progress) -> list[EpochResult]:
        epochs = progress.finished_epochs[self._epochs :]
        self._epochs += len(epochs)
        return epochs
