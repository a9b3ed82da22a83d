"""Whether a config is that of an earlier run."""

from collections.abc import Iterator
from typing import Any

from sparkseq.config.schema import Config

PLACEMENT = {"workers", "backend", "device", "retries", "timeout_seconds", "checkpoint_steps", "checkpoint_seconds"}
"""The keys of `train` that say where and how safely it runs, and not what it learns."""
_BESIDE_A_RUN = ("output", "mlflow", "tune")
"""The sections that do not change what it learns either."""


def config_changes(config: Config, given_then: dict[str, Any], resolved: Config) -> list[str]:
    """How `config` differs from a run's, in the keys that either spelled out.

    Keys that neither gave are left out, so a run resumes with its own values after a default has changed.
    """
    before = dict(leaves(resolved.stored()))
    asked_before = dict(leaves(given_then))
    now = dict(leaves(config.stored()))
    asked_now = dict(leaves(config.stored(exclude_unset=True)))
    free = {f"train.{key}" for key in PLACEMENT}
    compared = [key for key in asked_before | asked_now if key not in free and key.split(".")[0] not in _BESIDE_A_RUN]
    return [
        f"{key} was {_shown(before.get(key))}, and is now {_shown(now.get(key))}"
        for key in compared
        if now.get(key) not in (before.get(key), asked_before.get(key, before.get(key)))
    ]


def _shown(value: Any) -> Any:
    return "unset" if value is None else value


def with_placement(resolved: Config, config: Config) -> Config:
    """A run's own config, to be run where and how `config` says."""
    train = resolved.train.model_copy(update=config.train.model_dump(include=PLACEMENT))
    return resolved.model_copy(update={"train": train, "output": config.output})


def leaves(tree: Any, path: tuple[str, ...] = ()) -> Iterator[tuple[str, Any]]:
    """Each value under its dotted key. A list of mappings is entered by index, and any other list is one value."""
    if isinstance(tree, list) and any(isinstance(item, dict) for item in tree):
        tree = dict(enumerate(tree))
    if isinstance(tree, dict):
        for key, value in tree.items():
            yield from leaves(value, (*path, str(key)))
    else:
        yield ".".join(path), tree
