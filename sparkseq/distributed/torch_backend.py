"""The torch.distributed backend, over Gloo on CPUs and NCCL on GPUs."""

import os
from collections.abc import Callable
from datetime import timedelta

import torch
from torch import Tensor, distributed

from sparkseq.distributed.collective import Collective
from sparkseq.distributed.rank_info import RankInfo
from sparkseq.distributed.rendezvous import Rendezvous


class _Store(distributed.Store):  # type: ignore[name-defined,misc]
    """The part of a store that Gloo and NCCL need. torch's own would listen on every interface."""

    def __init__(self, rendezvous: Rendezvous) -> None:
        super().__init__()
        self._rendezvous = rendezvous

    def set(self, key: str, value: str | bytes) -> None:
        self._rendezvous.put(f"torch/{key}", value.encode() if isinstance(value, str) else value)

    def get(self, key: str) -> bytes:
        return self._rendezvous.get(f"torch/{key}")

    def check(self, keys: list[str]) -> bool:
        return all(self._rendezvous.peek(f"torch/{key}") is not None for key in keys)

    def wait(self, keys: list[str], timeout: timedelta | None = None) -> None:
        for key in keys:
            self.get(key)


class TorchDistributed(Collective):
    name = "torch"

    def __init__(self, rank_info: RankInfo, device: torch.device) -> None:
        super().__init__(rank_info, device)
        os.environ["GLOO_SOCKET_IFNAME"] = rank_info.interface
        # With these on, NCCL's watchdog goes on using the store, which closes once the ranks have joined.
        os.environ["TORCH_NCCL_DUMP_ON_TIMEOUT"] = os.environ["TORCH_NCCL_PROPAGATE_ERROR"] = "0"
        self._store = _Store(rank_info.rendezvous)  # torch does not keep the Python object alive.
        distributed.init_process_group(
            "nccl" if device.type == "cuda" else "gloo",
            store=self._store,
            rank=rank_info.rank,
            world_size=rank_info.size,
            timeout=timedelta(seconds=rank_info.collective_timeout),
        )

    def _begin(self, tensor: Tensor) -> Callable[[], object]:
        return distributed.all_reduce(tensor, async_op=True).wait

    def close(self) -> None:
        distributed.destroy_process_group()
