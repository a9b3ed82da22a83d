"""What the two stages share: the Params of `transform`, and the form in which Spark ML saves them."""

import json
from collections.abc import Callable
from typing import Any, Self

from pyspark.ml.param import Param, Params, TypeConverters
from pyspark.ml.util import DefaultParamsReader
from pyspark.sql import DataFrame, SparkSession

from sparkseq.credentials import public
from sparkseq.errors import InputError, suggest
from sparkseq.formats import Format
from sparkseq.job.sections import plain
from sparkseq.spark.io import hadoop
from sparkseq.spark.io.listing import escaped
from sparkseq.spark.versions import save_metadata

FORMAT: Format = Format("Spark ML stage", "metadata", version=1)


def param(name: str, doc: str, convert: Callable[[Any], Any] = plain) -> Param[Any]:
    return Param(Params._dummy(), name, doc, convert)


class TransformParams(Params):
    prefix = param("prefix", "goes before the name of each added column", TypeConverters.toString)
    embeddings = param("embeddings", "whether to add a vector for each sequence", TypeConverters.toBoolean)
    per = param("per", "for a next model: token answers at every token, and adds its surprise")
    device = param("device", "where transform computes: auto, cpu or cuda", TypeConverters.toString)
    label_table = param("label_table", "a DataFrame or a source of keys and as_of, whose rows get the predictions")
    as_of = param("as_of", "the moment of prediction, or a forecast's first time: only earlier rows are read")
    explain = param("explain", "whether to add each prediction's main inputs", TypeConverters.toBoolean)
    evidence = param("evidence", "whether to add the events that mattered most", TypeConverters.toBoolean)
    summaries = param("summaries", "whether to add the summaries of each history", TypeConverters.toBoolean)
    allowed = param("allowed", "for next: the only values that may be predicted, as a list, a DataFrame or a source")
    steps = param("steps", "for next: continue each sequence to its end, by at most this many", TypeConverters.toInt)
    queries = param("queries", "for next: whether to add the vector that ranks the items", TypeConverters.toBoolean)
    expire_after = param("expire_after", 'in a stream: forget a key after a silence such as "30 days"')
    reset_states = param("reset_states", "in a stream: forget what another model read", TypeConverters.toBoolean)

    def __init__(self) -> None:
        super().__init__()
        self._setDefault(prefix="", embeddings=False, device="auto")

    def setParams(self, **params: Any) -> Self:
        for name in params:
            if name not in (names := [own.name for own in self.params]):
                raise InputError(f'{type(self).__name__} has no Param "{name}".\n{suggest(name, names, "Its Params")}')
        return self._set(**params)

    def _value(self, name: str) -> Any:
        return self.getOrDefault(name) if self.isDefined(name) else None


def check_frame(dataset: object) -> None:
    if not isinstance(dataset, DataFrame):
        got = f"{type(dataset).__module__}.{type(dataset).__name__}"
        raise TypeError(f"expected a Spark DataFrame, got a {got}. Convert it with spark.createDataFrame.")


def save_params(stage: Params, path: str, spark: SparkSession) -> None:
    save_metadata(stage, path, spark, {"sparkseq": FORMAT.stamp({})})


def check_savable(stage: Params) -> None:
    for own, value in stage.extractParamMap().items():
        if _holds_frame(value):
            raise InputError(
                f"{own.name}: it holds a DataFrame, which cannot be saved with the stage.\n"
                "Name the table by its path, or as {table: ...}."
            )
        if public(value) != value:
            raise InputError(
                f"{own.name}: it holds credentials, which would be saved with the stage.\n"
                "Give them in the environment, or in Spark's own settings."
            )


def restore_params(stage: Params, path: str, spark: SparkSession) -> None:
    (document,), *_ = spark.read.text(f"{escaped(hadoop.qualified(spark, path))}/{FORMAT.file}").take(1)
    metadata = json.loads(document)
    if metadata["class"] != f"sparkseq.{type(stage).__name__}":
        raise InputError(f"{path} holds a {metadata['class']}, not a {type(stage).__name__}.\nLoad it with that class.")
    FORMAT.check(metadata.get("sparkseq"), path)
    stage._resetUid(metadata["uid"])
    DefaultParamsReader.getAndSetParams(stage, metadata)  # type: ignore[type-var]


def _holds_frame(value: Any) -> bool:
    return any(map(_holds_frame, value.values())) if isinstance(value, dict) else isinstance(value, DataFrame)
