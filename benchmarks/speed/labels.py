"""Training and predicting on a label table with 20 labels a key, against the released version."""

import statistics
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.speed.measure import Options, Row, over
from benchmarks.speed.released import Version, run_in

KEYS, LABELS, PAGES, EPOCHS = 1_000, 20, 50, 4
VERSIONS: tuple[Version, Version] = ("released", "present")
SCRIPT = Path(__file__).with_name("label_jobs.py")
_DAY = 86_400
_MODELS = {"plain": "one direction, no summaries", "default": "the default model"}


def measure(options: Options) -> Iterator[Row]:
    if not options.released:
        return
    folder = clicks(options, KEYS)
    for kind, model in _MODELS.items():
        runs = in_both(options, "fit", folder, kind, EPOCHS)
        scores = " against ".join(f"{own[0]['auc']:.3f}" for own in reversed(runs))
        yield speed_up(f"`fit` for {EPOCHS} epochs, {LABELS} labels a key, {model}", runs, "fit", 8, f"AUC {scores}")
        yield speed_up("the training steps of that `fit`", runs, "steps", 8)
        runs = in_both(options, "predict", folder, kind)
        yield speed_up(f"`predict`, {LABELS} labels a key, {model}", runs, "predict", 8)


def in_both(options: Options, *arguments: object) -> list[list[Any]]:
    """For each of the `VERSIONS`, what the script found in each round. They run in turn."""
    rounds = [
        [run_in(options, version, SCRIPT, version, options.device, *arguments) for version in VERSIONS]
        for _ in range(options.rounds)
    ]
    return list(map(list, zip(*rounds, strict=True)))


def speed_up(what: str, runs: list[list[Any]], timed: str, target: float, remark: str = "") -> Row:
    released, present = ([found[timed] for found in own] for own in runs)
    scale, unit = (1, "s") if max(released) > 0.2 else (1_000, "ms")
    times = " against ".join(f"{scale * statistics.median(own):.3g}" for own in (present, released))
    note = "; ".join(filter(None, [f"{times} {unit}", remark]))
    return Row(f"speed of {what}", "the released version", over(released, present), target, note=note)


def clicks(options: Options, keys: int) -> Path:
    """A log in order of time, with about 300 events a user, and labels at random moments of each user's life.

    A user's mood drifts. It tilts the pages and the amounts, and the label is a noisy reading of it.
    """
    keys = max(round(keys * options.scale), 40)
    folder, random = options.scratch / f"clicks-{keys}", np.random.default_rng(0)
    if folder.exists():
        return folder
    pages = np.array([f"/page/{number}" for number in range(PAGES)])
    events, labels = [], []
    for user, count in enumerate(random.lognormal(np.log(300), 0.5, keys).clip(40, 1_500).astype(int)):
        first, life = 1_700_000_000 + random.integers(180 * _DAY), random.integers(120 * _DAY, 540 * _DAY)
        times = first + np.sort(random.choice(life, count, replace=False))
        mood = np.convolve(random.normal(size=count + 39), np.ones(40) / 40**0.5, "valid")
        shown = pages[(random.random(count) ** np.exp(0.7 + mood / 3) * PAGES).astype(int)]
        amounts = random.lognormal(3 - mood / 4, 1).round(2)
        events.append(pd.DataFrame({"user": user, "at": times, "page": shown, "amount": amounts}))
        cutoffs = random.integers(times[0] + 1, times[-1], LABELS)
        churned = mood[np.searchsorted(times, cutoffs) - 1] + random.logistic(0, 0.5, LABELS) > 1
        labels.append(pd.DataFrame({"user": user, "cutoff": cutoffs, "churned": churned}))
    folder.mkdir()
    for name, parts, time in (("events", events, "at"), ("labels", labels, "cutoff")):
        table = pd.concat(parts).sort_values(time, ignore_index=True)
        table.assign(**{time: pd.to_datetime(table[time], unit="s")}).to_parquet(folder / f"{name}.parquet")
    return folder
