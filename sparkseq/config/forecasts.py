"""What a config for `forecast` may leave unsaid, and what it may not say."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from pydantic import ValidationError

from sparkseq.columns.column import Column
from sparkseq.config.data import ByColumn, DataConfig, Last, Source, listed
from sparkseq.examples.spec import matching
from sparkseq.tasks.forecast.task import Forecast


def completed(given: Any) -> Any:
    """Of a config that is not checked yet. Any other than a forecast's is returned as it is."""
    task = given.get("task") if isinstance(given, dict) else None
    task = task[0] if isinstance(task, list) and len(task) == 1 else task
    if not (isinstance(task, dict) and task.get("type") == "forecast" and isinstance(given.get("data"), dict)):
        return given
    data, inputs = dict(given["data"]), given.get("inputs") or {}
    with suppress(ValidationError):  # The task's own check names the mistake.
        forecast = Forecast.model_validate(task)
        if data.get("order_by") and not data.get("labels"):  # Or `check_forecast` names the mistake.
            data.setdefault("validation", {"last": forecast.backtests * forecast.horizon})
    if isinstance(inputs, dict):
        keys = listed(data.get("group_by")) or []
        inputs = {
            name: _constant(column) if name in keys else column
            for name, column in inputs.items()
            if not _is_plain_target(name, column, task)
        }
    return given | {"data": data, "inputs": inputs}


def _constant(column: Any) -> Any:
    return {"per": "sequence"} | (column if isinstance(column, dict) else {"type": column})


def _is_plain_target(name: Any, column: Any, task: dict[str, Any]) -> bool:
    """The target's past is read anyway, so listing it changes nothing."""
    return bool(matching(str(name), [str(task.get("target"))])) and column in ("number", {"type": "number"})


def check_forecast(task: Forecast, data: DataConfig) -> None:
    """Raise a ValueError for a `data` section that does not go with the task."""
    if len(data.order_by) != 1:
        raise ValueError(
            "data.order_by: a forecast needs one column, with each row's date, time or step number.\n"
            + ("Make one of them with {sql: ...}, as with make_date(year, month, 1)." if data.order_by else "Name it.")
        )
    if matching(task.target, [*data.group_by, *data.order_by]):
        raise ValueError(f'{task.section}.target: "{task.target}" groups or orders the rows.\nChoose another.')
    if data.labels:
        raise ValueError("data.labels: a forecast takes its target from the series themselves.\nRemove the key.")
    if data.overlong != "keep_last":
        raise ValueError("data.overlong: a forecast keeps a series' last periods.\nRemove the key.")
    if task.backtests > 1 and data.validation != Last(last=task.backtests * task.horizon):
        raise ValueError(
            f"{task.section}.backtests: it sets data.validation, to the last {task.backtests} horizons.\n"
            "Remove one of the two keys."
        )
    if len(data.sources()) > 1 and data.split_columns():
        raise ValueError("data: a forecast holds out by sources or by a column, and not by both.\nChoose one.")
    if isinstance(data.validation, Source) and data.test and not isinstance(data.test, Source):
        raise ValueError("data.test: it must come after the source of data.validation.\nGive it as a source too.")


def check_no_forecast(inputs: Mapping[str, Column], data: DataConfig) -> None:
    if not inputs:
        raise ValueError("inputs: this key is required, with at least one column.")
    for name, column in inputs.items():
        if column.known_ahead:
            raise ValueError(f"inputs.{name}.known_ahead: it is for the task forecast.\nRemove the key.")
    if isinstance(data.test, Last) and isinstance(data.validation, ByColumn):
        raise ValueError(
            "data.test: the last events would take rows that validation's column holds out.\n"
            "Hold out both by a column, or both with {last: N}."
        )
