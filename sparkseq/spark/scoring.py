"""Evaluate and predict, with the model loaded in each task and each partition batched by length."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial

import numpy as np
import pyarrow as pa
import torch
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.types import StructType

from sparkseq.config.schema import Source
from sparkseq.model.scorer import Scorer
from sparkseq.model.store import load_network, model_folder
from sparkseq.spark import sinks, sources
from sparkseq.spark.failures import translated
from sparkseq.spark.frames import arrow_schema, grouped, map_batches, spark_schema
from sparkseq.storage import Folder, absolute
from sparkseq.tasks import tally

_TALLY = pa.schema([("tally", pa.binary())])


def evaluate(spark: Callable[[], SparkSession], model: str, source: Source) -> tally.Metrics:
    """A model's metrics on a source. `spark` is first called when the checks that need none have passed."""
    scorer = SparkScorer(model_folder(model))
    sources.check_exists(source, "INPUT")
    return scorer.evaluate(sources.read(spark(), source, scorer.recipe, True, "INPUT"))


def predict(
    spark: Callable[[], SparkSession], model: str, source: Source, output: str, prefix: str, overwrite: bool
) -> None:
    """Write a source's rows to `output`, with a model's predictions added."""
    folder, output = model_folder(model), absolute(output)
    scorer = SparkScorer(folder)
    sources.check_exists(source, "INPUT")
    sinks.check_free(output, overwrite, in_use=[str(folder), str(source)])
    frame = sources.read(spark(), source, scorer.recipe, False, "INPUT")
    sinks.write(scorer.predict(frame, prefix), output, overwrite)


class SparkScorer:
    """A model in a folder that the executors can read too."""

    def __init__(self, folder: Folder) -> None:
        self._folder, self._scorer = str(folder), Scorer(load_network(folder))
        self.recipe = self._scorer.recipe

    def predict(self, frame: DataFrame, prefix: str = "") -> DataFrame:
        """Lazy: the model runs when the result is used."""
        self.recipe.bind(arrow_schema(frame), labelled=False, table="the input")
        kept = self._scorer.kept(frame.columns)
        added = spark_schema(self._scorer.added(frame.columns, prefix))
        schema = StructType([frame.schema[index] for index in kept] + added.fields)
        return map_batches(grouped(frame, self.recipe), partial(_predict, self._folder, kept), schema)

    def evaluate(self, frame: DataFrame) -> tally.Metrics:
        self.recipe.bind(arrow_schema(frame), labelled=True, table="the input")
        network = self._scorer.network
        total = network.tally()
        with translated("the input"):
            parts = map_batches(grouped(frame, self.recipe), partial(_tally, self._folder), spark_schema(_TALLY))
            for (part,) in parts.collect():
                total = tally.add(total, tally.unflatten(torch.tensor(np.frombuffer(part)), total))
        return network.metrics(total)


def _predict(folder: str, kept: list[int], batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    for rows, added in Scorer(load_network(Folder(folder))).predict(batches):
        columns = rows.select(kept).columns + added
        yield from pa.table(columns, names=[str(i) for i in range(len(columns))]).to_batches()


def _tally(folder: str, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    total = Scorer(load_network(Folder(folder))).tally(batches)
    yield pa.record_batch([[tally.flatten(total).numpy().tobytes()]], schema=_TALLY)
