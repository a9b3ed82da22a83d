"""Replacing a pair of files, so that a failure or a kill leaves the old pair until the new one is whole."""

import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

if sys.platform != "win32":
    import fcntl


class AtomicFilePair:
    """`data` and the `index` that describes it, in `folder`.

    The new pair is written to a staging folder. The old data moves aside into that, the new data moves in, and last
    the new index does. So while an index is staged, the swap has not happened, and can be undone.
    """

    def __init__(self, folder: Path, data: str, index: str) -> None:
        self.folder = folder
        self._staging = folder / ".sparkseq-saving"
        self.data, self.index = folder / data, folder / index
        self.new_data, self.new_index = self._staging / data, self._staging / index
        self._old_data = self._staging / "previous"

    @property
    def current_data(self) -> Path:
        """The data file that `index` describes, even after a swap that was killed."""
        return self._old_data if self.new_index.exists() and self._old_data.exists() else self.data

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Lock the folder, where the file system has locks, so that ranks that all save to it take turns."""
        with ExitStack() as stack:
            if sys.platform != "win32":
                with suppress(OSError):
                    descriptor = os.open(self.folder, os.O_RDONLY)
                    stack.callback(os.close, descriptor)
                    fcntl.flock(descriptor, fcntl.LOCK_EX)
            yield

    @contextmanager
    def staging(self) -> Iterator[None]:
        """In this context, write `new_data` and then `new_index`. On exit, they replace `data` and `index`."""
        self._clean_up()
        self._staging.mkdir()
        try:
            yield
            for path in (self.new_data, self.new_index):
                with path.open("rb+") as file:
                    os.fsync(file.fileno())
            if self.data.exists():
                self.data.replace(self._old_data)
            self.new_data.replace(self.data)
            self.new_index.replace(self.index)
        finally:
            with suppress(OSError):  # `current_data` is right without it, and the next swap tries again.
                self._clean_up()

    def _clean_up(self) -> None:
        """Undo an unfinished swap, by its own steps in reverse, and remove the staging folder."""
        if self.new_index.exists():
            if not self.new_data.exists() and self.data.exists():
                self.data.replace(self.new_data)
            if os.path.lexists(self._old_data):
                self._old_data.replace(self.data)
            self.new_index.unlink()
        if self._staging.exists():
            shutil.rmtree(self._staging)
