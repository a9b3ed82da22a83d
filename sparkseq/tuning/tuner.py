"""A search from its config to its results: check the output, prepare once, and run the trials."""

from collections.abc import Callable
from dataclasses import dataclass

from sparkseq.config.data import Source
from sparkseq.config.files import make_config
from sparkseq.config.schema import Config
from sparkseq.config.tuning import Space
from sparkseq.dataset.manifest import Manifest, load_preprocessor
from sparkseq.errors import InputError, SparkseqError
from sparkseq.job.attempts import Launcher, uses_gpus
from sparkseq.job.job import Job
from sparkseq.job.observer import Observer
from sparkseq.job.state import JobState
from sparkseq.run.config_changes import config_changes
from sparkseq.run.contents import Run
from sparkseq.run.lease import Lease
from sparkseq.run.life_cycle import Flags, Refuse, decide
from sparkseq.run.run_folder import RunFolder
from sparkseq.run.search_folder import SearchFolder
from sparkseq.tuning import results, trials
from sparkseq.tuning.candidates import Candidates, checked_space, value_of
from sparkseq.tuning.dispatch import Dispatcher
from sparkseq.tuning.ledger import Ledger
from sparkseq.tuning.spaces import own_space
from sparkseq.tuning.trials import Search, Trial
from sparkseq.worker.launch_spec import LaunchSpec


@dataclass(frozen=True)
class Tuner:
    """A run in the same output is never touched: the search has a folder of its own in it, with its own data."""

    given: Config
    job_for: Callable[[Config], Job]
    """It is only to prepare, and may overwrite."""
    launcher_for: Callable[[Config], tuple[Launcher, int]]
    """Also gives how many trials are to run side by side."""
    observer: Observer
    overwrite: bool = False

    def tune(self, count: int) -> Search:
        """Do whatever is left of this many trials."""
        space = self._checked_space()
        self._check_output()
        config, folder = self._without_test(), self._folder
        is_resumed = self._has_begun()
        state = JobState.read(folder, config, Flags(overwrite=True, prepare_only=True))
        job = self.job_for(config)
        RunFolder(self.given.output).claim()  # First, since checking the executors may leave a folder in it.
        launcher, workers = self.launcher_for(config)
        launcher.check()
        if not (is_resumed and folder.prepared_data()):
            job.prepare()

        with Lease(folder.root) as lease:
            manifest, preprocessor = Manifest.load(folder.data), load_preprocessor(folder.data)
            on_gpus = uses_gpus(launcher, config.train)
            candidates = Candidates(self.given, state.warm_start, manifest, preprocessor, on_gpus)
            search = self._resumed(candidates) if is_resumed else self._begun(candidates, space)
            folder.remove_trials(but=search.unfinished)
            launch_spec = LaunchSpec(
                output=folder.root.uri,
                warm_start=config.train.warm_start,
                own_layers=launcher.ship(state.encoder, config.model.modules),
                lease=lease.token,
                is_search=True,
            )
            ledger = Ledger(search, folder, candidates, count, self.observer)
            if left := len(search.unfinished) + max(count - len(search.trials), 0):
                self.observer.say(f"Running {left} trial(s), {min(workers, left)} at a time.")
            settings = config.train.model_copy(update={"workers": workers})
            Dispatcher(ledger, folder, launcher, launch_spec, settings, lease, self.observer).finish()
            folder.remove_trials(but=[])
            ledger.write_results()

        if not ledger.search.best:
            first = ledger.search.trials[0].outcome
            raise SparkseqError(
                f"no trial ran to its end. The config as it is gave: {first and first.failure}\n"
                "Mend that, and pass --overwrite."
            )
        return ledger.search

    @property
    def _folder(self) -> SearchFolder:
        return SearchFolder.of(RunFolder(self.given.output))

    def _checked_space(self) -> Space | None:
        if not self.given.data.validation:
            raise InputError("data.validation: tune compares its trials on validation data.\nSet it, as to 0.1.")
        return checked_space(self.given, self.given.tune.space) if self.given.tune else None

    def _check_output(self) -> None:
        run, folder = RunFolder(self.given.output), self._folder
        for contents in (own.contents(self.given) for own in (run, folder)):
            decision = decide(self.given, contents, Flags(overwrite=self.overwrite))
            if isinstance(decision, Refuse) and not isinstance(contents.found, Run):
                raise InputError(decision.reason)
        trials.FORMAT.check_not_newer(folder.root)
        for name in (results.BEST, results.TRIALS):
            if run.root.has(name) and not folder.root.has(trials.FORMAT.file):
                raise InputError(
                    f"output: {run.root}/{name} is not a search's, and would be replaced.\n"
                    "Choose another output, or move that away."
                )

    def _without_test(self) -> Config:
        """What is prepared. A test split that is cut from the training source must still be kept out of training."""
        config = self.given.model_copy(update={"output": self._folder.root.uri, "mlflow": None})
        return config.with_keys("data", test=0.0) if isinstance(config.data.test, Source) else config

    def _has_begun(self) -> bool:
        """Raises if the search that is there is another one."""
        if self.overwrite or not self._folder.root.has(trials.FORMAT.file):
            return False
        search = Search.load(self._folder.root)
        then = make_config(search.given)
        changes = config_changes(self.given, search.given, then)
        if self.given.tune != then.tune:
            changes.append("tune.space has changed")
        if changes:
            raise InputError(
                f"output: {RunFolder(self.given.output).root} holds another search ({'; '.join(changes[:3])}).\n"
                "Choose another output, or pass --overwrite to replace that search."
            )
        return True

    def _resumed(self, candidates: Candidates) -> Search:
        search = Search.load(self._folder.root)
        if search.data != candidates.manifest.digest(candidates.preprocessor):
            raise InputError(
                f"output: the prepared data of the search in {self._folder.root} is gone, and the sources now give "
                "other data.\nPut the sources back as they were, or pass --overwrite to start anew."
            )
        ended = len(search.trials) - len(search.unfinished)
        self.observer.say(f"Resuming after {ended} trial(s), on the data as it was then. --overwrite starts anew.")
        return search

    def _begun(self, candidates: Candidates, space: Space | None) -> Search:
        if not candidates.manifest.splits["validation"].sequences:
            raise InputError("data.validation: the split is empty, and tune compares its trials on it.\nHold out more.")
        metric = candidates.defaults.train.metric
        assert metric
        space = space or self._own_space(candidates)
        search = Search(
            given=self.given.stored(exclude_unset=True),
            data=candidates.manifest.digest(candidates.preprocessor),
            metric=metric,
            space=space,
            trials=[Trial(number=0, values={key: value_of(candidates.defaults, key) for key in space})],
        )
        self._folder.remove_trials(but=[])
        for name in (results.BEST, results.TRIALS):
            self._folder.root.parent.remove(name)
        search.save(self._folder.root)
        self.observer.say(f"Searching {', '.join(space)}, by the validation {metric}.")
        return search

    def _own_space(self, candidates: Candidates) -> Space:
        space, fixed = own_space(self.given, candidates.defaults, candidates.preprocessor)
        if fixed:
            self.observer.say(f"Left as the config sets them: {', '.join(fixed)}.")
        return space
