"""A rank's set-up: its device, a backend that every rank has, and proof that their sums work."""

import os

import torch

from sparkseq.distributed.collective import Collective
from sparkseq.distributed.devices import choose_for_rank
from sparkseq.distributed.hints import CHECK_GPUS, WHAT_TO_TRY
from sparkseq.distributed.local_backend import LocalCollective
from sparkseq.distributed.milestones import Milestone, Milestones
from sparkseq.distributed.rank_info import RankInfo
from sparkseq.distributed.torch_backend import TorchDistributed
from sparkseq.errors import InputError
from sparkseq.scheduling import polite_threads

_FIRST_SUMS = (1, 1 << 20)
"""NCCL sums a large tensor by another algorithm than a small one, and connects for each when it is first used."""


def start_device(wanted: str, rank_info: RankInfo, milestones: Milestones) -> tuple[torch.device, str | None]:
    """Also returns why `auto` left GPUs unused, if it did."""
    with milestones.setting_up(Milestone("start its device", CHECK_GPUS)):
        device, reason = choose_for_rank(wanted, rank_info)
        torch.ones(1, device=device).item()  # CUDA starts at its first use.
    return device, reason


def join(
    backend: str, rank_info: RankInfo, device: torch.device, milestones: Milestones
) -> tuple[Collective, str | None]:
    """Join the other ranks. Also returns why `auto` did not take Horovod, if it did not."""
    if rank_info.is_in_process:
        return LocalCollective(rank_info, device), None
    kind, reason = (TorchDistributed, None) if backend == "torch" else _agree(rank_info, device)
    if reason and backend == "horovod":
        raise InputError(
            f"train.backend: {reason}.\n"
            "Run `sparkseq install-horovod` in the executors' environment, or set train.backend to auto."
        )
    os.environ.setdefault("NCCL_SOCKET_IFNAME", f"={rank_info.interface}")
    with milestones.setting_up(Milestone(f"join the others ({kind.name} over {transport(device)})", WHAT_TO_TRY)):
        # Gloo's listener spins while it waits for a lock, so it must not take the core from the thread that holds it.
        with polite_threads():
            collective = kind(rank_info, device)
        for size in _FIRST_SUMS:
            collective.check_sum(size)
    collective.milestones = milestones
    return collective, reason


def stand_alone(rank_info: RankInfo, device: torch.device, milestones: Milestones) -> Collective:
    """In place of joining. The monitor then watches only that the rank is alive."""
    with milestones.setting_up(Milestone("train alone", WHAT_TO_TRY)):
        return LocalCollective(RankInfo.in_process(rank_info.threads), device)


def transport(device: torch.device) -> str:
    return "NCCL" if device.type == "cuda" else "Gloo"


def _agree(rank_info: RankInfo, device: torch.device) -> tuple[type[Collective], str | None]:
    try:
        from sparkseq.distributed.horovod_backend import HAS_NCCL, Horovod

        failure = "" if HAS_NCCL or device.type == "cpu" else f"Horovod has no NCCL on rank {rank_info.rank}"
    except Exception as error:  # A build for another torch fails in many ways.
        failure = f"Horovod does not import on rank {rank_info.rank} ({error})"
    reason = next(filter(None, rank_info.gather("horovod", failure)), None)
    return TorchDistributed if reason else Horovod, reason
