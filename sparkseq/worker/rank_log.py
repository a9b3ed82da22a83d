"""All that a rank's process prints, kept in the run and shown with its errors."""

import os
import re
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import IO

from sparkseq.credentials import scrubbed
from sparkseq.errors import SparkseqError
from sparkseq.storage import Folder

_KEPT_BYTES = 256 << 10
"""Of its start, and as many of its end."""
_SHOWN_LINES, _SHOWN_CHARACTERS = 15, 2000
_SAVE_SECONDS = 3
"""Spark kills the other tasks when one fails, so a log cannot wait for its rank's end."""
_SECRET_NAME = re.compile(r"secret|passw|token|credential|connection_string|(^|_)(key|sas)(_|$)", re.IGNORECASE)
_HEADING = "The output of rank"


def log_name(attempt: int, rank: int) -> str:
    return f"attempt-{attempt}-rank-{rank}.log"


class RankLog:
    def __init__(self, folder: Folder | None, attempt: int, rank: int, secrets: Iterable[str] = ()) -> None:
        """With no `folder`, it is only shown."""
        self._folder, self._name, self._rank = folder, log_name(attempt, rank), rank
        named = (value for name, value in os.environ.items() if _SECRET_NAME.search(name) and len(value) >= 8)
        self._secrets = sorted({*secrets, *named}, key=len, reverse=True)
        self._kept, self._left_out, self._lock = bytearray(), 0, threading.Lock()
        self._ended = threading.Event()

    @contextmanager
    def following(self, output: IO[bytes]) -> Iterator[None]:
        """The process must have ended when this is left."""
        reader = threading.Thread(target=self._read, args=[os.dup(output.fileno())], daemon=True)
        saver = threading.Thread(target=self._save, daemon=True)
        reader.start()
        saver.start()
        patience = _SAVE_SECONDS  # A store that is away must not hold up an error.
        try:
            yield
            patience *= 10
        finally:
            reader.join(1)  # A process that the rank has started may hold the pipe open.
            self._ended.set()
            saver.join(patience)

    def with_ending(self, error: SparkseqError) -> SparkseqError:
        where = self._folder and self._folder / self._name
        return type(error)(_with_ending(self._hidden(str(error)), self._rank, self._text(), where))

    def _read(self, pipe: int) -> None:
        with open(pipe, "rb", buffering=0) as output:
            while chunk := output.read(1 << 16):
                with self._lock:
                    self._kept += chunk
                    self._left_out += max(len(self._kept) - 2 * _KEPT_BYTES, 0)
                    del self._kept[_KEPT_BYTES:-_KEPT_BYTES]

    def _save(self) -> None:
        saved, has_ended = "", False
        while self._folder and not has_ended:
            has_ended = self._ended.wait(_SAVE_SECONDS)
            if (text := self._text()) != saved:
                with suppress(OSError, SparkseqError):  # The run's own writes report a store that is away, or full.
                    self._folder.write(self._name, text.encode(), durable=False)
                    saved = text

    def _text(self) -> str:
        """A word that is cut short is left out, since half a secret would not be recognised."""
        with self._lock:
            kept, left_out = bytes(self._kept), self._left_out
        if left_out:
            start, end = _whole_words(kept[:_KEPT_BYTES]), _whole_words(kept[: _KEPT_BYTES - 1 : -1])[::-1]
            kept = b"%s\n[%d bytes are left out]\n%s" % (start, left_out + len(kept) - len(start) - len(end), end)
        return self._hidden((kept if self._ended.is_set() else _whole_words(kept)).decode(errors="replace"))

    def _hidden(self, text: str) -> str:
        text = scrubbed(text)
        for secret in self._secrets:
            text = text.replace(secret, "[secret]")
        return text


def named_rank(error: SparkseqError) -> int | None:
    """The one that the error is about."""
    named = re.match(r"rank (\d+), on ", str(error))
    return int(named[1]) if named else None


def with_stored_ending(error: SparkseqError, folder: Folder, attempt: int, workers: int) -> SparkseqError:
    """Of the rank that the error names or, where Spark lost a task, of the first that has a log."""
    ranks: Iterable[int] = range(workers)
    if (named := named_rank(error)) is not None:
        ranks = [named]
    elif _HEADING in str(error):
        return error
    with suppress(OSError, SparkseqError):
        stored = folder.names()
        for rank in ranks:
            if (name := log_name(attempt, rank)) in stored:
                text = folder.read(name).decode(errors="replace")
                return type(error)(_with_ending(str(error), rank, text, folder / name))
    return error


def _with_ending(message: str, rank: int, text: str, where: Folder | None) -> str:
    lines = [line for line in text[-_SHOWN_CHARACTERS:].splitlines() if line.strip()][-_SHOWN_LINES:]
    if not lines or f"{_HEADING} {rank} " in message:
        return message
    heading = f"{_HEADING} {rank} {f'is in {where}, and ' if where else ''}ends:"
    return "\n".join([message, heading, *(f"  {line}" for line in lines)])


def _whole_words(text: bytes) -> bytes:
    return text[: max(text.rfind(b" "), text.rfind(b"\n")) + 1]
