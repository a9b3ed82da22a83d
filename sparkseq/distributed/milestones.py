"""How far a rank has got, as one number that means the same on all ranks.

A rank passes a milestone as it enters a call that needs a device or the other ranks, and another as it leaves. So the
number is odd while it is inside one. A GPU's sums are only queued, and the host may wait for them much later. So there
a milestone counts once the GPU has passed it, and not the host.
"""

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from sparkseq.errors import InputError, SparkseqError

STARTING_DEVICE, JOINING, JOINED = 1, 3, 4
"""The numbers within the two steps of set-up, and after them."""

_KEPT = 4096
"""More than CUDA lets a host run ahead by."""


class SetUpFault(SparkseqError):
    """A rank could not start its device or its backend. The monitor tells whether a lost rank was the cause."""


class Milestone(NamedTuple):
    """Of set-up."""

    doing: str
    advice: str

    def fault(self, cause: str) -> SetUpFault:
        return SetUpFault(f"could not {self.doing}: {cause}\n{self.advice}")


class Milestones:
    def __init__(self, announce: Callable[[Milestone | None], None] = lambda step: None) -> None:
        """`announce` is told each step of set-up as it begins, and None as it ends."""
        self._announce = announce
        self._recent: deque[tuple[int, Callable[[], bool]]] = deque([(0, lambda: True)], _KEPT)

    def add(self, is_passed: Callable[[], bool] = lambda: True) -> None:
        self._recent.append((self._recent[-1][0] + 1, is_passed))

    def passed(self) -> int:
        """For any thread to ask."""
        recent = self._recent.copy()
        return next((number for number, is_passed in reversed(recent) if is_passed()), recent[0][0] - 1)

    @contextmanager
    def setting_up(self, step: Milestone) -> Iterator[None]:
        self._announce(step)
        self.add()
        try:
            yield
        except InputError:
            raise
        except (RuntimeError, OSError, ValueError, SparkseqError) as error:
            raise step.fault(str(error).strip()[:2000]) from error
        self.add()
        self._announce(None)
