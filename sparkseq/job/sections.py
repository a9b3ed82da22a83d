"""A config from its sections as Python arguments, among which sources may be tables that the caller holds."""

import datetime
import os
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from torch import nn

from sparkseq.config.files import make_config
from sparkseq.config.schema import Config
from sparkseq.errors import InputError
from sparkseq.nn import describe


def plain(value: Any) -> Any:
    """What a notebook has to hand, as a config spells it. A table stays as it is."""
    if isinstance(value, dict):
        return {plain(key): plain(inner) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return list(map(plain, value))
    if isinstance(value, nn.Module):
        return describe(value)
    if isinstance(value, datetime.date):
        return value.isoformat()
    if isinstance(value, np.generic):
        return value.item()
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def plain_sections(given: Mapping[str, Any]) -> dict[str, Any]:
    """A copy without the sections that are None, in which `data`, `model` and `train` are dicts."""
    sections = {name: plain(section) for name, section in given.items() if section is not None}
    for name in ("data", "model", "train"):
        if not isinstance(sections.setdefault(name, {}), dict):
            raise InputError(f"{name}: expected a dict, got {sections[name]!r}.")
    return sections


def config_with_tables(
    train: Any, sections: dict[str, Any], output: str, is_table: Callable[[object], bool], noun: str
) -> tuple[Config, dict[str, Any]]:
    """Also returns the tables by their keys in `data`. The config has only a name for each, which ends in `noun`."""
    data, tables = dict(sections["data"]), {}

    def named(key: str, source: Any) -> Any:
        if not is_table(source):
            return source
        tables[key] = source
        return {"table": f"the {key} {noun}"}

    if "train" in data:
        raise InputError(f"data.train: the training data is the {noun} that fit is given.\nRemove the key.")
    data["train"] = named("train", train)
    for split in data.keys() & {"validation", "test"}:
        data[split] = named(split, data[split])
    labels = data.get("labels")
    if is_table(labels):
        labels = {"source": labels}
    if isinstance(labels, dict) and "source" in labels:
        data["labels"] = labels | {"source": named("labels", labels["source"])}
    return make_config(sections | {"data": data, "output": output}), tables
