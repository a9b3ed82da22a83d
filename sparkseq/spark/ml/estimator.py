"""`SequenceEstimator`: a job whose training data is a DataFrame."""

import logging
import tempfile
import uuid
from contextlib import nullcontext
from typing import Any, Self

from pyspark.ml import Estimator
from pyspark.ml.param import TypeConverters
from pyspark.ml.util import MLReadable, MLReader, MLWritable, MLWriter
from pyspark.sql import DataFrame

from sparkseq.config.files import make_config
from sparkseq.config.schema import Config
from sparkseq.dataset.manifest import Manifest
from sparkseq.errors import InputError
from sparkseq.spark.cluster import local_threads
from sparkseq.spark.io import paths
from sparkseq.spark.job import Job
from sparkseq.spark.ml.model import SequenceModel
from sparkseq.spark.ml.params import (
    TransformParams,
    check_frame,
    check_savable,
    param,
    plain,
    restore_params,
    save_params,
)
from sparkseq.spark.ml.saving import StageWriter
from sparkseq.storage import Folder, Held
from sparkseq.training.progress import ProgressReader

_SECTIONS = ("data", "inputs", "task", "model", "train")
_TUNED = {"lr": "train", "epochs": "train", "hidden": "model", "layers": "model", "dropout": "model"}

_log = logging.getLogger("sparkseq")


class SequenceEstimator(Estimator[SequenceModel], TransformParams, MLWritable, MLReadable["SequenceEstimator"]):
    """Takes a config's sections as arguments. The keys that are tuned most are Params of their own too."""

    __module__ = "sparkseq"  # A saved pipeline names its stages' classes, so the name must be the public one.

    data = param("data", "a config's data section, without train; a source in it may be a DataFrame")
    inputs = param("inputs", "each input column and its type")
    task = param("task", "its type, target and options")
    model = param("model", "a config's model section; its encoder may be a registered layer")
    train = param("train", "a config's train section")
    work_dir = param("work_dir", "a folder that all executors reach, in which each fit keeps its run")
    lr = param("lr", "overrides train.lr", TypeConverters.toFloat)
    epochs = param("epochs", "overrides train.epochs", TypeConverters.toInt)
    hidden = param("hidden", "overrides model.hidden", TypeConverters.toInt)
    layers = param("layers", "overrides model.layers", TypeConverters.toInt)
    dropout = param("dropout", "overrides model.dropout", TypeConverters.toFloat)

    def __init__(self, **params: Any) -> None:
        super().__init__()
        self._update(params)

    def setParams(self, **params: Any) -> Self:
        self._update(params)
        return self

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
            config, dataframes = self._config(dataset, (Folder.at(folder) / f"fit-{uuid.uuid4().hex[:12]}").uri)
            job = Job(config, lambda: spark, _Logged(), dataframes=dataframes)
            metrics = job.train()
            fitted = SequenceModel(Held.copy_of(job.run.model), metrics)
        for warning in metrics["warnings"]:
            _log.warning("warning: %s", warning)
        return self._copyValues(fitted)

    def _config(self, dataset: DataFrame, output: str) -> tuple[Config, dict[str, DataFrame]]:
        """With the tables that are DataFrames, for each of which the config has only a name."""
        given = {name: plain(self._value(name)) for name in _SECTIONS if self._value(name) is not None}
        for name in ("data", "model", "train"):
            if not isinstance(given.setdefault(name, {}), dict):
                raise InputError(f"{name}: expected a dict, got {given[name]!r}.")
        for key, section in _TUNED.items():
            if self._value(key) is not None:
                given[section][key] = self._value(key)
        data, dataframes = given["data"], {}
        if "train" in data:
            raise InputError("data.train: an Estimator trains on the DataFrame that fit is given.\nRemove the key.")
        data["train"] = dataset
        if isinstance(data.get("labels"), DataFrame):
            data["labels"] = {"source": data["labels"]}
        places = {split: (data, split) for split in ("train", "validation", "test")}
        for name, (holder, key) in (places | {"labels": (data.get("labels"), "source")}).items():
            if isinstance(holder, dict) and isinstance(holder.get(key), DataFrame):
                dataframes[name], holder[key] = holder[key], {"table": f"the {name} DataFrame"}
        return make_config(given | {"output": output}), dataframes

    def write(self) -> MLWriter:
        check_savable(self)
        return _Writer(self)

    @classmethod
    def read(cls) -> MLReader["SequenceEstimator"]:
        return _Reader()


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


class _Logged:
    """What a job would print goes to the logger `sparkseq`."""

    def __init__(self) -> None:
        self._progress = ProgressReader()

    def say(self, message: str) -> None:
        _log.log(logging.WARNING if message.startswith("warning") else logging.INFO, message)

    def prepared(self, manifest: Manifest) -> None:
        for name, split in manifest.splits.items():
            for reason, rows in split.row_counts.skipped.items():
                self.say(f"warning: {rows:,} of {split.row_counts.read:,} {name} rows were skipped as {reason}.")
            if not split.sequences:
                self.say(f"warning: the {name} split is empty, so it gets no scores.")

    def progress(self, progress: dict[str, Any]) -> None:
        notes, epochs = self._progress.of(progress)
        for note in notes:
            self.say(note)
        for line in epochs:
            self.say(f"epoch {line['epoch']}/{progress['epochs']}: loss {line['loss']:.4f}; {line['validation'] or ''}")
