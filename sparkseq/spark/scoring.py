"""Evaluate and predict, with the model loaded by the executors and each partition batched by length."""

import uuid
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import pyarrow as pa
import torch
from pyspark import Accumulator, AccumulatorParam, TaskContext
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.types import StructType

from sparkseq.columns.vocabulary import Vocabulary
from sparkseq.config.data import Source
from sparkseq.credentials import scrubbed
from sparkseq.dataset.preprocessor import Preprocessor
from sparkseq.distributed.devices import choose_for_task
from sparkseq.errors import InputError, suggest
from sparkseq.examples.spec import matching
from sparkseq.examples.splits import AsOf
from sparkseq.files.predictions import Columns
from sparkseq.inference.drift.monitor import DriftMonitor
from sparkseq.inference.drift.tally import Tally
from sparkseq.inference.items import allowed_columns, label_heads
from sparkseq.inference.request import Request
from sparkseq.inference.scorer import Scorer
from sparkseq.inference.series_scorer import scorer_for
from sparkseq.model.store import FORMAT, load_network, model_folder
from sparkseq.model.user_modules import import_modules, is_file
from sparkseq.spark.cluster import is_connect, is_this_machine
from sparkseq.spark.data_warnings import data_warnings, forecast_row_warnings
from sparkseq.spark.failures import translated
from sparkseq.spark.frames import column, described, held, map_batches, spark_schema, with_fields
from sparkseq.spark.grouping import grouped, with_one_row_for_no_key
from sparkseq.spark.io import hadoop, paths, sources
from sparkseq.spark.io.listing import check_exists
from sparkseq.spark.io.reading import ReadRequest
from sparkseq.spark.io.sinks import Sink
from sparkseq.spark.io.sources import SourceTable
from sparkseq.spark.launch.barrier_task import assigned_gpu
from sparkseq.spark.probe import Probe
from sparkseq.spark.user_code import pack_layers, ship
from sparkseq.spark.versions import to_arrow
from sparkseq.storage import Folder, InMemoryFolder, absolute
from sparkseq.tasks.metrics import sums

_DEVICES = ("auto", "cpu", "cuda")
_TALLY = pa.schema([("tally", pa.binary())])
_SUMS = _TALLY.append(pa.field("sums", pa.binary()))
_latest: dict[tuple[str, torch.device], Scorer] = {}


@dataclass(frozen=True)
class Inputs:
    """What a command was given to score."""

    model: str
    modules: list[str]
    source: Source
    labels: Source | None
    device: str = "auto"
    allowed: Source | None = None

    def check(self, spark: Callable[[], SparkSession]) -> None:
        check_exists(spark, self.source, "INPUT")
        if self.labels:
            check_exists(spark, self.labels, "--labels")
        if self.allowed:
            check_exists(spark, self.allowed, "--allowed")

    def model_folder(self, spark: Callable[[], SparkSession]) -> Folder:
        """One on the default file system is fetched by Spark's own means, which every cluster has."""
        if (path := paths.model(spark, self.model)) == absolute(self.model):
            return model_folder(path)
        folder = model_folder(hadoop.reach(spark(), path, {}))
        FORMAT.read(folder)  # Or a table that was named by mistake would be fetched whole.
        return InMemoryFolder.copy_of(folder)

    def read(
        self, spark: SparkSession, preprocessor: Preprocessor, with_targets: bool, types_others: bool
    ) -> list[SourceTable]:
        """The input, then any label table."""
        spec = preprocessor.spec
        wanted = [(self.source, ReadRequest("INPUT", spec.names(with_targets), only_named=with_targets))]
        if self.labels:
            wanted.append(
                (self.labels, ReadRequest("--labels", spec.label_names(with_targets), only_named=with_targets))
            )
        tables = [sources.read(spark, source, spec, needs, types_others) for source, needs in wanted]
        return [_with_known_spellings(table, preprocessor) for table in tables]

    def places(self, spark: Callable[[], SparkSession]) -> list[Folder]:
        given = [source.path for source in (self.source, self.labels, self.allowed) if source and source.path]
        meant = [scrubbed(paths.elsewhere(spark, path) or path) for path in given]
        return [hadoop.local(path) or Folder(path) for path in meant]


def _with_known_spellings(table: SourceTable, preprocessor: Preprocessor) -> SourceTable:
    """A model that learned the partition `shop=001` as 1, as those of the first release did, still finds it."""
    frame = table.frame
    for name, values in table.partitions.items():
        codec = next((preprocessor.codecs[own] for own in matching(name, list(preprocessor.codecs))), None)
        if isinstance(codec, Vocabulary) and all(value.isdecimal() for value in values):
            known = set(codec.values)
            padded = {value for value in values if value != str(int(value))}
            if not padded & known and any(str(int(value)) in known for value in padded):
                frame = frame.withColumn(name, column(name).cast("long"))
    return replace(table, frame=frame)


@translated("evaluate")
def evaluate(spark: Callable[[], SparkSession], inputs: Inputs) -> tuple[sums.Metrics, list[str]]:
    """A model's metrics on a source, and any warnings. `spark` is first called when the checks that need none pass."""
    request = Request(label_table=bool(inputs.labels))
    scorer = SparkScorer(inputs.model_folder(spark), inputs.modules, request, inputs.device)
    scorer.local.check_evaluable()
    inputs.check(spark)
    tables = inputs.read(spark(), scorer.local.preprocessor, with_targets=True, types_others=False)
    frames, tally = [table.frame for table in tables], scorer.monitor.tally()
    metrics = scorer.evaluate(*frames, tally=tally)
    warnings = [line for table in tables for line in table.warnings]
    return metrics, [*warnings, *scorer.monitor.warnings(tally, frames[0].columns).values()]


@translated("drift")
def drift(spark: Callable[[], SparkSession], inputs: Inputs, as_of: AsOf | None) -> tuple[pa.Table, list[str]]:
    """How a source's inputs compare with training's, and any other warnings."""
    request = Request(label_table=bool(inputs.labels), as_of=as_of)
    scorer = SparkScorer(inputs.model_folder(spark), inputs.modules, request, "cpu")
    inputs.check(spark)
    tables = inputs.read(spark(), scorer.local.preprocessor, with_targets=False, types_others=False)
    tally = scorer.observe(*(table.frame for table in tables))
    warnings = [line for table in tables for line in table.warnings]
    return scorer.monitor.figures(tally), warnings + scorer.local.empty_history_warnings(tally)


@translated("predict")
def predict(
    spark: Callable[[], SparkSession], inputs: Inputs, request: Request, output: str, overwrite: bool
) -> list[str]:
    """Write a source's rows to `output`, with a model's predictions added. Returns any warnings."""
    folder = inputs.model_folder(spark)
    scorer = SparkScorer(folder, inputs.modules, request, inputs.device)
    if inputs.allowed:
        label_heads(scorer.local.network, "allowed")
    inputs.check(spark)
    sink = Sink.at(spark, paths.predictions(spark, output))
    sink.output.check_is_not_read([folder, *inputs.places(spark)])
    if not overwrite:
        sink.output.check_is_vacant()
    if sink.output.location.is_local:
        Probe(spark(), sink.output.location.parent, "OUTPUT").slots()

    notes = scorer.allow(spark(), inputs.allowed, "--allowed") if inputs.allowed else []
    tables = inputs.read(
        spark(), scorer.local.preprocessor, with_targets=False, types_others=sink.kind not in ("csv", "tsv")
    )
    frames = [table.frame for table in tables]
    files = [file for table in tables for file in table.files]
    sink.output.check_is_not_read([], [*files, *(Folder.at(uri) for own in frames for uri in own.inputFiles())])
    answered = with_fields(frames[-1], scorer.local.spec.group_by).columns
    warnings = [*notes, *scorer.local.warnings, *(line for table in tables for line in table.warnings)]
    # The tasks tally what they predict. Spark Connect has no accumulators, so there the tally takes a pass of its own.
    tallies = None if is_connect(spark()) else spark().sparkContext.accumulator(dict[int, bytes](), _ByPartition())
    predictions = scorer.predict(*frames, tallies=tallies)
    columns = Columns(answered, scorer.local.added(answered).names)
    if scorer.local.spec.series:  # They are looked through before they are written, and should be made once.
        with held(predictions, "predict") as forecasts:
            warnings += forecast_row_warnings(forecasts, scorer.local.spec, request.prefix)
            sink.write(forecasts, columns)
    else:
        sink.write(predictions, columns)
    tally = scorer.observe(*frames) if tallies is None else scorer.total(tallies.value.values())
    warnings += scorer.local.empty_history_warnings(tally)
    warnings += scorer.monitor.warnings(tally, frames[0].columns).values()
    return warnings + data_warnings(
        with_fields(frames[0], scorer.local.spec.names(with_targets=False)), scorer.local.preprocessor
    )


class _ByPartition(AccumulatorParam[dict[int, bytes]]):
    """A task that Spark runs again replaces its tally, and does not add to it."""

    def zero(self, value: dict[int, bytes]) -> dict[int, bytes]:
        return {}

    def addInPlace(self, value1: dict[int, bytes], value2: dict[int, bytes]) -> dict[int, bytes]:
        value1.update(value2)
        return value1


class SparkScorer:
    """A model, applied by the executors."""

    def __init__(self, folder: Folder, modules: list[str], request: Request, device: str) -> None:
        if device not in _DEVICES:
            raise InputError(f'device: unknown value "{device}".\n{suggest(device, _DEVICES, "The choices")}')
        self._modules = [absolute(module) if is_file(module) else module for module in modules]
        self._folder, self._request, self._device = folder, request, device
        import_modules(self._modules, b"")
        self.local = scorer_for(load_network(folder), request)
        self._own_layers = pack_layers(self.local.network.encoder, modules)

    @cached_property
    def monitor(self) -> DriftMonitor:
        return DriftMonitor(self.local.network)

    def allow(self, spark: SparkSession, table: DataFrame | Source, key: str) -> list[str]:
        """Limit the predictions to a table's values, which the driver collects. Returns any warnings of its reader."""
        network, warnings = self.local.network, []
        if isinstance(table, Source):
            names = [task.target for task, _ in label_heads(network, "allowed")]
            certain = ReadRequest(key, [] if names[1:] else names)  # Of several targets, it may have any.
            names = list(allowed_columns(network, sources.columns(spark, table, certain, None)))
            read = sources.read(spark, table, self.local.spec, ReadRequest(key, names, only_named=True))
            table, warnings = read.frame, read.warnings
        columns = allowed_columns(network, table.columns).values()
        with translated(key):
            values = to_arrow(table.select(*map(column, columns)).distinct())
        self._request = replace(self._request, allowed=values)
        self.local = scorer_for(network, self._request)
        return warnings

    def _loader(self, spark: SparkSession) -> Callable[[], Scorer]:
        """A model on the driver's disk travels with the tasks, which may not have that disk."""
        folder = self._folder
        if folder.is_local and not (isinstance(folder, InMemoryFolder) or is_this_machine(spark)):
            folder = InMemoryFolder.copy_of(folder)
        return partial(_load, uuid.uuid4().hex, folder, self._modules, self._request, self._device, self._own_layers)

    def predict(
        self, frame: DataFrame, labels: DataFrame | None = None, *, tallies: Accumulator[dict[int, bytes]] | None = None
    ) -> DataFrame:
        """Lazy: the model runs when the result is used. Each task then adds to `tallies`."""
        answered = frame if labels is None else labels
        frame, labels = self._checked(frame, labels, with_targets=False)
        if self.local.by_group and labels is None:
            answered, frame = frame, with_one_row_for_no_key(frame, self.local.spec)
        kept, added = self.local.kept(answered.columns), spark_schema(self.local.added(answered.columns))
        schema = StructType([answered.schema[index] for index in kept] + added.fields)
        rows = grouped(frame, labels, self.local.spec)
        return map_batches(rows, partial(_predict, self._loader(rows.sparkSession), answered.columns, tallies), schema)

    def evaluate(
        self, frame: DataFrame, labels: DataFrame | None = None, *, tally: Tally | None = None
    ) -> sums.Metrics:
        rows = grouped(*self._checked(frame, labels, with_targets=True), self.local.spec)
        total = self.local.metric_sums([])
        with translated("the input"):
            work = partial(_sums, self._loader(rows.sparkSession))
            for tallied, part in map_batches(rows, work, spark_schema(_SUMS)).collect():
                if tally:
                    tally.add_bytes(tallied)
                total = sums.add(total, sums.unflatten(torch.tensor(np.frombuffer(part)), total))
        return self.local.metrics(total)

    def observe(self, frame: DataFrame, labels: DataFrame | None = None) -> Tally:
        """One pass, which reads the rows as `predict` does, and does not run the network."""
        rows = grouped(*self._checked(frame, labels, with_targets=False), self.local.spec)
        with translated("the input"):
            parts = map_batches(rows, partial(_observe, self._loader(rows.sparkSession)), spark_schema(_TALLY))
            return self.total(tallied for (tallied,) in parts.collect())

    def drift(self, frame: DataFrame, labels: DataFrame | None = None) -> pa.Table:
        """The figures of `Model.drift`."""
        if frame.isStreaming:
            raise InputError("drift: a stream has no end to sum up to.\nPass a table, or call it in foreachBatch.")
        return self.monitor.figures(self.observe(frame, labels))

    def total(self, tallies: Iterable[bytes]) -> Tally:
        total = self.monitor.tally()
        for tallied in tallies:
            total.add_bytes(tallied)
        return total

    def _checked(
        self, frame: DataFrame, labels: DataFrame | None, with_targets: bool
    ) -> tuple[DataFrame, DataFrame | None]:
        """Both, with a column at the end for each field of a struct that the model reads."""
        spec = self.local.spec
        frame = with_fields(frame, spec.names(with_targets))
        labels = None if labels is None else with_fields(labels, spec.label_names(with_targets))
        label_schema = None if labels is None else described(labels, "the label table")
        self.local.check(described(frame, "the input"), label_schema, with_targets)
        ship(frame.sparkSession, self._modules)
        return frame, labels


def _load(query: str, folder: Folder, modules: list[str], request: Request, wanted: str, own_layers: bytes) -> Scorer:
    """Spark reuses a Python worker for many partitions, so it keeps the model of its latest query."""
    task = TaskContext.get()
    assert task
    device = choose_for_task(wanted, None if wanted == "cpu" else assigned_gpu(), task.partitionId())
    if (query, device) not in _latest:
        _latest.clear()
        import_modules(modules, own_layers)
        _latest[query, device] = scorer_for(load_network(folder).to(device), request)
    return _latest[query, device]


def _predict(
    load: Callable[[], Scorer],
    names: list[str],
    tallies: Accumulator[dict[int, bytes]] | None,
    batches: Iterable[pa.RecordBatch],
) -> Iterator[pa.RecordBatch]:
    """`names` are the columns of the table that is answered."""
    scorer = load()
    kept = scorer.kept(names)
    tally = DriftMonitor(scorer.network).tally() if tallies else None
    for rows, added in scorer.predict(batches, names, tally=tally):
        columns = rows.select(kept).columns + added
        yield from pa.table(columns, names=[str(i) for i in range(len(columns))]).to_batches()
    if tallies and tally and (task := TaskContext.get()):
        tallies.add({task.partitionId(): tally.to_bytes()})


def _sums(load: Callable[[], Scorer], batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    scorer = load()
    tally = DriftMonitor(scorer.network).tally()
    total = scorer.metric_sums(batches, tally)
    yield pa.record_batch([[tally.to_bytes()], [sums.flatten(total).numpy().tobytes()]], schema=_SUMS)


def _observe(load: Callable[[], Scorer], batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    scorer = load()
    tally = DriftMonitor(scorer.network).tally()
    scorer.observe(batches, tally)
    yield pa.record_batch([[tally.to_bytes()]], schema=_TALLY)
