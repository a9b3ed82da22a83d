"""Evaluate and predict, with the model loaded in each task and each partition batched by length."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial

import numpy as np
import pyarrow as pa
import torch
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.types import StructType

from sparkseq.config.schema import Source
from sparkseq.model.modules import import_modules, is_file
from sparkseq.model.scorer import Scorer
from sparkseq.model.store import load_network, model_folder
from sparkseq.spark import sinks, sources
from sparkseq.spark.failures import translated
from sparkseq.spark.frames import arrow_schema, grouped, map_batches, spark_schema
from sparkseq.spark.session import ship
from sparkseq.storage import Folder, absolute
from sparkseq.tasks import tally

_TALLY = pa.schema([("tally", pa.binary())])


def evaluate(spark: Callable[[], SparkSession], model: str, modules: list[str], source: Source) -> tally.Metrics:
    """A model's metrics on a source. `spark` is first called when the checks that need none have passed."""
    scorer = SparkScorer(model_folder(model), modules)
    sources.check_exists(source, "INPUT")
    return scorer.evaluate(sources.read(spark(), source, scorer.recipe, True, "INPUT"))


def predict(
    spark: Callable[[], SparkSession],
    model: str,
    modules: list[str],
    source: Source,
    output: str,
    prefix: str,
    overwrite: bool,
) -> None:
    """Write a source's rows to `output`, with a model's predictions added."""
    folder, output = model_folder(model), absolute(output)
    scorer = SparkScorer(folder, modules)
    sources.check_exists(source, "INPUT")
    sinks.check_free(output, overwrite, in_use=[str(folder), str(source)])
    frame = sources.read(spark(), source, scorer.recipe, False, "INPUT")
    sinks.write(scorer.predict(frame, prefix), output, overwrite)


class SparkScorer:
    """A model in a folder that the executors can read too."""

    def __init__(self, folder: Folder, modules: list[str]) -> None:
        self._modules = [absolute(module) if is_file(module) else module for module in modules]
        self._load = partial(_load, str(folder), self._modules)
        self._scorer = self._load()
        self.recipe = self._scorer.recipe

    def predict(self, frame: DataFrame, prefix: str = "") -> DataFrame:
        """Lazy: the model runs when the result is used."""
        self.recipe.bind(arrow_schema(frame), labelled=False, table="the input")
        ship(frame.sparkSession, self._modules)
        kept = self._scorer.kept(frame.columns)
        added = spark_schema(self._scorer.added(frame.columns, prefix))
        schema = StructType([frame.schema[index] for index in kept] + added.fields)
        return map_batches(grouped(frame, self.recipe), partial(_predict, self._load, kept), schema)

    def evaluate(self, frame: DataFrame) -> tally.Metrics:
        self.recipe.bind(arrow_schema(frame), labelled=True, table="the input")
        ship(frame.sparkSession, self._modules)
        network = self._scorer.network
        total = network.tally()
        with translated("the input"):
            parts = map_batches(grouped(frame, self.recipe), partial(_tally, self._load), spark_schema(_TALLY))
            for (part,) in parts.collect():
                total = tally.add(total, tally.unflatten(torch.tensor(np.frombuffer(part)), total))
        return network.metrics(total)


def _load(folder: str, modules: list[str]) -> Scorer:
    import_modules(modules)
    return Scorer(load_network(Folder(folder)))


def _predict(
    load: Callable[[], Scorer], kept: list[int], batches: Iterable[pa.RecordBatch]
) -> Iterator[pa.RecordBatch]:
    for rows, added in load().predict(batches):
        columns = rows.select(kept).columns + added
        yield from pa.table(columns, names=[str(i) for i in range(len(columns))]).to_batches()


def _tally(load: Callable[[], Scorer], batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    total = load().tally(batches)
    yield pa.record_batch([[tally.flatten(total).numpy().tobytes()]], schema=_TALLY)
