"""What tells whether the files that a data set was prepared from have changed."""

import hashlib
from collections.abc import Iterable, Mapping

from pyarrow import fs

_READING = 2
"""Raise it when the same files would give other prepared data, so that a new run does not reuse the old."""


def digest_of(sources: Iterable[Mapping[str, fs.FileInfo]]) -> str:
    """Of each source's files, by their paths as Spark spells them."""
    facts = [[(path, info.size, info.mtime_ns) for path, info in files.items()] for files in sources]
    return hashlib.sha256(repr((_READING, facts)).encode()).hexdigest()
