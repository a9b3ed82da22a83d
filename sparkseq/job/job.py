"""A job: ask the life cycle what is left to do, take the lease, prepare, and train."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from typing import TYPE_CHECKING, Any

from sparkseq.config.defaults import resolve
from sparkseq.config.schema import Config
from sparkseq.dataset.manifest import Manifest, load_preprocessor
from sparkseq.job.attempts import Attempts, Launcher, uses_gpus
from sparkseq.job.engine import Engine
from sparkseq.job.observer import Observer
from sparkseq.job.prepare import Preparation
from sparkseq.job.state import JobState
from sparkseq.model import pretrained
from sparkseq.run.lease import Lease
from sparkseq.run.life_cycle import Finished, Flags, Resume
from sparkseq.run.run_folder import METRICS, RunFolder
from sparkseq.training.progress import Progress
from sparkseq.worker.launch_spec import LaunchSpec

if TYPE_CHECKING:
    from sparkseq.job.reporter import Reporter


class Job:
    def __init__(
        self,
        config: Config,
        engine: Engine[Any, Any],
        launcher: Launcher,
        observer: Observer,
        flags: Flags,
        reporter: "Reporter | None" = None,
    ) -> None:
        """Without a `reporter`, the run gets no report and no TensorBoard events."""
        self.run = RunFolder(config.output)
        self._given = config
        self._engine = engine
        self._launcher = launcher
        self._observer = observer
        self._flags = flags
        self._reporter = reporter
        self._fetch = cache(pretrained.fetch)

    def prepare(self) -> Manifest:
        """The run's prepared data, made now unless what is there will do."""
        state = JobState.read(self.run, self._given, replace(self._flags, prepare_only=True))
        with self._leased(state) as (state, lease):
            return self._prepare(state, lease)

    def train(self, trust_prepared: bool = False) -> dict[str, Any]:
        """Do whatever is left of the run, and return its metrics."""
        state = JobState.read(self.run, self._given, replace(self._flags, trust_prepared=trust_prepared))
        if not isinstance(state.decision, Finished):
            with self._leased(state) as (state, lease):
                if not isinstance(state.decision, Finished):
                    self._train(state, lease)
        if isinstance(state.decision, Finished):
            self._observer.say(
                f"This run is already finished in {self.run.root}, on its data as it was then. "
                "Pass --overwrite to train it again."
            )
        if self._reporter:
            self._reporter.finish()
        return self.run.root.read_json(METRICS)

    @contextmanager
    def _leased(self, before: JobState) -> Iterator[tuple[JobState, Lease]]:
        """The state is read again under the lease, since the holder before may have got further meanwhile."""
        if not before.earlier.data:
            self._engine.check_sources()
        if before.may_prepare:  # Before an engine is started.
            before.pretrained(self._fetch)
        with Lease(self.run.root) as lease:
            state = JobState.read(self.run, self._given, before.flags)
            self.run.tidy()
            yield state, lease

    def _prepare(self, state: JobState, lease: Lease) -> Manifest:
        manifest = Preparation(self._engine, self.run, state, lease, self._observer, self._fetch).provide()
        self._observer.prepared(manifest)
        return manifest

    def _train(self, state: JobState, lease: Lease) -> None:
        self._launcher.check()
        manifest = self._prepare(state, lease)
        preprocessor = load_preprocessor(self.run.data)
        if isinstance(state.decision, Resume):
            resolved = state.decision.config
        else:
            on_gpus = uses_gpus(self._launcher, self._given.train)
            resolved = resolve(state.config, manifest, preprocessor, on_gpus=on_gpus)
        launch_spec = LaunchSpec(
            output=self.run.root.uri,
            warm_start=state.config.train.warm_start,
            own_layers=self._launcher.ship(state.encoder, state.config.model.modules),
            lease=lease.token,
        )
        lease.check()
        self.run.save_config(resolved)
        digest = manifest.digest(preprocessor)
        Attempts(self._launcher, launch_spec, resolved.train, digest, lease, self._observer.warn, self._watch).finish()

    def _watch(self, progress: Progress) -> None:
        self._observer.progress(progress)
        if self._reporter:
            self._reporter.look()
