"""The names of metrics. In a list of tasks, each task's name goes in front: `intent.accuracy`."""

import re

BASELINE = "baseline_"
UNSEEN_RATE, SKIPPED = "unseen_rate", "skipped"
"""These go in front of a column's name and of a reason, so no task may have either as its name."""


def split_name(metric: str) -> tuple[str, str]:
    """The task's prefix, with its dot, and the rest."""
    prefix, dot, name = metric.partition(".")
    if not dot or prefix in (UNSEEN_RATE, SKIPPED):
        return "", metric
    return prefix + dot, name


def baseline_of(metric: str) -> str:
    prefix, name = split_name(metric)
    return prefix + BASELINE + name


def without_cutoff(name: str) -> str:
    """`hit_at_K` for `hit_at_20`."""
    return re.sub(r"_at_\d+$", "_at_K", name)


def is_baseline(metric: str) -> bool:
    return split_name(metric)[1].startswith(BASELINE)
