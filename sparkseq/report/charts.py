"""Charts as coordinates, which the template draws in SVG. A plotting library would add a second to every run."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, Self

WIDTH, HEIGHT = 480, 260
LEFT, RIGHT, TOP, BOTTOM = 58, WIDTH - 16, 10, HEIGHT - 42

Point = tuple[float, float]


@dataclass(frozen=True)
class Series:
    name: str
    mark: Literal["line", "dashes", "dots", "cloud", "bars", "rules", "band"]
    colour: Literal["model", "training", "baseline"]
    points: Sequence[Point]
    """For bars, two each: opposite corners. For rules, only x counts. For a band, its outline."""


@dataclass(frozen=True)
class Axis:
    label: str
    low: float
    high: float
    ticks: dict[float, str]
    is_log: bool = False

    @classmethod
    def linear(cls, label: str, values: Sequence[float], whole: bool = False) -> Self:
        """From one round number to another, with a few between."""
        low, high = min(values, default=0), max(values, default=1)
        span = max(high - low, abs(high) * 1e-3) or 1
        unit = 10.0 ** math.floor(math.log10(span / 6))
        step = max(next(unit * factor for factor in (1, 2, 5, 10) if unit * factor >= span / 6), whole)
        first = math.floor(low / step)
        marks = [step * n for n in range(first, max(math.ceil(high / step), first + 1) + 1)]
        return cls(label, marks[0], marks[-1], {mark: f"{mark:,.6g}" for mark in marks})

    @classmethod
    def logarithmic(cls, label: str, low: float, high: float) -> Self:
        factors = (1, 2, 5) if high / low < 2_000 else (1,)
        marks = [factor * 10**power for power in range(10) for factor in factors]
        return cls(label, low, high, {mark: f"{mark:,}" for mark in marks if low <= mark <= high}, is_log=True)

    def place(self, value: float, start: int, end: int) -> float:
        low, at, high = map(math.log if self.is_log else float, (self.low, value, self.high))
        return round(start + (end - start) * (at - low) / (high - low), 1)


@dataclass(frozen=True)
class Chart:
    title: str
    x: Axis
    y: Axis
    series: list[Series] = field(default_factory=list)

    @classmethod
    def of(cls, title: str, x: str | Axis, y: str, series: list[Series], from_zero: bool = False) -> Self:
        """With axes that hold all the points."""
        series = [own for own in series if own.points]
        across = [point[0] for own in series for point in own.points]
        up = [point[1] for own in series if own.mark != "rules" for point in own.points]
        x = Axis.linear(x, across, all(isinstance(at, int) for at in across)) if isinstance(x, str) else x
        return cls(title, x, Axis.linear(y, [*up, 0] if from_zero else up), series)

    def across(self, value: float) -> float:
        return self.x.place(value, LEFT, RIGHT)

    def up(self, value: float) -> float:
        return self.y.place(value, BOTTOM, TOP)

    def placed(self, series: Series) -> list[Point]:
        return [(self.across(x), self.up(y)) for x, y in series.points]


def bars(edges: Sequence[float], heights: Sequence[float]) -> list[Point]:
    return [corner for i, height in enumerate(heights) for corner in ((edges[i], height), (edges[i + 1], 0))]
