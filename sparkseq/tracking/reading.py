"""A run's folder as a record, under names and values that MLflow takes."""

import datetime
import json
import math
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from sparkseq import __version__
from sparkseq.config.tracking import MlflowConfig
from sparkseq.formats import checksum
from sparkseq.run.config_changes import leaves
from sparkseq.run.run_folder import CONFIG, METRICS, REPORT, RunFolder
from sparkseq.tracking.model_files import write_model_files
from sparkseq.tracking.record import Point, Results, RunRecord

_LONGEST_NAME, _LONGEST_VALUE = 200, 1_000
"""In characters. MLflow's limits are 250 and 6,000, which some servers count in bytes."""


def read_record(run: RunFolder, settings: MlflowConfig, is_kept: bool) -> RunRecord:
    """As of its latest checkpoint. A temporary folder's name would say nothing, so MLflow makes one up."""
    attempts = run.attempts()
    config = run.config().stored()
    for section in ("output", "mlflow"):
        config.pop(section, None)
    return RunRecord(
        experiment=settings.experiment,
        identity=run.identity(),
        name=run.root.name if is_kept else None,
        start_time=_milliseconds(datetime.datetime.fromisoformat(attempts[0]["began"])) if attempts else None,
        tags={"sparkseq.version": __version__} | ({"sparkseq.output": str(run.root)} if is_kept else {}),
        params={_name(key): _param(value) for key, value in leaves(config) if value is not None},
        curves=[point for line in run.history() for point in _curve_points(line)],
    )


def read_results(run: RunFolder, settings: MlflowConfig, staging: Path) -> Results:
    """Of a finished run. Its folder may be on any store, so its files are copied into `staging`."""
    metrics, ended = run.root.read_json(METRICS), run.root.info(METRICS).mtime
    artifacts = [staging / name for name in (CONFIG, METRICS, REPORT) if run.root.has(name)]
    for file in artifacts:
        file.write_bytes(run.root.read(file.name))
    model = write_model_files(run.model, run.config().model.modules, staging)
    return Results(
        end_time=_milliseconds(ended) if ended else None,
        scores=[point for key in ("validation", "test", "training") for point in _points(key, 0, metrics[key])],
        artifacts=list(map(str, artifacts)),
        model=model,
        registered_model_name=settings.registered_model_name,
        size=sum(file.stat().st_size for file in staging.rglob("*")),
    )


def _curve_points(line: dict[str, Any]) -> Iterator[Point]:
    """MLflow's tables show a metric's last value, which need not be the kept weights'. So curves have other names."""
    if line["kind"] == "step":
        yield from _points("by_step", line["step"], {key: line[key] for key in ("loss", "lr", "tokens_per_second")})
    else:
        yield from _points("by_epoch", line["epoch"], {"loss": line["loss"]})
        yield from _points("by_epoch/validation", line["epoch"], line["validation"] or {})


def _points(section: str, step: int, values: Mapping[str, Any]) -> Iterator[Point]:
    for key, value in values.items():
        if isinstance(value, int | float) and math.isfinite(value):
            yield Point(f"{section}/{_name(key)}", step, value)


def _name(key: str) -> str:
    """One that has to change gets a digest, so that `price ($)` and `price (%)` stay two names."""
    allowed = re.sub(r"[^\w.\- ]", "_", key)[:_LONGEST_NAME]
    return key if allowed == key else f"{allowed}-{checksum(key.encode())[:6]}"


def _param(value: Any) -> str:
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return text if len(text) <= _LONGEST_VALUE else f"{text[:_LONGEST_VALUE]}..."


def _milliseconds(time: datetime.datetime) -> int:
    return round(time.timestamp() * 1000)
