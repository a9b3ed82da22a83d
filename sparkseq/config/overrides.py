"""Dotted keys, as in `train.workers=2`."""

import json
from collections.abc import Mapping
from typing import Any

from sparkseq.errors import InputError

_SHORT_FORMS = {"data.labels": "source", "task.target": "column"}


def set_key(given: dict[str, Any], path: str, value: Any) -> None:
    """In a config that is not checked yet."""
    *parents, key = path.split(".")
    section = given
    for depth, parent in enumerate(parents):
        inner = section.get(parent)
        if isinstance(inner, str):  # The short form of a source or of a column.
            usual = "path" if parents[0] == "data" else "type"
            inner = {_SHORT_FORMS.get(".".join(parents[: depth + 1]), usual): inner}
        elif isinstance(inner, list) and parents[: depth + 1] == ["task"]:
            section = {str(task.get("name")): task for task in inner if isinstance(task, dict)}
            if len(parents) == 1 or parents[1] not in section:
                raise InputError(f"{path}: task is a list, so write task.NAME.{key}. Its names: {', '.join(section)}")
            continue
        elif isinstance(inner, list):
            raise InputError(f"{path}: {'.'.join(parents[: depth + 1])} is a list, so set it whole.")
        section[parent] = inner if isinstance(inner, dict) else {}
        section = section[parent]
    section[key] = value


def spelled(values: Mapping[str, Any]) -> str:
    """As overrides."""
    return " ".join(f"{key}={spelled_value(value)}" for key, value in values.items())


def spelled_value(value: Any) -> str:
    return value if isinstance(value, str) and value.isprintable() else json.dumps(value)
