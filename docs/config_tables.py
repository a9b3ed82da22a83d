"""Writes the tables of docs/config.md from the schema. Run it after changing a key."""

import json
import re
from pathlib import Path
from typing import Literal, get_args, get_origin

from pydantic.fields import FieldInfo

from sparkseq.columns import COLUMN_TYPES
from sparkseq.config.data import DataConfig, Source
from sparkseq.config.schema import Config, ModelConfig, TrainConfig
from sparkseq.config.tracking import MlflowConfig
from sparkseq.config.tuning import TuneConfig
from sparkseq.settings import Settings
from sparkseq.tasks.registry import TASKS

PAGE = Path(__file__).with_name("config.md")

_SECTIONS = {"top": Config, "data": DataConfig, "source": Source, "model": ModelConfig, "train": TrainConfig}
_SECTIONS |= {"mlflow": MlflowConfig, "tune": TuneConfig}
_BY_TYPE = {"inputs": COLUMN_TYPES, "task": TASKS}
_NOT_TYPED = {"top": {"data", "model", "train"}, "inputs": {"type"}, "task": {"type", "target_type"}}


def with_tables(page: str) -> str:
    """Each table follows a comment that names it."""
    return re.sub(r"(<!-- keys: (\w+) -->\n)(\|.*\n)*", lambda found: found[1] + _table(found[2]), page)


def _table(name: str) -> str:
    kinds: dict[str, type[Settings]] = _BY_TYPE.get(name) or {"": _SECTIONS[name]}
    users: dict[tuple[str, str, str], list[str]] = {}
    for kind, settings in kinds.items():
        for key, field in settings.model_fields.items():
            if key not in _NOT_TYPED.get(name, ()) and field.description:
                users.setdefault((f"`{key}`", _default(field), _meaning(field)), []).append(f"`{kind}`")
    rows = [["key", "for", "default", "meaning"], ["---"] * 4]
    rows += [[key, "all" if len(own) == len(kinds) else ", ".join(own), *rest] for (key, *rest), own in users.items()]
    return "".join(f"| {' | '.join(row if len(kinds) > 1 else [row[0], *row[2:]])} |\n" for row in rows)


def _default(field: FieldInfo) -> str:
    if field.is_required():
        return "required"
    return "" if field.default is None else "`{}`".format(json.dumps(field.default).strip('"'))


def _meaning(field: FieldInfo) -> str:
    parts = [part for part in (field.annotation, *get_args(field.annotation)) if get_origin(part) is Literal]
    choices = [f"`{choice}`" for part in parts for choice in get_args(part)]
    listed = f" One of {', '.join(choices)}." if len(choices) > 1 else ""
    return " ".join(str(field.description).split()) + listed


if __name__ == "__main__":
    PAGE.write_text(with_tables(PAGE.read_text()))
