"""A job from its config to its results: which steps are left to do, and doing them."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, Protocol

import torch
from pyspark.sql import DataFrame, SparkSession

from sparkseq.config.defaults import check_fits, resolve
from sparkseq.config.schema import Config
from sparkseq.config.unused_keys import unused_keys
from sparkseq.credentials import scrubbed
from sparkseq.dataset.manifest import Manifest, load_preprocessor, remove_prepared
from sparkseq.dataset.preprocessor import Preprocessor
from sparkseq.errors import InputError
from sparkseq.model.encoders import make_encoder
from sparkseq.model.network import Network
from sparkseq.model.store import model_folder
from sparkseq.model.user_modules import import_modules
from sparkseq.model.warm_start import WarmStart
from sparkseq.report.page import write_report
from sparkseq.report.tensorboard_events import TensorBoardExporter, export
from sparkseq.run.lease import Lease
from sparkseq.run.run_folder import CONFIG, METRICS, RunFolder
from sparkseq.spark import cluster
from sparkseq.spark.failures import translated
from sparkseq.spark.io import paths, sources
from sparkseq.spark.io.listing import check_exists
from sparkseq.spark.launch.attempts import WAIT_TIMEOUTS, Training
from sparkseq.spark.prepare import open_tables, origin_of, prepare
from sparkseq.spark.probe import Probe
from sparkseq.spark.retry import retrying
from sparkseq.spark.user_code import pack_layers, ship
from sparkseq.worker.launch_spec import LaunchSpec


class Observer(Protocol):
    def say(self, message: str) -> None: ...

    def prepared(self, manifest: Manifest) -> None: ...

    def progress(self, progress: dict[str, Any]) -> None: ...


class Job:
    """Creating one makes the checks that need no executor. An embedded Spark starts only when they have passed."""

    def __init__(
        self,
        config: Config,
        spark: Callable[[], SparkSession],
        observer: Observer,
        overwrite: bool = False,
        dataframes: Mapping[str, DataFrame] | None = None,
    ) -> None:
        """`dataframes` has the tables that the caller holds as DataFrames, by their key in `data`."""
        config = paths.located(spark, config)
        self._given, self._spark, self._observer, self._dataframes = config, spark, observer, dataframes or {}
        self.run, self._overwrite = RunFolder(config.output), overwrite
        self._load_state()
        checked = self._resumed or self._config
        import_modules(checked.model.modules)
        self._encoder = make_encoder(checked.model, checked.task, checked.train.truncate)

    def prepare(self) -> Manifest:
        """The run's prepared data, made now unless what is there will do."""
        with self._leased() as lease:
            return self._prepare(lease, trust_prepared=False, is_probed=False)

    def train(self, trust_prepared: bool = False) -> dict[str, Any]:
        """Do whatever is left of the run, and return its metrics."""
        if not self._is_finished():
            with self._leased() as lease:
                if not self._is_finished():
                    self._train(lease, trust_prepared)
        if not self.run.report.has() and self._prepared():  # Also where the driver was lost just before this.
            self._report()
        return self.run.root.read_json(METRICS)

    def _report(self) -> None:
        for what, write in (("the TensorBoard events", export), ("the report", write_report)):
            try:
                write(self.run)
            except Exception as error:  # Whatever it was, the model is whole, and must not be lost over a view of it.
                cause = scrubbed(f"{type(error).__name__}: {error}")
                self._observer.say(f"warning: {what} could not be written, but the model is kept. {cause}")

    def _load_state(self) -> None:
        config, run = self._given, self.run
        self._resumed = run.continued_by(config, self._overwrite)
        self._has_weights = bool(self._resumed and (run.finished or run.newest_checkpoint()))
        # Once a run has weights and data of its own, the model that it started from may go.
        start = None if self._has_weights and (run.finished or self._prepared()) else config.train.warm_start
        self._fits_anew = not self._has_weights or run.has_robust_fit
        """Otherwise, prepared data that has gone must be made again as the first release made it."""
        self._warm_start = WarmStart(start, recounts=self._fits_anew) if start else None
        self._config = self._warm_start.adopted_by(config) if self._warm_start else config

    @contextmanager
    def _leased(self) -> Iterator[Lease]:
        if not self._prepared():
            self._check_sources()
        with Lease(self.run.root) as lease, translated("the run"):
            self._load_state()  # The holder before may have got further meanwhile.
            self.run.tidy()
            yield lease

    def _is_finished(self) -> bool:
        if is_finished := bool(self._resumed and self.run.finished):
            self._observer.say(
                f"This run is already finished in {self.run.root}, on its data as it was then. "
                "Pass --overwrite to train it again."
            )
        return is_finished

    def _train(self, lease: Lease, trust_prepared: bool) -> None:
        spark, run, settings, modules = self._spark(), self.run, self._config.train, self._config.model.modules
        cluster.check_settings(spark, settings.workers)
        probe = Probe(
            spark, run.root, backend=settings.backend, device=settings.device, say=self._observer.say, for_workers=True
        )
        self._check_slots(probe, settings.workers)
        manifest = self._prepare(lease, trust_prepared, is_probed=True)
        preprocessor = load_preprocessor(run.data)
        ship(spark, modules)
        own_layers = pack_layers(self._encoder, modules)
        launch_spec = LaunchSpec(
            output=run.root.uri, warm_start=settings.warm_start, own_layers=own_layers, lease=lease.token
        )
        resolved = self._resumed or resolve(self._config, manifest, preprocessor, on_gpus=self._has_gpus(spark))
        lease.check()
        exporter = TensorBoardExporter(run)

        def watch(progress: dict[str, Any]) -> None:
            self._observer.progress(progress)
            exporter.look()

        Training(probe, resolved, launch_spec, manifest.digest(preprocessor), watch).finish()

    def _has_gpus(self, spark: SparkSession) -> bool:
        """As far as the driver can tell before the ranks choose."""
        settings = self._config.train
        if settings.device != "auto":
            return settings.device == "cuda"
        if cluster.is_this_machine(spark):
            return torch.cuda.is_available() and torch.cuda.device_count() >= settings.workers
        return bool(cluster.gpus_per_executor(spark))

    def _check_slots(self, probe: Probe, wanted: int) -> None:
        settings = self._config.train
        patience = WAIT_TIMEOUTS * settings.timeout_seconds
        slots = retrying(lambda _: probe.slots(wanted, patience), settings.retries, self._observer.say)
        if slots < wanted:
            raise cluster.too_few_slots(probe.spark, wanted, slots)

    def _prepare(self, lease: Lease, trust_prepared: bool, is_probed: bool) -> Manifest:
        """A run that has begun keeps its own data, or makes the very same again if that was deleted.

        A new one reuses data made by the same config from files that have not changed or, with `trust_prepared`,
        whatever has become of the sources since.
        """
        run, manifest = self.run, self._prepared()
        if manifest and self._resumed:
            self._check_is_own(manifest, was_here=True)
        elif manifest and self._can_reuse(manifest, trust_prepared):
            preprocessor = load_preprocessor(run.data)
            self._begin(lease, preprocessor, [*manifest.warnings, *preprocessor.data_warnings()])
            self._observer.say(f"Reusing the prepared data in {run.data}.")
        else:
            self._check_sources()
            if not is_probed:
                self._check_slots(Probe(self._spark(), run.root, say=self._observer.say), 1)
            manifest = retrying(lambda _: self._read_and_write(lease), self._config.train.retries, self._observer.say)
            self._check_is_own(manifest, was_here=False)
        self._observer.prepared(manifest)
        return manifest

    def _read_and_write(self, lease: Lease) -> Manifest:
        tables = open_tables(self._spark(), self._config, self._dataframes)
        self.run.claim()
        self._observer.say("Preparing the data.")
        begin = partial(self._begin, lease)
        return prepare(tables, self._config, self._warm_start, self.run.data, begin, self._fits_anew)

    def _check_is_own(self, manifest: Manifest, was_here: bool) -> None:
        attempts, digest = self.run.attempts(), manifest.digest(load_preprocessor(self.run.data))
        if self._has_weights and not (attempts[-1]["data"] == digest if attempts else was_here):
            if not was_here:
                remove_prepared(self.run.data)
            raise InputError(
                f"output: the prepared data of the run in {self.run.root} is gone, and the sources now give other "
                "data, so it cannot resume.\nPut the sources back as they were, or pass --overwrite to start anew."
            )

    def _begin(self, lease: Lease, preprocessor: Preprocessor, data_warnings: Iterable[str]) -> None:
        """An earlier run is cleared away only now, so that a mistake in this one does not cost it."""
        lease.check()
        if self._has_weights:
            return
        check_fits(self._config, preprocessor)
        Network(preprocessor, self._config.model, self._config.task).check_truncate(self._config.train.truncate)
        self.run.begin(self._given)
        self._resumed = None
        for warning in [*data_warnings, *unused_keys(self._config, preprocessor)]:
            self._observer.say(f"warning: {warning}")
        self._warn_of_leak()

    def _warn_of_leak(self) -> None:
        """Only a run knows how its data was split. A model's folder alone does not."""
        data, start = self._config.data, self._config.train.warm_start
        if start and (first := RunFolder(model_folder(start).parent.uri)).root.has(CONFIG):
            theirs = first.config().data
            if any(getattr(data, name) != getattr(theirs, name) for name in data.cut_from_train()):
                self._observer.say(
                    f"warning: the run in {first.root} held out other data than this one does. If it trained on "
                    "these same rows, this run's scores are too good."
                )

    def _prepared(self) -> Manifest | None:
        with suppress(InputError):
            manifest = Manifest.load(self.run.data)
            load_preprocessor(self.run.data)
            return manifest
        return None

    def _can_reuse(self, manifest: Manifest, trust_prepared: bool) -> bool:
        if manifest.origin != origin_of(self._config, self._warm_start):
            return False
        if trust_prepared:
            return True
        now = sources.digest(self._spark(), self._config.data.tables().values(), self.run.root)
        return now is not None and now == manifest.source_files

    def _check_sources(self) -> None:
        for key, source in self._config.data.tables().items():
            check_exists(self._spark, source, f"data.{key}")
