"""The Horovod backend, over Gloo on CPUs and NCCL on GPUs. No other file imports Horovod."""

import os
import time
from collections.abc import Callable
from functools import partial

import horovod.torch as hvd
import torch
from torch import Tensor

from sparkseq.distributed.collective import Collective
from sparkseq.distributed.rank_info import RankInfo
from sparkseq.errors import SparkseqError
from sparkseq.scheduling import has_spare_core

_POLL_SECONDS = 0.0001
_SHORT_CYCLE_MILLISECONDS = "0.1"
"""Horovod's thread looks for sums once a cycle, which is 1 ms by default. On a core that it shares with training, it
seldom runs until training waits for it. On a spare one, so short a cycle would keep that core and the network busy."""

# Without its compiled extension, `horovod.torch` imports and is merely empty.
if not hasattr(hvd, "init") or not hvd.gloo_built():
    raise ImportError("Horovod is installed, but was not built with Gloo for this torch")

HAS_NCCL = bool(hvd.nccl_built())


class Horovod(Collective):
    name = "horovod"

    def __init__(self, rank_info: RankInfo, device: torch.device) -> None:
        super().__init__(rank_info, device)
        rendezvous = rank_info.rendezvous
        settings = {
            "RANK": rank_info.rank,
            "SIZE": rank_info.size,
            "LOCAL_RANK": rank_info.local_rank,
            "LOCAL_SIZE": rank_info.local_size,
            "CROSS_RANK": rank_info.counterparts.index(rank_info.rank),
            "CROSS_SIZE": len(rank_info.counterparts),
            "HOSTNAME": rank_info.address,
            "CONTROLLER": "gloo",
            "CPU_OPERATIONS": "gloo",
            # Its client pastes this into a URL unchecked, which puts the secret at the start of the path.
            "GLOO_RENDEZVOUS_ADDR": f"{rendezvous.host}:{rendezvous.port}/{rendezvous.secret}/horovod",
            "GLOO_RENDEZVOUS_PORT": rendezvous.port,
            "GLOO_IFACE": rank_info.interface,
            "GLOO_TIMEOUT_SECONDS": rank_info.collective_timeout,
            "STALL_SHUTDOWN_TIME_SECONDS": rank_info.collective_timeout,
            # A sum on a GPU is done once it is queued, and torch's stream waits for it in place of the host.
            "ENABLE_ASYNC_COMPLETION": int(device.type == "cuda"),
        }
        os.environ.update({f"HOROVOD_{key}": str(value) for key, value in settings.items()})
        if device.type == "cpu" and not has_spare_core(rank_info.threads):
            os.environ.setdefault("HOROVOD_CYCLE_TIME", _SHORT_CYCLE_MILLISECONDS)
        hvd.init()
        # A rank that misses its settings would train alone, and say nothing.
        if (hvd.rank(), hvd.size()) != (rank_info.rank, rank_info.size):
            raise SparkseqError(
                f"Horovod started as rank {hvd.rank()} of {hvd.size()}, not {rank_info.rank} of {rank_info.size}."
            )

    def _begin(self, tensor: Tensor) -> Callable[[], object]:
        # A name that comes again is agreed on from Horovod's cache, with no round trip to rank 0.
        return partial(_wait, hvd.allreduce_async_(tensor, name=f"{tensor.dtype}.{tensor.numel()}", op=hvd.Sum))

    def close(self) -> None:
        hvd.shutdown()


def _wait(handle: int) -> None:
    # `synchronize` alone would spin, on a core that the thread doing the sum may need.
    while not hvd.poll(handle):
        time.sleep(_POLL_SECONDS)
    hvd.synchronize(handle)
