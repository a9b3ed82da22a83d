"""What a host has installed. It imports none of it, so it answers for a broken environment too."""

import json
import platform
import socket
from collections.abc import Iterable, Iterator
from importlib import metadata

import pyarrow as pa

from sparkseq import __version__

SCHEMA = pa.schema([("host", pa.string()), ("versions", pa.string())])


def installed() -> dict[str, str | None]:
    others = {name: _version(name.lower()) for name in ("torch", "pyarrow", "Horovod")}
    return {"Python": platform.python_version(), "sparkseq": __version__} | others


def take(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """In a task."""
    for _ in batches:
        pass
    yield pa.record_batch([[socket.gethostname()], [json.dumps(installed())]], schema=SCHEMA)


def _version(package: str) -> str | None:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None
