"""The driver's hold on a search: it begins trials, follows them, and stores all that they change at once."""

import math
from contextlib import suppress

from sparkseq.config.overrides import spelled
from sparkseq.errors import InputError
from sparkseq.job.observer import Observer
from sparkseq.report.figures import figure
from sparkseq.run.config_changes import with_placement
from sparkseq.run.run_folder import CONFIG, PROGRESS
from sparkseq.run.search_folder import Outcome, SearchFolder
from sparkseq.tasks.registry import lower_is_better
from sparkseq.training.progress import Progress, ProgressReader
from sparkseq.tuning import results, sampling
from sparkseq.tuning.candidates import Candidates
from sparkseq.tuning.trials import Search, Trial


class Ledger:
    def __init__(
        self, search: Search, folder: SearchFolder, candidates: Candidates, count: int, observer: Observer
    ) -> None:
        """`count` is how many trials the search is to have in all."""
        self.search = search
        self._folder = folder
        self._candidates = candidates
        self._count = count
        self._observer = observer
        self._notes = ProgressReader()
        self._epochs_seen: dict[int, int] = {}

    def next_trial(self, running: list[int]) -> int | None:
        """The number of one that is ready to train: first any that a crash has cut short, and then a new one."""
        while trial := self._waiting(running) or self._new():
            folder = self._folder.trial(trial.number)
            try:
                config = folder.config() if folder.root.has(CONFIG) else self._candidates.to_train(trial)
            except InputError as error:  # Values that are right one by one may not go together.
                self.end(trial.number, Outcome(state="failed", failure=str(error).splitlines()[0]))
                continue
            folder.save_config(with_placement(config, self._candidates.given))
            return trial.number
        return None

    def has_ended(self, number: int) -> bool:
        if outcome := self._folder.trial(number).outcome():
            self.end(number, outcome)
        return outcome is not None

    def should_prune(self, number: int) -> bool:
        """Trial 0 always runs to its end, so that the best is never worse than the config as it was given."""
        if not self._has_advanced(number) or number == 0:
            return False
        return sampling.should_prune(self.search.trials[number], self.search)

    def end(self, number: int, outcome: Outcome) -> None:
        self._has_advanced(number)
        trial = self.search.trials[number].model_copy(update={"outcome": outcome})
        self._store(trial)
        self._folder.trial(number).remove()
        self.write_results()
        self._observer.say(self._line(trial, outcome))

    def write_results(self) -> None:
        output = self._folder.root.parent
        results.write_trials(self.search, output)
        if best := self.search.best:
            results.write_best(self._candidates.config_of(best), output)

    def positions(self, running: list[int]) -> str:
        return ", ".join(f"trial {number} is in epoch {self._epochs_seen.get(number, 0) + 1}" for number in running)

    def _waiting(self, running: list[int]) -> Trial | None:
        for number in self.search.unfinished:
            if number not in running and not self.has_ended(number):
                return self.search.trials[number]
        return None

    def _new(self) -> Trial | None:
        number = len(self.search.trials)
        if number >= self._count:
            return None
        if (values := sampling.suggest(self.search, self._candidates.given.train.seed)) is None:
            self._observer.say(f"The space has no more values to try, so the search ends with {number} trials.")
            self._count = number
            return None
        self._store(trial := Trial(number=number, values=values))
        return trial

    def _has_advanced(self, number: int) -> bool:
        """Bring its curve up to date, and return whether that has grown."""
        with suppress(FileNotFoundError, InputError):  # Not written yet.
            progress = Progress.from_json(self._folder.trial(number).root.read_json(PROGRESS))
            for note in self._notes.new_notes(progress):
                if note.is_warning:
                    self._observer.warn(note.text)
            self._epochs_seen[number] = len(progress.finished_epochs)
            trial, curve = self.search.trials[number], _curve(progress, self.search.metric)
            if len(curve) > len(trial.curve):
                self.search = self.search.with_trial(trial.model_copy(update={"curve": curve}))
                return True
        return False

    def _store(self, trial: Trial) -> None:
        self.search = self.search.with_trial(trial)
        self.search.save(self._folder.root)

    def _line(self, trial: Trial, outcome: Outcome) -> str:
        score = f"{self.search.metric} {figure(trial.score(self.search.metric))}"
        how = {
            "complete": f"{score}, the best so far" if trial is self.search.best else score,
            "pruned": f"{score}, stopped after epoch {outcome.epochs}",
            "failed": f"failed ({outcome.failure})",
        }
        values = spelled(trial.values) if trial.number else "the config as it is"
        return f"trial {trial.number}  {outcome.seconds:,.0f} s  {how[outcome.state]}  | {values}"


def _curve(progress: Progress, metric: str) -> list[float | None]:
    """Trials differ in their epochs, and so are compared at each tenth of their own."""
    scores = [(epoch.validation or {}).get(metric) for epoch in progress.finished_epochs]
    best = min if lower_is_better(metric) else max
    curve = []
    for tenth in range(1, 10 * len(scores) // progress.epochs + 1):
        so_far = scores[: math.ceil(tenth * progress.epochs / 10)]
        curve.append(best((score for score in so_far if score is not None), default=None))
    return curve
