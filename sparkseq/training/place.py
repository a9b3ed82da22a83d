"""A rank's place among the others."""

import psutil

from sparkseq.errors import SparkseqError
from sparkseq.settings import Settings
from sparkseq.training.rendezvous import Rendezvous


class Place(Settings):
    rank: int
    hosts: list[str]
    """Each rank's IP address."""
    rendezvous: Rendezvous
    threads: int = 1
    gpu: int | None = None
    """The GPU that was assigned to this rank, among those visible to it."""

    @property
    def size(self) -> int:
        return len(self.hosts)

    def on_host(self, rank: int) -> int:
        """A rank's number among the ranks of its host."""
        return self.hosts[:rank].count(self.hosts[rank])

    @property
    def local_rank(self) -> int:
        return self.on_host(self.rank)

    @property
    def local_size(self) -> int:
        return self.hosts.count(self.hosts[self.rank])

    @property
    def counterparts(self) -> list[int]:
        """The ranks that have this one's local rank, one on each host."""
        return [rank for rank in range(self.size) if self.on_host(rank) == self.local_rank]

    @property
    def interface(self) -> str:
        """The network interface that carries this rank's address."""
        for name, addresses in psutil.net_if_addrs().items():
            if any(found.address == self.hosts[self.rank] for found in addresses):
                return name
        raise SparkseqError(f"no network interface of rank {self.rank} has {self.hosts[self.rank]}.")
