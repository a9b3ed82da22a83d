"""What a stream keeps of one key between micro-batches, as the bytes that its checkpoint stores."""

import struct
import zlib
from dataclasses import dataclass
from typing import Self

import pyarrow as pa

from sparkseq.errors import InputError
from sparkseq.inference.state_table import is_later_version, version_of

REPLAY = "Start the query with a new checkpoint, and let it read the events again."

_VERSION = 1
_HEADER = struct.Struct("<HI")
"""The version, and the CRC-32 of all that follows."""
_FIELDS = struct.Struct("<qQ")
"""`last_time`, and the size of `saved`."""


@dataclass(frozen=True)
class KeyState:
    saved: pa.Table | None = None
    """The key's row of the state that `advance` returns, once the model has read an event."""
    last_time: int = 0
    """The latest time among the events that it has read, in milliseconds."""
    held: pa.Table | None = None
    """The events that wait for the watermark, if there are any."""

    @property
    def is_empty(self) -> bool:
        return self.saved is None and self.held is None

    def to_bytes(self) -> bytes:
        saved = _packed(self.saved)
        body = _FIELDS.pack(self.last_time, len(saved)) + saved + _packed(self.held)
        return _HEADER.pack(_VERSION, zlib.crc32(body)) + body

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        if is_later_version(version := version_of(content), _VERSION):
            raise InputError(
                f"the checkpoint has states of version {version}, and this release reads up to version {_VERSION}.\n"
                "Upgrade sparkseq to use it."
            )
        body = content[_HEADER.size :]
        if not (body and content.startswith(_HEADER.pack(_VERSION, zlib.crc32(body)))):
            raise InputError(f"the checkpoint has a damaged state.\n{REPLAY}")
        last_time, size = _FIELDS.unpack_from(body)
        tables = body[_FIELDS.size :]
        return cls(_unpacked(tables[:size]), last_time, _unpacked(tables[size:]))


def _packed(table: pa.Table | None) -> bytes:
    if table is None:
        return b""
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    return sink.getvalue().to_pybytes()


def _unpacked(content: bytes) -> pa.Table | None:
    return pa.ipc.open_stream(content).read_all() if content else None
