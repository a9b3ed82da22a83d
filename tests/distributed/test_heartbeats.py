"""The heartbeat monitor's verdicts, over real lines and by a clock that the test turns."""

from contextlib import ExitStack
from types import SimpleNamespace

import pytest
import torch

from sparkseq.distributed import heartbeats
from sparkseq.distributed.collective import Collective
from sparkseq.distributed.milestones import JOINED, JOINING, STARTING_DEVICE, Milestones
from sparkseq.distributed.rank_info import RankInfo
from sparkseq.distributed.rendezvous import Rendezvous
from sparkseq.errors import SparkseqError, TransientError

OUTSIDE, INSIDE = JOINED + 10, JOINED + 11
FAULT = '"set-up fault: no shared memory"'


@pytest.fixture
def verdict(monkeypatch):
    """Every 10 s, each rank says its part, unless that is None. Gives the verdict and its time, if one comes."""
    clock, call = SimpleNamespace(now=1000), heartbeats.HeartbeatMonitor(["127.0.0.1"] * 2, 60)
    monkeypatch.setattr(heartbeats, "time", SimpleNamespace(monotonic=lambda: clock.now))

    def after(*said, seconds=3600):
        for waited in range(0, seconds, 10):
            for line, own in zip(lines, said, strict=True):
                if own is not None:
                    line.sendall(f"{own}\n".encode())
                    assert line.recv(1)
            try:
                call.check()
            except SparkseqError as error:
                return type(error), waited, str(error)
            clock.now += 10
        return None

    with Rendezvous.serve(call) as served, ExitStack() as stack:
        lines = [stack.enter_context(served.line_to_monitor(rank, 5)) for rank in range(2)]
        yield after


@pytest.mark.parametrize(
    ("said", "kind", "seconds", "words"),
    [
        ((INSIDE, INSIDE), TransientError, 310, "a sum that all have begun is stuck after 300 s"),
        ((INSIDE + 1, INSIDE), TransientError, 310, "NCCL_P2P_DISABLE"),
        ((INSIDE, OUTSIDE), TransientError, 1810, "rank 1, on 127.0.0.1, has kept the others waiting for 1800 s"),
        ((STARTING_DEVICE, 0), TransientError, 1810, "rank 1, on 127.0.0.1, has kept the others waiting"),
        ((JOINING, JOINING), SparkseqError, 70, "set-up fault: every rank is alive, and their first sum"),
        ((STARTING_DEVICE, STARTING_DEVICE), SparkseqError, 310, "nvidia-smi"),
        ((JOINING, FAULT), SparkseqError, 10, "set-up fault: no shared memory"),
    ],
)
def test_the_rank_that_is_furthest_behind_decides(verdict, said, kind, seconds, words):
    found = verdict(*said)
    assert found[:2] == (kind, seconds)
    assert words in found[2]


def test_ranks_that_are_all_busy_or_whose_sums_are_slow_are_left_alone(verdict):
    assert verdict(OUTSIDE, OUTSIDE) is None
    for milestone in range(INSIDE, INSIDE + 10, 2):
        assert verdict(milestone, milestone - 1, seconds=1700) is None
        assert verdict(milestone, milestone, seconds=290) is None


@pytest.mark.parametrize("survivor", [JOINING, FAULT])
def test_a_host_that_vanishes_in_set_up_is_lost_and_no_set_up_fault(verdict, survivor):
    assert verdict(JOINING, JOINING, seconds=50) is None
    kind, _, message = verdict(survivor, None)
    assert kind is TransientError
    assert message.startswith("rank 1, on 127.0.0.1, has not answered")


class Queued(Collective):
    """A lone rank on a device whose work is only queued, until the test lets it pass."""

    def __init__(self):
        super().__init__(RankInfo(rank=0, hosts=["127.0.0.1"], rendezvous=Rendezvous("", 0, "")), torch.device("meta"))
        self.milestones, self.queue, self.done = Milestones(), [], 0

    def _add_milestone(self, milestones):
        self.queue.append("milestone")
        rank_info = len(self.queue)
        milestones.add(lambda: self.done >= rank_info)

    def _begin(self, tensor):
        return lambda: self.queue.append("sum")

    def close(self):
        pass


def test_a_lone_device_calls_its_backend_and_is_inside_a_sum_when_the_device_is():
    collective = Queued()
    for _ in range(3):
        collective.begin_sum(torch.ones(2, device="meta"))
    assert collective.queue == ["milestone", "sum", "milestone"] * 3
    passed = []
    for collective.done in range(7):
        passed.append(collective.milestones.passed())
    assert passed == [0, 1, 1, 2, 3, 3, 4]
