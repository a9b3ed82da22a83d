"""A rank's place among the others."""

import math
from typing import Self

import psutil

from sparkseq.distributed.heartbeats import PATIENCE
from sparkseq.distributed.rendezvous import Rendezvous
from sparkseq.errors import InputError, SparkseqError
from sparkseq.settings import Settings

LOOPBACK = "127.0.0.1"


class RankInfo(Settings):
    rank: int
    hosts: list[str]
    """Each rank's IP address."""
    rendezvous: Rendezvous
    threads: int = 1
    gpu: int | None = None
    """The GPU that was assigned to this rank, among those visible to it."""
    timeout: float = 60
    """The seconds for which a rank may be silent."""
    is_in_process: bool = False
    """Whether it is the only rank, and runs in its caller's process. Nothing then serves its `rendezvous`."""

    @classmethod
    def in_process(cls, threads: int = 1) -> Self:
        nowhere = Rendezvous(host="", port=0, secret="")
        return cls(rank=0, hosts=[LOOPBACK], rendezvous=nowhere, threads=threads, is_in_process=True)

    @property
    def address(self) -> str:
        return self.hosts[self.rank]

    @property
    def who(self) -> str:
        """The subject of a sentence."""
        return f"rank {self.rank}, on {self.address},"

    @property
    def collective_timeout(self) -> int:
        """Only a last resort: the heartbeat monitor gives up first, and says whom it gave up on."""
        return math.ceil((PATIENCE + 2) * self.timeout)

    def gather(self, topic: str, own: str) -> list[str]:
        """What each rank says on a topic, before they have a backend."""
        if self.size == 1:
            return [own]
        self.rendezvous.put(f"{topic}/{self.rank}", own.encode())
        return [self.rendezvous.get(f"{topic}/{rank}").decode() for rank in range(self.size)]

    @property
    def size(self) -> int:
        return len(self.hosts)

    def _local_rank_of(self, rank: int) -> int:
        """A rank's number among the ranks of its host."""
        return self.hosts[:rank].count(self.hosts[rank])

    @property
    def local_rank(self) -> int:
        return self._local_rank_of(self.rank)

    @property
    def local_size(self) -> int:
        return self.hosts.count(self.address)

    @property
    def counterparts(self) -> list[int]:
        """The ranks that have this one's local rank, one on each host."""
        return [rank for rank in range(self.size) if self._local_rank_of(rank) == self.local_rank]

    @property
    def interface(self) -> str:
        """The network interface that carries this rank's address."""
        if name := interface_of(self.address):
            return name
        raise SparkseqError(f"no network interface of rank {self.rank} has {self.address}.")


def interface_of(address: str) -> str | None:
    interfaces = psutil.net_if_addrs().items()
    return next((name for name, own in interfaces if any(found.address == address for found in own)), None)


def gpu_index(assigned: str, visible: str | None) -> int:
    """Spark's address of a GPU as torch's index, given `CUDA_VISIBLE_DEVICES`.

    An address is an index into that list. One that cannot be, such as 3 with `2,3`, is looked for in it.
    """
    listed = [entry.strip() for entry in (visible or "").split(",")]
    if assigned.isdecimal() and (visible is None or int(assigned) < len(listed)):
        return int(assigned)
    if assigned in listed:
        return listed.index(assigned)
    raise InputError(
        f'Spark assigned the GPU "{assigned}", and CUDA_VISIBLE_DEVICES is {visible or "not set"} on its executor.\n'
        "Have the discovery script list the visible GPUs as 0, 1 and so on."
    )
