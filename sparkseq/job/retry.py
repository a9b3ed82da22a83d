"""Trying a stage again. Spark never does that for a barrier stage, or for one whose snapshot was lost."""

import time
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from sparkseq.errors import SparkseqError, TransientError

T = TypeVar("T")

_PAUSES = (1, 8, 30, 60)


def retrying(
    attempt: Callable[[bool], T], retries: int, warn: Callable[[str], None], mark: Callable[[], object] = lambda: None
) -> T:
    """`attempt` is told whether it is a retry. Failures count in a row: anew whenever `mark` has changed."""
    failures = 0
    last_mark = mark()
    is_retry = False
    while True:
        try:
            return attempt(is_retry)
        except TransientError as error:
            with suppress(TransientError):
                before, last_mark = last_mark, mark()
                if last_mark != before:
                    failures = 0
            if failures >= retries:
                raise SparkseqError(
                    f"{error}\nGave up after {failures + 1} attempt(s) in a row (train.retries). "
                    "Run the command again to resume."
                ) from error
            warn(f"{str(error).splitlines()[0]} Trying again, {failures + 1} of {retries}.")
            time.sleep(_PAUSES[min(failures, len(_PAUSES) - 1)])
            failures += 1
            is_retry = True
