"""The torch.distributed backend, over Gloo."""

import os
from datetime import timedelta

from torch import Tensor, distributed

from sparkseq.training.collective import Collective
from sparkseq.training.place import Place
from sparkseq.training.rendezvous import TIMEOUT_SECONDS, Rendezvous


class _Store(distributed.Store):  # type: ignore[name-defined,misc]
    """The part of a store that Gloo needs. torch's own would listen on every interface."""

    def __init__(self, rendezvous: Rendezvous) -> None:
        super().__init__()
        self._rendezvous = rendezvous

    def set(self, key: str, value: str | bytes) -> None:
        self._rendezvous.put(f"torch/{key}", value.encode() if isinstance(value, str) else value)

    def get(self, key: str) -> bytes:
        return self._rendezvous.get(f"torch/{key}")

    def wait(self, keys: list[str], timeout: timedelta | None = None) -> None:
        for key in keys:
            self.get(key)


class TorchDistributed(Collective):
    name = "torch"

    def __init__(self, place: Place) -> None:
        super().__init__(place)
        os.environ["GLOO_SOCKET_IFNAME"] = place.interface
        self._store = _Store(place.rendezvous)  # torch does not keep the Python object alive.
        timeout = timedelta(seconds=TIMEOUT_SECONDS)
        distributed.init_process_group(
            "gloo", store=self._store, rank=place.rank, world_size=place.size, timeout=timeout
        )

    def _sum(self, tensor: Tensor) -> None:
        distributed.all_reduce(tensor)

    def close(self) -> None:
        distributed.destroy_process_group()
