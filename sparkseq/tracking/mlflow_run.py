"""A run in MLflow, brought up to date with a record.

Each part asks the server what it has, and adds the rest. So it can be cut off anywhere, and done again.
"""

import getpass
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import mlflow.pyfunc
from mlflow import MlflowClient
from mlflow.entities import LoggedModel, LoggedModelOutput, LoggedModelStatus, Metric, Param, Run
from mlflow.exceptions import MlflowException
from mlflow.models import Model, ModelSignature

from sparkseq.tracking.record import ModelFiles, Point, Results, RunRecord

_IDENTITY_TAG = "sparkseq.run_id"
_MODEL = "model"


class MlflowRun:
    def __init__(self, record: RunRecord, timestamps: dict[Point, int]) -> None:
        """`timestamps` has when each point was first sent. MLflow drops an exact repeat, as after a time-out."""
        self._client = MlflowClient()
        self._timestamps = timestamps
        run = self._find_or_create(record)
        self.id: str = run.info.run_id
        self._experiment_id, self._status = run.info.experiment_id, run.info.status
        self._params = set(run.data.params)
        self._points: set[tuple[str, int]] = set()
        for name in run.data.metrics:
            for metric in self._client.get_metric_history(self.id, name):
                self._points.add((name, metric.step))
                timestamps[Point(name, metric.step, metric.value)] = metric.timestamp

    def log_training(self, record: RunRecord) -> None:
        if not record.results and self._status != "RUNNING":
            self._client.update_run(self.id, status="RUNNING")
            self._status = "RUNNING"
        # MLflow lets no param change, though a run may resume on other workers.
        params = [Param(key, value) for key, value in record.params.items() if key not in self._params]
        self._client.log_batch(self.id, params=params, synchronous=True)
        self._params.update(record.params)
        self._log_points(record.curves)

    def log_results(self, record: RunRecord, results: Results) -> str:
        """Returns the model's URI. What a server is likeliest to refuse comes last."""
        self._log_points(results.scores)
        self.end("FINISHED", results.end_time)
        sizes = {file.path: file.file_size for file in self._client.list_artifacts(self.id)}
        for file in map(Path, results.artifacts):
            if sizes.get(file.name) != file.stat().st_size:
                self._client.log_artifact(self.id, str(file))
        model = self._log_model(record, results)
        if results.registered_model_name:
            return self._register(model, results.registered_model_name)
        return model.model_uri

    def end(self, status: str, end_time: int | None = None) -> None:
        if self._status != status:
            self._client.set_terminated(self.id, status, end_time)
            self._status = status

    def _find_or_create(self, record: RunRecord) -> Run:
        experiment_id = self._experiment(record.experiment)
        if found := self._client.search_runs([experiment_id], f"tags.`{_IDENTITY_TAG}` = '{record.identity}'"):
            return found[0]
        tags = record.tags | {_IDENTITY_TAG: record.identity}
        with suppress(KeyError, OSError):  # A container's user may have no name.
            tags["mlflow.user"] = getpass.getuser()
        return self._client.create_run(experiment_id, record.start_time, tags, record.name)

    def _experiment(self, name: str) -> str:
        if experiment := self._client.get_experiment_by_name(name):
            return experiment.experiment_id
        try:
            return self._client.create_experiment(name)
        except MlflowException as error:
            if not _exists_already(error):
                raise
        return self._client.get_experiment_by_name(name).experiment_id  # Another job has just made it.

    def _log_points(self, points: list[Point]) -> None:
        missing = [point for point in points if (point.name, point.step) not in self._points]
        self._client.log_batch(self.id, metrics=self._metrics(missing), synchronous=True)
        self._points.update((point.name, point.step) for point in missing)

    def _metrics(self, points: list[Point], model_id: str | None = None) -> list[Metric]:
        now = round(time.time() * 1000)
        return [
            Metric(point.name, point.value, self._timestamps.setdefault(point, now), point.step, model_id=model_id)
            for point in points
        ]

    def _log_model(self, record: RunRecord, results: Results) -> LoggedModel:
        found = self._client.search_logged_models([self._experiment_id], f"source_run_id = '{self.id}'")
        model = next((model for model in found if model.name == _MODEL), None)
        model = model or self._client.create_logged_model(self._experiment_id, _MODEL, self.id, params=record.params)
        if model.status == LoggedModelStatus.READY:
            return model
        self._upload(model, results.model)
        outputs = self._client.get_run(self.id).outputs
        if not (outputs and any(output.model_id == model.model_id for output in outputs.model_outputs)):
            self._client.log_outputs(self.id, [LoggedModelOutput(model.model_id, step=0)])
        self._client.log_batch(self.id, metrics=self._metrics(results.scores, model.model_id), synchronous=True)
        return self._client.finalize_logged_model(model.model_id, LoggedModelStatus.READY)

    def _upload(self, model: LoggedModel, files: ModelFiles) -> None:
        with tempfile.TemporaryDirectory(prefix="sparkseq-") as folder:
            mlflow.pyfunc.save_model(
                folder,
                mlflow_model=Model(model.artifact_location, run_id=self.id, model_id=model.model_id),
                signature=ModelSignature.from_dict(files.signature),
                **files.model_dump(exclude={"signature"}),
            )
            self._client.log_model_artifacts(model.model_id, folder)

    def _register(self, model: LoggedModel, name: str) -> str:
        try:
            self._client.create_registered_model(name)
        except MlflowException as error:
            if not _exists_already(error):
                raise
        versions = self._client.search_model_versions(f"run_id = '{self.id}'")
        version = next((version for version in versions if version.name == name), None)
        version = version or self._client.create_model_version(
            name, model.model_uri, self.id, await_creation_for=0, model_id=model.model_id
        )
        return f"models:/{name}/{version.version}"


def _exists_already(error: MlflowException) -> bool:
    return error.error_code in ("RESOURCE_ALREADY_EXISTS", "ALREADY_EXISTS")
