"""Evaluate and predict, with the model loaded in each task and each partition batched by length."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa
import torch
from pyspark import TaskContext
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.types import StructType

from sparkseq.config.data import Source
from sparkseq.dataset.recipe import Recipe
from sparkseq.errors import InputError, suggest
from sparkseq.model.modules import import_modules, is_file
from sparkseq.model.scorer import Request, Scorer
from sparkseq.model.store import load_network, model_folder
from sparkseq.spark import sinks, sources
from sparkseq.spark.cluster import is_this_machine
from sparkseq.spark.doubts import doubts
from sparkseq.spark.failures import translated
from sparkseq.spark.frames import described, grouped, map_batches, spark_schema
from sparkseq.spark.own_code import pack_layers, ship
from sparkseq.spark.probe import Probe
from sparkseq.spark.ranks import assigned_gpu
from sparkseq.storage import Folder, Held, absolute
from sparkseq.tasks import tally
from sparkseq.training.devices import choose_for_task

_DEVICES = ("auto", "cpu", "cuda")
_TALLY = pa.schema([("tally", pa.binary())])


@dataclass(frozen=True)
class Inputs:
    """What a command was given to score."""

    model: str
    modules: list[str]
    source: Source
    labels: Source | None
    device: str = "auto"

    def check(self) -> None:
        sources.check_exists(self.source, "INPUT")
        if self.labels:
            sources.check_exists(self.labels, "--labels")

    def read(self, spark: SparkSession, recipe: Recipe, labelled: bool) -> tuple[DataFrame, DataFrame | None]:
        frame = sources.read(spark, self.source, recipe, recipe.names(labelled), "INPUT", only_named=labelled)
        if self.labels is None:
            return frame, None
        return frame, sources.read(spark, self.labels, recipe, recipe.label_names(labelled), "--labels")


@translated("evaluate")
def evaluate(spark: Callable[[], SparkSession], inputs: Inputs) -> tally.Metrics:
    """A model's metrics on a source. `spark` is first called when the checks that need none have passed."""
    request = Request(label_table=bool(inputs.labels))
    scorer = SparkScorer(model_folder(inputs.model), inputs.modules, request, inputs.device)
    scorer.local.check_evaluable()
    inputs.check()
    return scorer.evaluate(*inputs.read(spark(), scorer.local.recipe, labelled=True))


@translated("predict")
def predict(
    spark: Callable[[], SparkSession], inputs: Inputs, request: Request, output: str, overwrite: bool
) -> list[str]:
    """Write a source's rows to `output`, with a model's predictions added. Returns any warnings."""
    folder, output = model_folder(inputs.model), absolute(output)
    scorer = SparkScorer(folder, inputs.modules, request, inputs.device)
    inputs.check()
    sinks.check_free(output, overwrite, in_use=[str(used) for used in (folder, inputs.source, inputs.labels) if used])
    if "://" not in output:
        Probe(spark(), Folder(output).parent, "OUTPUT").slots()
    frame, labels = inputs.read(spark(), scorer.local.recipe, labelled=False)
    sinks.write(scorer.predict(frame, labels), output, overwrite)
    return doubts(frame, scorer.local.encoding)


class SparkScorer:
    """A model, applied by the executors."""

    def __init__(self, folder: Folder, modules: list[str], request: Request, device: str) -> None:
        if device not in _DEVICES:
            raise InputError(f'device: unknown value "{device}".\n{suggest(device, _DEVICES, "The choices")}')
        self._modules = [absolute(module) if is_file(module) else module for module in modules]
        self._folder, self._request, self._device = folder, request, device
        self.local = _load(folder, self._modules, request, "cpu", b"")
        self._own_layers = pack_layers(self.local.network.encoder, modules)

    def _loader(self, spark: SparkSession) -> Callable[[], Scorer]:
        """A model on the driver's disk travels with the tasks, which may not have that disk."""
        folder = self._folder
        if folder.is_local and not (isinstance(folder, Held) or is_this_machine(spark)):
            folder = Held.copy_of(folder)
        return partial(_load, folder, self._modules, self._request, self._device, self._own_layers)

    def predict(self, frame: DataFrame, labels: DataFrame | None) -> DataFrame:
        """Lazy: the model runs when the result is used."""
        rows, answered = self._rows(frame, labels, labelled=False), frame if labels is None else labels
        kept, added = self.local.kept(answered.columns), spark_schema(self.local.added(answered.columns))
        schema = StructType([answered.schema[index] for index in kept] + added.fields)
        return map_batches(rows, partial(_predict, self._loader(rows.sparkSession), kept), schema)

    def evaluate(self, frame: DataFrame, labels: DataFrame | None) -> tally.Metrics:
        rows, total = self._rows(frame, labels, labelled=True), self.local.tally([])
        with translated("the input"):
            work = partial(_tally, self._loader(rows.sparkSession))
            for (part,) in map_batches(rows, work, spark_schema(_TALLY)).collect():
                total = tally.add(total, tally.unflatten(torch.tensor(np.frombuffer(part)), total))
        return self.local.metrics(total)

    def _rows(self, frame: DataFrame, labels: DataFrame | None, labelled: bool) -> DataFrame:
        label_schema = None if labels is None else described(labels, "the label table")
        self.local.check(described(frame, "the input"), label_schema, labelled)
        ship(frame.sparkSession, self._modules)
        return grouped(frame, labels, self.local.recipe)


def _load(folder: Folder, modules: list[str], request: Request, wanted: str, own_layers: bytes) -> Scorer:
    import_modules(modules, own_layers)
    task = TaskContext.get()
    device = choose_for_task(wanted, assigned_gpu(), task.partitionId()) if task and wanted != "cpu" else "cpu"
    return Scorer(load_network(folder).to(device), request)


def _predict(
    load: Callable[[], Scorer], kept: list[int], batches: Iterable[pa.RecordBatch]
) -> Iterator[pa.RecordBatch]:
    for rows, added in load().predict(batches):
        columns = rows.select(kept).columns + added
        yield from pa.table(columns, names=[str(i) for i in range(len(columns))]).to_batches()


def _tally(load: Callable[[], Scorer], batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    total = load().tally(batches)
    yield pa.record_batch([[tally.flatten(total).numpy().tobytes()]], schema=_TALLY)
