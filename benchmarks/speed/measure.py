"""Ratios from rivals that run in turn."""

import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path


@dataclass(frozen=True)
class Options:
    data: Path | None
    scratch: Path
    device: str
    rounds: int
    scale: float
    """Of the data. Below 1, a run only shows that the benchmark works."""
    released: Path | None = None
    """A checkout of an earlier version. Without one, the rows that compare with it are left out."""


@dataclass(frozen=True)
class Row:
    what: str
    against: str
    ratios: list[float]
    """One from each round."""
    target: float | None = None
    at_most: bool = False
    note: str = ""

    HEADER = "| what | against | ratio | range | target | figures |\n" + "|---" * 6 + "|"

    @property
    def median(self) -> float:
        return statistics.median(self.ratios)

    @property
    def is_missed(self) -> bool:
        return self.target is not None and (self.median > self.target if self.at_most else self.median < self.target)

    def __str__(self) -> str:
        target = "" if self.target is None else f"{'≤' if self.at_most else '≥'} {self.target:g}"
        spread = f"{min(self.ratios):.3g} to {max(self.ratios):.3g}" if self.ratios[1:] else "one run"
        cells = [self.what, self.against, f"**{self.median:.3g}**", spread, target + ", missed" * self.is_missed]
        return f"| {' | '.join([*cells, self.note])} |"


def in_turn(rivals: Mapping[str, Callable[[], float]], rounds: int) -> dict[str, list[float]]:
    """Each round runs every rival once, so a change in the machine's speed reaches them all."""
    found: dict[str, list[float]] = {name: [] for name in rivals}
    for _ in range(rounds):
        for name, rival in rivals.items():
            found[name].append(rival())
    return found


def over(first: list[float], second: list[float]) -> list[float]:
    return [a / b for a, b in zip(first, second, strict=True)]


def seconds(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def python(*arguments: str) -> None:
    """Run a new process to its end."""
    subprocess.run([sys.executable, *arguments], check=True, stdout=subprocess.DEVNULL)


def race(ours: Callable[[], object], rival: Callable[[], object], rounds: int) -> tuple[list[float], str]:
    """Our time over the rival's."""
    times = in_turn({"ours": partial(seconds, ours), "rival": partial(seconds, rival)}, rounds)
    return over(*times.values()), " against ".join(f"{statistics.median(each):.1f}" for each in times.values()) + " s"
