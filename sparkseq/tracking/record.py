"""All that MLflow should have of a run, as plain data. The process that talks to MLflow needs no torch to read it."""

from typing import NamedTuple

from sparkseq.settings import Settings


class Point(NamedTuple):
    name: str
    step: int
    value: float


class ModelFiles(Settings):
    """A model on the local disk, as the arguments of `mlflow.pyfunc.save_model`."""

    loader_module: str
    data_path: str
    code_paths: list[str]
    pip_requirements: list[str]
    signature: dict[str, str]


class Results(Settings):
    end_time: int | None
    scores: list[Point]
    artifacts: list[str]
    """Files on the local disk."""
    model: ModelFiles
    registered_model_name: str | None
    size: int
    """The bytes of all those files."""


class RunRecord(Settings):
    """Times are milliseconds since 1970."""

    experiment: str
    identity: str
    name: str | None
    start_time: int | None
    tags: dict[str, str]
    params: dict[str, str]
    curves: list[Point]
    results: Results | None = None
    """Once the run has finished."""


class Reply(Settings):
    problem: str | None = None
    run_id: str | None = None
    model_uri: str | None = None
