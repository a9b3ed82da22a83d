"""Telling a slow rank from a lost one.

A collective's own time-out cannot: it must outlast the slowest checkpoint, and it names nobody. So each rank sends
rank 0's task a heartbeat from a thread of its own, with the number of sums that it has begun.
"""

import socket
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from io import BufferedIOBase

from sparkseq.errors import TransientError

PATIENCE = 30
"""A rank that is alive may keep the others waiting for this many time-outs."""

_BEAT_SECONDS = 0.5


@dataclass
class _Record:
    sums: int = -1
    """Until its first heartbeat, it is behind even those that have begun none."""
    heard: float | None = None
    behind_since: float | None = None


@dataclass
class RollCall:
    hosts: list[str]
    timeout: float
    _records: dict[int, _Record] = field(init=False)

    def __post_init__(self) -> None:
        self._records = {rank: _Record() for rank in range(len(self.hosts))}

    @property
    def all_joined(self) -> bool:
        """A rank that has begun its second sum has all the connections that it will need."""
        return all(record.sums > 1 for record in self._records.values())

    def attend(self, rank: int, incoming: BufferedIOBase, outgoing: BufferedIOBase) -> None:
        """Answer a rank until its process ends, which its own task reports."""
        record = self._records[rank]
        try:
            while beat := incoming.readline(32):
                if int(beat) != record.sums:
                    record.sums, record.behind_since = int(beat), None
                record.heard = time.monotonic()
                outgoing.write(b"\n")
        finally:
            record.heard = None

    def check(self) -> None:
        """Raise if a rank is silent, or has kept another waiting for too long. To be called every second or so."""
        now, most = time.monotonic(), max(record.sums for record in self._records.values())
        for rank, record in self._records.items():
            who = f"rank {rank}, on {self.hosts[rank]},"
            if (heard := record.heard) and now - heard > self.timeout:
                raise TransientError(f"{who} has not answered for {self.timeout:g} s (train.timeout_seconds).")
            since = record.behind_since = (record.behind_since or now) if record.sums < most else None
            if since and now - since > PATIENCE * self.timeout:
                raise TransientError(
                    f"{who} has kept the others waiting for {PATIENCE * self.timeout:g} s "
                    f"({PATIENCE} times train.timeout_seconds)."
                )


def beat(line: socket.socket, sums: Callable[[], int]) -> None:
    """A rank's side. Returns when the other end closes, and raises if that is silent for the line's time-out."""
    while True:
        line.sendall(b"%d\n" % sums())
        if not line.recv(1):
            return
        time.sleep(_BEAT_SECONDS)
