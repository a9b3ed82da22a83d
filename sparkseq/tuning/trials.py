"""A search as it is stored: what is searched, and every trial so far."""

from typing import Any, Self

from pydantic import JsonValue

from sparkseq.config.tuning import Space
from sparkseq.formats import Format
from sparkseq.run.search_folder import Outcome
from sparkseq.settings import Settings
from sparkseq.storage import Folder
from sparkseq.training.state import merit

FORMAT = Format("search", "search.json", version=1)

Values = dict[str, JsonValue]
"""By dotted key."""


class Trial(Settings):
    number: int
    """Trial 0 is the config as it was given. Its `values` only show what the defaults came to."""
    values: Values
    curve: list[float | None] = []  # noqa: RUF012
    """Its best validation score as of each tenth of its epochs."""
    outcome: Outcome | None = None
    """None until it has ended."""

    def score(self, metric: str) -> float | None:
        return self.outcome.validation.get(metric) if self.outcome else None


class Search(Settings):
    given: dict[str, Any]
    """The keys that its config spelled out."""
    data: str
    """The digest of its prepared data."""
    metric: str
    space: Space
    trials: list[Trial]

    @classmethod
    def load(cls, folder: Folder) -> Self:
        return cls.model_validate(FORMAT.read(folder))

    def save(self, folder: Folder) -> None:
        FORMAT.write(folder, self.model_dump(mode="json"))

    def with_trial(self, trial: Trial) -> Self:
        """In place of the one with its number, or after the others."""
        trials = [*self.trials[: trial.number], trial, *self.trials[trial.number + 1 :]]
        return self.model_copy(update={"trials": trials})

    @property
    def unfinished(self) -> list[int]:
        return [trial.number for trial in self.trials if not trial.outcome]

    @property
    def best(self) -> Trial | None:
        """Of those that ran to their end. A tie goes to the lower loss, and then to the earlier trial."""
        merits = {
            trial.number: merit(trial.outcome.validation, self.metric)
            for trial in self.trials
            if trial.outcome and trial.outcome.state == "complete"
        }
        return self.trials[max(merits, key=merits.__getitem__)] if merits else None
