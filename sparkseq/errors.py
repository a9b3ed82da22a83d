"""The errors that sparkseq raises on purpose, and the wording they share."""

import difflib
import logging
import traceback
from collections.abc import Iterable
from importlib.util import find_spec

from sparkseq.credentials import scrubbed


class SparkseqError(Exception):
    """A failure that its message explains in full. Commands print it and exit with status 1."""

    def __init__(self, message: str) -> None:
        super().__init__(scrubbed(message))


class InputError(SparkseqError, ValueError):
    """A mistake in the config or the data. Commands print it and exit with status 2."""


class TransientError(SparkseqError):
    """A failure of a process, a machine or the network. Only these are tried again."""


class PeerError(TransientError):
    """A rank cannot go on because another has failed. That other rank's error is the one to report."""


_KINDS = (InputError, PeerError, TransientError, SparkseqError)


def to_report(error: Exception) -> dict[str, str]:
    """An error as plain data, to be raised again in another process by `from_report`."""
    if isinstance(error, SparkseqError):
        return {"kind": next(kind.__name__ for kind in _KINDS if isinstance(error, kind)), "message": str(error)}
    trace = "".join(traceback.format_exception(error))
    return to_report(SparkseqError(f"a task failed with {type(error).__name__}: {error}\n{scrubbed(trace)[-4000:]}"))


def from_report(report: dict[str, str]) -> SparkseqError:
    return next(kind for kind in _KINDS if kind.__name__ == report["kind"])(report["message"])


def log_warnings(warnings: Iterable[str]) -> None:
    for warning in warnings:
        logging.getLogger("sparkseq").warning("warning: %s", warning)


def check_extra(extra: str, purpose: str, **packages: str) -> None:
    """`packages` has the name that pip knows each module by."""
    if missing := [package for module, package in packages.items() if find_spec(module) is None]:
        raise InputError(f"{purpose} needs the extra `{extra}`.\nRun `pip install {' '.join(missing)}`.")


def quoted(value: str) -> str:
    """With escapes for what a terminal would hide or obey, such as a no-break space."""
    return '"' + "".join(part if part.isprintable() else repr(part)[1:-1] for part in value) + '"'


def suggest(word: str, known: Iterable[str], heading: str) -> str:
    """Offer the nearest of `known`, then list them: `Did you mean "a"? Heading: a, b`."""
    names = list(known)
    by_folded = {name.casefold(): name for name in names}
    nearest = difflib.get_close_matches(word.casefold(), by_folded, n=1)
    guess = f'Did you mean "{by_folded[nearest[0]]}"? ' if nearest else ""
    rest = f", ... ({len(names)} in all)" if len(names) > 16 else ""
    return f"{guess}{heading}: {', '.join(names[:16])}{rest}"
