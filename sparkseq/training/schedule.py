"""The learning rate, as a function of the step."""

import math
from collections.abc import Callable
from dataclasses import dataclass

_WARM_UP = 0.1
"""The share of a run over which `one_cycle` rises."""


def _cosine(done: float) -> float:
    return (1 + math.cos(math.pi * done)) / 2


def _one_cycle(done: float) -> float:
    if done < _WARM_UP:
        return done / _WARM_UP
    return _cosine((done - _WARM_UP) / (1 - _WARM_UP))


SCHEDULES: dict[str, Callable[[float], float]] = {
    "one_cycle": _one_cycle,
    "cosine": _cosine,
    "linear": lambda done: 1 - done,
    "constant": lambda done: 1.0,
}
"""The share of the peak rate, given the share of the run that is done."""


@dataclass(frozen=True)
class Schedule:
    name: str
    peak_lr: float
    total_steps: int
    first_step: int = 0

    def lr(self, step: int) -> float:
        """Steps count from 0. The rate is taken at the middle of the step, so that it is never zero."""
        return self.peak_lr * SCHEDULES[self.name]((step - self.first_step + 0.5) / self.total_steps)
