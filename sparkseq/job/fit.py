"""`sparkseq.fit`: a job on tables in memory, with no Spark and no Java."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, nullcontext
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from sparkseq.config.schema import Config
from sparkseq.errors import InputError, SparkseqError
from sparkseq.inference.model import Model, load
from sparkseq.job.job import Job
from sparkseq.job.local_launcher import LocalLauncher
from sparkseq.job.memory_engine import MemoryEngine
from sparkseq.job.observer import LoggingObserver, in_python
from sparkseq.job.sections import config_with_tables, plain_sections
from sparkseq.job.tables import placed_spec
from sparkseq.run.life_cycle import Flags
from sparkseq.run.run_folder import RunFolder
from sparkseq.tracking.tracker import Tracker, check_mlflow
from sparkseq.worker.in_process import own_torch_state

_READ_IT = "Read it, as with pandas.read_parquet, and pass the table. To have Spark read it, use `sparkseq run`."


def fit(
    frame: Any,
    *,
    inputs: dict[str, Any] | None = None,
    task: dict[str, Any] | list[dict[str, Any]] | None = None,
    data: dict[str, Any] | None = None,
    model: dict[str, Any] | None = None,
    train: dict[str, Any] | None = None,
    mlflow: dict[str, Any] | None = None,
    output: str | Path | None = None,
    overwrite: bool = False,
) -> Model:
    """Train a model on a pandas DataFrame or an Arrow table.

    `inputs`, `task`, `data`, `model`, `train` and `mlflow` are a config's sections. `data` has no `train`, and its
    `validation`, `test` and the `source` of its `labels` may be tables too.

    With `output`, that folder keeps the whole run, and the same call resumes it. Another config, or other rows, are
    refused there unless `overwrite` is set. Without `output`, nothing is left on disk.
    """
    _check_is_table(frame)
    sections = plain_sections(
        {"inputs": inputs, "task": task, "data": data, "model": model, "train": train, "mlflow": mlflow}
    )
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="sparkseq-")) if output is None else output
        config, tables = config_with_tables(frame, sections, os.fspath(folder), _is_table, "table")
        _check_sources(config, tables)
        check_mlflow(config)
        with own_torch_state(may_use_gpu=config.train.device != "cpu"), _errors_in_python():
            observer = LoggingObserver()
            with _job(config, tables, observer, output is not None, overwrite) as job:
                observer.finished(job.train())
            return load(config.output)


@contextmanager
def _job(
    config: Config, tables: dict[str, Any], observer: LoggingObserver, is_kept: bool, overwrite: bool
) -> Iterator[Job]:
    engine = MemoryEngine(config, tables)
    launcher = LocalLauncher(config.train)
    if not (is_kept or config.mlflow):
        yield Job(config, engine, launcher, observer, Flags())
        return

    from sparkseq.job.reporter import Reporter

    run = RunFolder(config.output)
    flags = Flags(overwrite, tables_digest=engine.digest(placed_spec(engine, config))) if is_kept else Flags()
    tracker = Tracker(run, config.mlflow, observer.say, observer.warn, is_kept) if config.mlflow else None
    with closing(tracker) if tracker else nullcontext():
        yield Job(config, engine, launcher, observer, flags, Reporter(run, observer.warn, tracker))


def _is_table(value: object) -> bool:
    """Raises for a Spark DataFrame, which it knows without importing Spark."""
    if any(kind.__module__.startswith("pyspark.") and kind.__name__ == "DataFrame" for kind in type(value).__mro__):
        raise TypeError(
            "fit takes pandas or Arrow tables, and got a Spark DataFrame.\n"
            "Train in Spark with sparkseq.SequenceEstimator, or collect the rows with toPandas()."
        )
    return isinstance(value, pd.DataFrame | pa.Table | pa.RecordBatch)


def _check_is_table(frame: object) -> None:
    if isinstance(frame, str | os.PathLike):
        raise TypeError(f"frame: expected a pandas DataFrame or an Arrow table, got a path.\n{_READ_IT}")
    if not _is_table(frame):
        kind = type(frame)
        raise TypeError(
            f"frame: expected a pandas DataFrame or an Arrow table, got a {kind.__module__}.{kind.__name__}."
        )


def _check_sources(config: Config, tables: dict[str, Any]) -> None:
    for key, source in config.data.tables().items():
        if key not in tables:
            raise InputError(f"data.{key}: fit takes a table in memory, and does not read {source}.\n{_READ_IT}")
    if not len(tables["train"]):  # pandas then has no types to check, so the first error would be about those.
        raise InputError(f"data.train: {config.data.train} has no rows.")


@contextmanager
def _errors_in_python() -> Iterator[None]:
    try:
        yield
    except SparkseqError as error:
        error.args = (in_python(str(error)),)
        raise
