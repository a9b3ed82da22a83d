"""Where the time of the training steps goes."""

import time
from typing import Literal

Phase = Literal["data", "forward", "backward", "exchange", "update"]


class Stopwatch:
    """Each moment since `start` belongs to the phase whose `lap` comes next."""

    def __init__(self) -> None:
        self._seconds: dict[str, float] = {}
        self.start()

    def start(self) -> None:
        self._last = time.perf_counter()

    def lap(self, phase: Phase) -> None:
        now = time.perf_counter()
        self._seconds[phase] = self._seconds.get(phase, 0) + now - self._last
        self._last = now

    def take(self) -> dict[str, float]:
        """The laps since this was last called."""
        seconds = self._seconds
        self._seconds = {}
        return seconds
