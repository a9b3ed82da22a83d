"""`SequenceModel`: a trained model as a Transformer."""

import json
from contextlib import suppress
from typing import Any

import pandas as pd
from py4j.protocol import Py4JError
from pyspark.ml import Model
from pyspark.ml.functions import array_to_vector
from pyspark.ml.util import MLReadable, MLReader, MLWritable, MLWriter
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.types import ArrayType

from sparkseq.config.files import make_source
from sparkseq.dataset.preprocessor import Preprocessor
from sparkseq.errors import InputError, log_warnings
from sparkseq.examples.spec import DataSpec, matching
from sparkseq.inference.items import allowed_table
from sparkseq.inference.request import Request, moment
from sparkseq.inference.scorer import Scorer
from sparkseq.model import store
from sparkseq.run.run_folder import METRICS
from sparkseq.spark.frames import column, with_fields
from sparkseq.spark.io import hadoop, sources
from sparkseq.spark.io.reading import ReadRequest
from sparkseq.spark.ml.params import FORMAT, TransformParams, check_frame, check_savable, restore_params, save_params
from sparkseq.spark.ml.saving import StageWriter
from sparkseq.spark.scoring import SparkScorer
from sparkseq.spark.streams import StreamScorer
from sparkseq.spark.versions import try_cast
from sparkseq.storage import Folder, InMemoryFolder
from sparkseq.tasks.target import Target


class SequenceModel(Model, TransformParams, MLWritable, MLReadable["SequenceModel"]):
    """Made by `SequenceEstimator.fit` or by `load`. It holds its weights, and needs no folder to stay."""

    __module__ = "sparkseq"  # A saved pipeline names its stages' classes, so the name must be the public one.

    def __init__(self, files: InMemoryFolder, metrics: dict[str, Any]) -> None:
        super().__init__()
        self._files = files
        self._tasks = store.Description.load(files).task
        self._preprocessor = Preprocessor.load(files, store.FORMAT)
        self.metrics = metrics
        """What a run has in `metrics.json`."""

    @property
    def labels(self) -> Any:
        """A categorical target's labels in the order of `probabilities`, else None. For named tasks, a dict."""
        return self._tasks.labels(self._preprocessor)

    def drift(self, dataset: DataFrame, labels: DataFrame | None = None, *, as_of: Any = None) -> pd.DataFrame:
        """How the inputs compare with training's, as `Model.drift` gives it. It takes one pass over the rows."""
        check_frame(dataset)
        request = Request(label_table=labels is not None, as_of=moment(as_of))
        return SparkScorer(self._files, [], request, "cpu").drift(dataset, labels).to_pandas()

    def _transform(self, dataset: DataFrame) -> DataFrame:
        check_frame(dataset)
        if dataset.isStreaming and self._preprocessor.spec.events:
            return self._transform_stream(dataset)
        dataset, targets = self._with_targets(dataset)
        scorer = SparkScorer(self._files, [], self._request(targets), self._value("device"))
        self._allow_and_warn(scorer, dataset.sparkSession)
        answered = scorer.predict(dataset, self._label_table(dataset.sparkSession, scorer.local.spec))
        return self._with_columns_for_evaluators(answered, scorer.local)

    def _transform_stream(self, stream: DataFrame) -> DataFrame:
        expire_after, resets = self._value("expire_after"), bool(self._value("reset_states"))
        scorer = StreamScorer(self._files, self._request(), self._value("device"), expire_after, resets)
        self._allow_and_warn(scorer, stream.sparkSession)
        return self._with_columns_for_evaluators(scorer.predict_stream(stream), scorer.local)

    def _allow_and_warn(self, scorer: SparkScorer, spark: SparkSession) -> None:
        if _is_table(allowed := self._value("allowed")):
            table = allowed if isinstance(allowed, DataFrame) else make_source(allowed, "allowed")
            log_warnings(scorer.allow(spark, table, "allowed"))
        log_warnings(scorer.local.warnings)

    def _request(self, targets: tuple[str, ...] = ()) -> Request:
        asked = {name: self._value(name) for name in ("prefix", "embeddings", "per", "steps")}
        asked |= {name: bool(self._value(name)) for name in ("explain", "evidence", "summaries", "queries")}
        if not _is_table(allowed := self._value("allowed")):
            asked["allowed"] = allowed_table(self._tasks, allowed)
        has_labels = self._value("label_table") is not None
        return Request(**asked, label_table=has_labels, targets=targets, as_of=moment(self._value("as_of")))

    def _with_targets(self, dataset: DataFrame) -> tuple[DataFrame, tuple[str, ...]]:
        """A key's row gets the targets that its events have. One that is a field of a struct becomes a column."""
        spec = self._preprocessor.spec
        names = [name for name, field in spec.targets.items() if not (field.is_shifted or spec.series)]
        if spec.events and self._value("label_table") is None and all(task.per == "sequence" for task in self._tasks):
            for name in names:
                with suppress(InputError):  # It may be absent.
                    dataset = with_fields(dataset, [name])
        return dataset, tuple(name for name in names if matching(name, dataset.columns))

    def _label_table(self, spark: SparkSession, spec: DataSpec) -> DataFrame | None:
        labels = self._value("label_table")
        if labels is None or isinstance(labels, DataFrame):
            return labels
        needs = ReadRequest("label_table", spec.label_names(with_targets=False))
        table = sources.read(spark, make_source(labels, "label_table"), spec, needs, types_others=True)
        log_warnings(table.warnings)
        return table.frame

    def _with_columns_for_evaluators(self, answered: DataFrame, scorer: Scorer) -> DataFrame:
        numeric: dict[str, Column] = {}
        for task, target in self._tasks.with_targets(self._preprocessor):
            if task.has_class_probabilities and (task.per == "sequence" or scorer.spec.events):
                numeric |= _for_evaluators(answered, scorer.request.prefix + task.column_prefix, target)
        scorer.check_free(numeric, answered.columns)
        return answered.withColumns(numeric) if numeric else answered

    def write(self) -> MLWriter:
        check_savable(self)
        return _Writer(self)

    @classmethod
    def read(cls) -> MLReader["SequenceModel"]:
        return _Reader()


def _is_table(allowed: object) -> bool:
    """Rather than a list."""
    return isinstance(allowed, DataFrame | str | dict)


def _for_evaluators(answered: DataFrame, prefix: str, target: Target) -> dict[str, Column]:
    """Spark's evaluators want classes as doubles, and scores as a vector. An unknown label is one more class."""
    prediction, probabilities = column(f"{prefix}prediction"), column(f"{prefix}probabilities")
    dtype = answered.schema[f"{prefix}prediction"].dataType
    labels = target.labels.to_pylist()
    listed = F.from_json(F.lit(json.dumps(labels)), ArrayType(dtype))

    def index_of(label: Column) -> Column:
        position = F.call_function("array_position", listed, try_cast(label, dtype))  # 3.5's own takes no column.
        return F.when(position > 0, position - 1).when(label.isNotNull(), len(labels)).cast("double")

    numeric = {
        "rawPrediction": F.when(probabilities.isNotNull(), array_to_vector(probabilities)),
        "prediction_index": index_of(prediction),
    }
    if true := matching(target.name, answered.columns):
        numeric["label_index"] = index_of(column(true[0]))
    return {prefix + name: values for name, values in numeric.items()}


class _Writer(StageWriter):
    """Spark ML's metadata beside a model's folder, so `sparkseq.load` opens the same path with no Spark."""

    def __init__(self, model: SequenceModel) -> None:
        super().__init__()
        self._model = model

    def write_to(self, folder: Folder, path: str) -> None:
        files = self._model._files
        save_params(self._model, path, self.sparkSession)
        folder.write_json(METRICS, self._model.metrics)
        for name in files.names():
            (folder / "model").write(name, files.read(name))


class _Reader(MLReader[SequenceModel]):
    """Also opens a run or a model that the commands made."""

    def load(self, path: str) -> SequenceModel:
        folder = self._folder(path)
        files = store.model_folder(folder)
        if not files.has(store.FORMAT.file) and folder.has(FORMAT.file):
            raise InputError(f"{folder} holds another kind of Spark ML stage.\nLoad it with the class that saved it.")
        store.FORMAT.read(files)
        model = SequenceModel(InMemoryFolder.copy_of(files), folder.read_json(METRICS) if folder.has(METRICS) else {})
        if folder.has(FORMAT.file):
            restore_params(model, str(path), self.sparkSession)
        return model

    def _folder(self, path: str) -> Folder:
        """As Spark reaches it, which saves a stage; or else as Arrow does, which writes a run."""
        with suppress(Py4JError, OSError, InputError):
            folder = hadoop.reach(self.sparkSession, hadoop.qualified(self.sparkSession, path), {})
            if folder.has("model") or folder.has(store.FORMAT.file):
                return folder
        return Folder.at(path)
