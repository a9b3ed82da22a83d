"""A job from its config to its results: which steps are left to do, and doing them."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, Protocol

from pyspark.sql import DataFrame, SparkSession

from sparkseq.config.defaults import check_fits, resolve
from sparkseq.config.schema import Config
from sparkseq.dataset.encoding import Encoding
from sparkseq.dataset.manifest import Manifest
from sparkseq.errors import InputError
from sparkseq.model.encoders import make_encoder
from sparkseq.model.modules import import_modules
from sparkseq.model.network import Network
from sparkseq.model.warm_start import WarmStart
from sparkseq.spark import sources
from sparkseq.spark.launch import launch
from sparkseq.spark.own_code import pack_layers, ship
from sparkseq.spark.prepare import open_tables, origin_of, prepare
from sparkseq.spark.session import check_can_train
from sparkseq.training.run_folder import CONFIG, METRICS, RunFolder


class Observer(Protocol):
    def say(self, message: str) -> None: ...

    def prepared(self, manifest: Manifest) -> None: ...

    def progress(self, progress: dict[str, Any]) -> None: ...


class Job:
    """Creating one makes the checks that need no Spark. `spark` is first called when they have passed."""

    def __init__(
        self,
        config: Config,
        spark: Callable[[], SparkSession],
        observer: Observer,
        overwrite: bool = False,
        in_hand: Mapping[str, DataFrame] | None = None,
    ) -> None:
        """`in_hand` has the tables that the caller holds as DataFrames, by their key in `data`."""
        self._given, self._spark, self._observer, self._in_hand = config, spark, observer, in_hand or {}
        self.run = RunFolder(config.output)
        self._resumed = self.run.continued_by(config, overwrite)
        # Once a run has weights of its own, the model that it started from may go.
        has_weights = self._resumed and (self.run.finished or self.run.checkpoints.names())
        self._warm_start = WarmStart(config.train.warm_start) if config.train.warm_start and not has_weights else None
        self._config = self._warm_start.adopted_by(config) if self._warm_start else config
        checked = self._resumed or self._config
        import_modules(checked.model.modules)
        self._encoder = make_encoder(checked.model, checked.task, checked.train.truncate)

    def prepare(self, trust_prepared: bool = False) -> Manifest:
        """The run's prepared data, made now unless what is there will do.

        A run that has begun keeps its own data. A new one reuses data made by the same config from files
        that have not changed or, with `trust_prepared`, whatever has become of the sources since.
        """
        config, run = self._config, self.run
        manifest = self._prepared()
        if manifest and self._resumed:
            self._observer.prepared(manifest)
            return manifest
        if self._resumed and run.checkpoints.names():
            raise InputError(
                f"output: the prepared data of the run in {run.root} is gone, so it cannot resume.\n"
                "Pass --overwrite to start anew."
            )
        origin = origin_of(config, self._warm_start)
        if manifest and manifest.origin == origin and (trust_prepared or self._is_current(manifest)):
            self._begin(Encoding.load(run.data))
            self._observer.say(f"Reusing the prepared data in {run.data}.")
        else:
            self._check_sources()
            tables = open_tables(self._spark(), config, self._in_hand)
            run.claim()
            self._observer.say("Preparing the data.")
            manifest = prepare(tables, config, self._warm_start, run.data, self._begin)
        self._resumed = None
        self._observer.prepared(manifest)
        return manifest

    def train(self, trust_prepared: bool = False) -> dict[str, Any]:
        """Do whatever is left of the run, and return its metrics."""
        run, workers = self.run, self._config.train.workers
        if self._resumed and run.finished:
            self._observer.say(
                f"This run is already finished in {run.root}, on its data as it was then. "
                "Pass --overwrite to train it again."
            )
            return run.root.read_json(METRICS)
        if not self._prepared():
            self._check_sources()
        check_can_train(self._spark(), workers, self._config.train.backend)
        manifest = self.prepare(trust_prepared)
        run.save_config(self._resumed or resolve(self._config, manifest, Encoding.load(run.data)))
        modules = self._config.model.modules
        ship(self._spark(), modules)
        launch(self._spark(), run, workers, self._observer.progress, pack_layers(self._encoder, modules))
        return run.root.read_json(METRICS)

    def _begin(self, encoding: Encoding) -> None:
        """An earlier run is cleared away only now, so that a mistake in this one does not cost it."""
        check_fits(self._config, encoding)
        Network(encoding, self._config.model, self._config.task)
        self.run.begin(self._given)
        self._warn_of_leak()

    def _warn_of_leak(self) -> None:
        """Only a run knows how its data was split. A model's folder alone does not."""
        data, start = self._config.data, self._config.train.warm_start
        if start and (first := RunFolder(start.removesuffix("/model"))).root.has(CONFIG):
            theirs = first.config().data
            if any(getattr(data, name) != getattr(theirs, name) for name in data.cut_from_train()):
                self._observer.say(
                    f"warning: the run in {first.root} held out other data than this one does. If it trained on "
                    "these same rows, this run's scores are too good."
                )

    def _prepared(self) -> Manifest | None:
        with suppress(InputError):
            return Manifest.load(self.run.data)
        return None

    def _is_current(self, manifest: Manifest) -> bool:
        now = sources.digest(self._spark(), self._config.data.tables().values())
        return now is not None and now == manifest.source_files

    def _check_sources(self) -> None:
        for key, source in self._config.data.tables().items():
            sources.check_exists(source, f"data.{key}")
