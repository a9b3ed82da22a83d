"""One file of a source, and the values that the folders above it give its rows."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from urllib.parse import unquote

from sparkseq.storage import Folder

PARTITION = re.compile(r"([^=]+)=(.*)", re.DOTALL)
_NULL = "__HIVE_DEFAULT_PARTITION__"


@dataclass(frozen=True)
class File:
    path: str
    """As Spark spells it, with nothing escaped."""
    location: Folder
    """The same, as the driver reaches it."""
    uri: str
    """The same, as Arrow does in a task."""
    folders: tuple[str, ...]
    """Those between the source and the file."""

    def __str__(self) -> str:
        return str(self.location)

    @cached_property
    def real(self) -> str:
        """With its links resolved, which asks the disk, and so is done once."""
        return self.location.real

    @cached_property
    def partition(self) -> dict[str, str | None]:
        """Of folders such as `shop=001`, as they are spelled."""
        found = filter(None, map(PARTITION.fullmatch, self.folders))
        return {unquote(own[1]): None if own[2] in (_NULL, "") else unquote(own[2]) for own in found}

    @cached_property
    def layout(self) -> tuple[str, tuple[str, ...]]:
        """Where Spark's own reading of partitions must begin, and the names that it finds from there.

        It reads one unbroken run of them, the innermost, and none that is empty.
        """
        folders = self.path.split("/")[:-1]
        names: list[str] = []
        for name in reversed(self.folders):
            found = PARTITION.fullmatch(name)
            if found and not found[2]:
                return "", ()
            if names and not found:
                break
            if found:
                names.append(unquote(found[1]))
            folders.pop()
        return ("/".join(folders), tuple(reversed(names))) if names else ("", ())


def listed(files: Sequence[object]) -> str:
    """For a message."""
    shown = ", ".join(map(str, files[:3]))
    return f"{shown} and {len(files) - 3:,} more" if len(files) > 3 else shown
