"""Telling a slow rank from a lost one, and both from a sum that is stuck.

A collective's own time-out cannot: it must outlast the slowest checkpoint, it names nobody, and Horovod's does not
cover NCCL. So each rank sends rank 0's task a heartbeat from a thread of its own, with the milestones that it has
passed. The rank that is furthest behind decides. If it is outside a sum, it is slow. If it is inside one, then all have
begun that sum, and only the network or the backend can be holding it up.
"""

import json
import socket
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from io import BufferedIOBase

from sparkseq.distributed.hints import CHECK_GPUS, WHAT_TO_TRY
from sparkseq.distributed.milestones import JOINED, JOINING, STARTING_DEVICE
from sparkseq.errors import SparkseqError, TransientError, from_report, to_report

PATIENCE = 30
"""A rank that is alive may keep the others waiting for this many time-outs."""
SUM_PATIENCE = 5
"""A sum that all ranks have begun may take this many. Joining and the first sums, which are small, get one."""

_BEAT_SECONDS = 0.5
_LONGEST_BEAT = 1 << 17


@dataclass
class _Record:
    passed: int = -1
    """Until its first heartbeat, it is behind even those that have passed no milestone."""
    heard: float | None = None
    lines: list[object] = field(default_factory=list)
    """Those that are open."""


class HeartbeatMonitor:
    def __init__(self, hosts: list[str], timeout: float) -> None:
        self.hosts, self.timeout = hosts, timeout
        self._records = {rank: _Record() for rank in range(len(hosts))}
        self._waiting_for: int | None = None
        self._since = 0.0
        self._fault: tuple[float, str] | None = None
        self._verdict: SparkseqError | None = None

    @property
    def all_joined(self) -> bool:
        """Then the ranks have all the connections that they will need."""
        return all(record.passed >= JOINED for record in self._records.values())

    @property
    def any_present(self) -> bool:
        return any(record.lines for record in self._records.values())

    def attend(self, rank: int, incoming: BufferedIOBase, outgoing: BufferedIOBase) -> None:
        """Answer a rank until its process ends, which its own task reports. A beat is a number, or a set-up fault."""
        record = self._records[rank]
        record.lines.append(incoming)
        try:
            while beat := incoming.readline(_LONGEST_BEAT):
                message = json.loads(beat)
                record.heard = time.monotonic()
                if isinstance(message, str):
                    self._fault = self._fault or (time.monotonic(), message)
                else:
                    record.passed = int(message)
                outgoing.write(json.dumps(to_report(self._verdict)).encode() + b"\n" if self._verdict else b"\n")
        finally:
            record.lines.remove(incoming)

    def check(self) -> None:
        """Raise if the attempt cannot go on, and tell every rank so. To be called every second or so."""
        self._verdict = self._verdict or self._judge(time.monotonic())
        if self._verdict:
            raise self._verdict

    def wait_for_all_to_hear(self) -> None:
        """After a verdict, each rank that is alive ends by itself at its next heartbeat."""
        deadline = time.monotonic() + 3 * _BEAT_SECONDS
        while self._verdict and self.any_present and time.monotonic() < deadline:
            time.sleep(0.02)

    def _judge(self, now: float) -> SparkseqError | None:
        has_begun = self.all_joined
        expected = {rank: record for rank, record in self._records.items() if record.lines or not has_begun}
        for rank, record in expected.items():
            if record.heard and now - record.heard > self.timeout:
                return TransientError(
                    f"{self._who(rank)} has not answered for {self.timeout:g} s (train.timeout_seconds)."
                )
        if not expected:
            return None
        # Only what every rank has outlived is not the doing of a lost one.
        all_alive = min(record.heard or 0 for record in expected.values())
        if self._fault and all_alive > self._fault[0] + _BEAT_SECONDS:
            return SparkseqError(self._fault[1])

        passed = {rank: record.passed for rank, record in expected.items()}
        last = min(passed, key=passed.__getitem__)
        is_inside = passed[last] > 0 and passed[last] % 2 == 1
        waiting_for = passed[last] if is_inside or passed[last] < max(passed.values()) else None
        if waiting_for is None or waiting_for != self._waiting_for:
            self._waiting_for, self._since = waiting_for, now
        if is_inside:
            return self._stuck(passed[last], all_alive - self._since)
        if now - self._since > PATIENCE * self.timeout:
            return TransientError(f"{self._who(last)} has kept the others waiting for {self._span(PATIENCE)}.")
        return None

    def _stuck(self, milestone: int, seconds: float) -> SparkseqError | None:
        patience = 1 if milestone == JOINING else SUM_PATIENCE
        if seconds <= patience * self.timeout:
            return None
        span = self._span(patience)
        if milestone == STARTING_DEVICE:
            return SparkseqError(f"set-up fault: the ranks have not started their devices after {span}.\n{CHECK_GPUS}")
        if milestone == JOINING:
            return SparkseqError(
                f"set-up fault: every rank is alive, and their first sum has not ended after {span}.\n{WHAT_TO_TRY}"
            )
        return TransientError(
            f"every rank is alive, and a sum that all have begun is stuck after {span}.\n{WHAT_TO_TRY}"
        )

    def _who(self, rank: int) -> str:
        return f"rank {rank}, on {self.hosts[rank]},"

    def _span(self, timeouts: int) -> str:
        return f"{timeouts * self.timeout:g} s ({f'{timeouts} times ' if timeouts > 1 else ''}train.timeout_seconds)"


def beat(line: socket.socket, status: Callable[[], int | str]) -> SparkseqError | None:
    """A rank's side. Returns the verdict, or None if the other end closes. Raises if that is silent for too long."""
    with line, line.makefile("rb") as answers:
        while True:
            line.sendall(json.dumps(status()).encode() + b"\n")
            if (answer := answers.readline()) != b"\n":
                return from_report(json.loads(answer)) if answer.endswith(b"\n") else None
            time.sleep(_BEAT_SECONDS)
