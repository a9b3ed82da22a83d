"""One live run in an `output` at a time.

The holder rewrites a file every second. A newcomer watches that file: if it changes, the holder is alive, and if it
does not, the lease is free. No clocks are compared, and no rename or lock is needed, so it works on an object store.
If two do come to hold it, because one was paused or both began at once, the one that finds the other's token stops.
"""

import itertools
import json
import os
import socket
import threading
import time
import uuid
from contextlib import suppress
from typing import Any, Self

from sparkseq.errors import InputError, SparkseqError
from sparkseq.storage import Folder

FILE = "lease.json"
BEAT_SECONDS = 1.0
STALE_SECONDS = 4.0


class Lease:
    def __init__(self, folder: Folder) -> None:
        self.token, self._folder = uuid.uuid4().hex, folder
        self._beats, self._released = itertools.count(), threading.Event()
        self._heart = threading.Thread(target=self._keep, name="sparkseq-lease", daemon=True)
        self._lost: SparkseqError | None = None

    def __enter__(self) -> Self:
        self._wait_until_free()
        self._made_folder = not self._folder.has()
        try:
            self._write()
        except OSError as error:
            raise InputError(f"output: cannot write to {self._folder}: {error}") from None
        self._heart.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._released.set()
        self._heart.join()
        with suppress(OSError, SparkseqError):  # Left behind, it costs the next run a few seconds.
            check_held(self._folder, self.token)
            self._folder.remove(FILE)
            if self._made_folder:
                self._folder.remove("")  # Only if it is empty.

    def check(self) -> None:
        if self._lost:
            raise self._lost

    def _wait_until_free(self) -> None:
        first, deadline = _read(self._folder), time.monotonic() + STALE_SECONDS
        while first is not None and time.monotonic() < deadline:
            time.sleep(BEAT_SECONDS / 5)
            if (now := _read(self._folder)) is None:
                return
            if now and now != first:
                raise InputError(
                    f"output: {self._folder} is in use by a live run ({now.get('holder')}).\n"
                    "Wait for it, stop it, or choose another output."
                )

    def _write(self) -> None:
        holder = f"process {os.getpid()} on {socket.gethostname()}"
        self._folder.write_json(FILE, {"token": self.token, "holder": holder, "beat": next(self._beats)}, durable=False)

    def _keep(self) -> None:
        while not self._released.wait(BEAT_SECONDS):
            try:
                check_held(self._folder, self.token)
            except SparkseqError as error:
                self._lost = error
                return
            with suppress(OSError, SparkseqError):  # A store that stays away, or full, fails the run's own writes.
                self._write()


def check_held(folder: Folder, token: str) -> None:
    """Raise if another run has taken the folder."""
    try:
        found = _read(folder)
    except OSError:
        return
    if found and found.get("token") != token:
        raise SparkseqError(f"another run ({found.get('holder')}) has taken over {folder}, so this one has stopped.")


def is_foreign(folder: Folder) -> bool:
    """Whether the folder has a file of the lease's name that is no lease."""
    try:
        content = folder.read(FILE)
    except FileNotFoundError:
        return False
    if found := _read(folder):
        return not {"token", "beat"} <= found.keys()
    return not b'{"token":'.startswith(b"".join(content.split())[:9])  # A crash may have cut it short.


def _read(folder: Folder) -> dict[str, Any] | None:
    """None if there is no lease, and empty if it is half written."""
    try:
        return dict(json.loads(folder.read(FILE)))
    except (FileNotFoundError, NotADirectoryError):
        return None
    except (ValueError, TypeError):
        return {}
