"""`{type: next, target: [page, price]}`: the short form of a list with one `next` task for each column."""

import itertools
import re
from collections.abc import Mapping
from typing import Any

from sparkseq.columns.column import Column
from sparkseq.columns.number import Number
from sparkseq.columns.time import Time
from sparkseq.examples.names import folded
from sparkseq.tasks.metrics.names import SKIPPED, UNSEEN_RATE
from sparkseq.tasks.next.task import FOR_CATEGORIES


def spelled_out(given: Any, inputs: Mapping[str, Column]) -> Any:
    """The list that the short form stands for. Any other `task` is returned as it is.

    A mapping under a task's name has keys for that task alone, which is what `task.price.loss_weight=2` sets.
    """
    if not isinstance(given, dict) or not isinstance(given.get("target"), list) or _type_of(given) != "next":
        return given
    targets = given["target"]
    _check(targets, given)
    names = _names(targets)
    own_keys = {key: value for key, value in given.items() if isinstance(value, dict)}
    for name in own_keys:
        if name not in names:
            raise ValueError(f'none of the tasks is named "{name}".\nTheir names: {", ".join(names)}')
    shared = {key: value for key, value in given.items() if key not in own_keys}
    numbers = [target for target in targets if isinstance(inputs.get(target), Number | Time)]
    tasks = []
    for name, target in zip(names, targets, strict=True):
        left_out = ("top_k", *FOR_CATEGORIES) if target in numbers and numbers != targets else ()
        keys = {key: value for key, value in shared.items() if key not in left_out}
        tasks.append(keys | {"type": "next", "name": name, "target": target} | own_keys.get(name, {}))
    return tasks


def _type_of(given: dict[str, Any]) -> Any:
    """An override for the task of a column named `type` turns `type: next` into a mapping."""
    kind = given.get("type")
    return kind.get("type") if isinstance(kind, dict) else kind


def _check(targets: list[Any], given: dict[str, Any]) -> None:
    if not targets or not all(isinstance(target, str) for target in targets):
        raise ValueError(f"target: expected a list of column names, got {targets!r}.\nWrite [page, price].")
    for position, target in enumerate(targets):
        if target in targets[:position]:
            raise ValueError(f'target lists "{target}" twice.\nRemove one.')
    if isinstance(given.get("name"), str):
        raise ValueError(
            "with several targets, each task is named after its column.\nRemove name, or write a list of tasks."
        )


def _names(targets: list[str]) -> list[str]:
    """Each is fit to begin a column's name and a metric's, and they differ in more than letter case."""
    names, taken = [], {SKIPPED, UNSEEN_RATE}
    for target in targets:
        stem = re.sub(r"\W+", " ", target).strip().replace(" ", "_")
        stem = stem if re.match(r"[^\W\d]", stem) else f"next_{stem}"
        candidates = itertools.chain([stem], (f"{stem}_{number}" for number in itertools.count(2)))
        names.append(next(name for name in candidates if folded(name) not in taken))
        taken.add(folded(names[-1]))
    return names
