"""A service calls a model many times a second, and should not log the same drift at each."""

import time
from collections.abc import Hashable

_SECONDS = 3_600
_MOST = 5
"""On one subject in that time. Each call's figures may differ a little."""


class RecentWarnings:
    def __init__(self) -> None:
        self._said: dict[Hashable, dict[str, float]] = {}

    def is_news(self, subject: Hashable, warning: str) -> bool:
        """If so, it is taken as said."""
        now = time.monotonic()
        recent = {text: when for text, when in self._said.get(subject, {}).items() if now - when < _SECONDS}
        if warning in recent or len(recent) >= _MOST:
            return False
        self._said[subject] = recent | {warning: now}
        return True
