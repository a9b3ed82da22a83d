"""`SequenceEstimator`: a job whose training data is a DataFrame."""

import tempfile
import uuid
from contextlib import nullcontext
from typing import Any

from pyspark.ml import Estimator
from pyspark.ml.param import TypeConverters
from pyspark.ml.util import MLReadable, MLReader, MLWritable, MLWriter
from pyspark.sql import DataFrame

from sparkseq.errors import InputError
from sparkseq.job.observer import LoggingObserver
from sparkseq.job.sections import config_with_tables, plain_sections
from sparkseq.spark.cluster import local_threads
from sparkseq.spark.io import paths
from sparkseq.spark.job import spark_job
from sparkseq.spark.ml.model import SequenceModel
from sparkseq.spark.ml.params import (
    TransformParams,
    check_frame,
    check_savable,
    param,
    restore_params,
    save_params,
)
from sparkseq.spark.ml.saving import StageWriter
from sparkseq.storage import Folder, InMemoryFolder

_SECTIONS = ("data", "inputs", "task", "model", "train", "mlflow")
_TUNED = {"lr": "train", "epochs": "train", "hidden": "model", "layers": "model", "dropout": "model"}


class SequenceEstimator(Estimator[SequenceModel], TransformParams, MLWritable, MLReadable["SequenceEstimator"]):
    """Takes a config's sections as arguments. The keys that are tuned most are Params of their own too."""

    __module__ = "sparkseq"  # A saved pipeline names its stages' classes, so the name must be the public one.

    data = param("data", "a config's data section, without train; a source in it may be a DataFrame")
    inputs = param("inputs", "each input column and its type")
    task = param("task", "its type, target and options")
    model = param("model", "a config's model section; its encoder may be a registered layer")
    train = param("train", "a config's train section")
    mlflow = param("mlflow", "a config's mlflow section")
    work_dir = param("work_dir", "a folder that all executors reach, in which each fit keeps its run")
    lr = param("lr", "overrides train.lr", TypeConverters.toFloat)
    epochs = param("epochs", "overrides train.epochs", TypeConverters.toInt)
    hidden = param("hidden", "overrides model.hidden", TypeConverters.toInt)
    layers = param("layers", "overrides model.layers", TypeConverters.toInt)
    dropout = param("dropout", "overrides model.dropout", TypeConverters.toFloat)

    def __init__(self, **params: Any) -> None:
        super().__init__()
        self.setParams(**params)

    def _fit(self, dataset: DataFrame) -> SequenceModel:
        check_frame(dataset)
        spark, work_dir = dataset.sparkSession, self._value("work_dir")
        if dataset.isStreaming:
            raise InputError("fit: the DataFrame is a stream, which has no end to train to.\nRead it with spark.read.")
        if not (work_dir or local_threads(spark)):
            raise InputError(
                "work_dir: it is required outside local mode.\nName a folder that the driver and all executors reach."
            )
        kept = work_dir and paths.run_folder(spark, str(work_dir), "work_dir")
        with nullcontext(kept) if kept else tempfile.TemporaryDirectory(prefix="sparkseq-") as folder:
            output = (Folder.at(folder) / f"fit-{uuid.uuid4().hex[:12]}").uri
            config, dataframes = config_with_tables(dataset, self._sections(), output, _is_dataframe, "DataFrame")
            observer = LoggingObserver()
            job = spark_job(config, lambda: spark, observer, dataframes=dataframes)
            metrics = job.train()
            fitted = SequenceModel(InMemoryFolder.copy_of(job.run.model), metrics)
        observer.finished(metrics)
        return self._copyValues(fitted)

    def _sections(self) -> dict[str, Any]:
        sections = plain_sections({name: self._value(name) for name in _SECTIONS})
        for key, section in _TUNED.items():
            if self._value(key) is not None:
                sections[section][key] = self._value(key)
        return sections

    def write(self) -> MLWriter:
        check_savable(self)
        return _Writer(self)

    @classmethod
    def read(cls) -> MLReader["SequenceEstimator"]:
        return _Reader()


def _is_dataframe(value: object) -> bool:
    return isinstance(value, DataFrame)


class _Writer(StageWriter):
    def __init__(self, estimator: SequenceEstimator) -> None:
        super().__init__()
        self._estimator = estimator

    def write_to(self, folder: Folder, path: str) -> None:
        save_params(self._estimator, path, self.sparkSession)


class _Reader(MLReader[SequenceEstimator]):
    def load(self, path: str) -> SequenceEstimator:
        estimator = SequenceEstimator()
        restore_params(estimator, path, self.sparkSession)
        return estimator
