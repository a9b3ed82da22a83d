"""What a rank does before it trains: it takes its cores and its device, and joins the other ranks."""

import json
from dataclasses import dataclass
from typing import Any

import torch

from sparkseq.config.schema import TrainConfig
from sparkseq.distributed.backends import join, stand_alone, start_device
from sparkseq.distributed.collective import Collective
from sparkseq.distributed.milestones import Milestones
from sparkseq.distributed.rank_info import RankInfo
from sparkseq.nn.kernel.library import library
from sparkseq.scheduling import keep_to_own_cores
from sparkseq.training.progress import Note


@dataclass(frozen=True)
class Setup:
    device: torch.device
    collective: Collective
    ranks: list[dict[str, Any]]
    """Each one's host, threads, GPU and kernel, for `metrics.json`."""
    notes: list[Note]


def set_up(settings: TrainConfig, rank_info: RankInfo, milestones: Milestones, alone: bool = False) -> Setup:
    """Ranks that train `alone` share out the cores and the GPUs, and nothing else."""
    # Adam's averages for rare tokens decay into denormal numbers, on which Intel processors crawl.
    torch.set_flush_denormal(True)
    torch.set_num_threads(rank_info.threads)
    if rank_info.local_size > 1:
        keep_to_own_cores(rank_info.local_rank, rank_info.local_size, rank_info.threads)
    device, why_not_gpus = start_device(settings.device, rank_info, milestones)
    kernel = library(bfloat16=settings.precision == "bfloat16") if device.type == "cpu" else None
    own = {
        "host": rank_info.address,
        "interface": rank_info.interface,
        "threads": rank_info.threads,
        "assigned_gpu": rank_info.gpu,
        "kernel": kernel.variant if kernel else None,
    }
    ranks = list(map(json.loads, rank_info.gather("place", json.dumps(own))))
    if alone:
        collective, why_not_horovod = stand_alone(rank_info, device, milestones), None
    else:
        collective, why_not_horovod = join(settings.backend, rank_info, device, milestones)

    notes = [Note(f"Training on {collective.size} {device.type} worker(s), with the {collective.name} backend.")]
    if why_not_horovod:
        notes.append(Note(f"backend: auto took torch, because {why_not_horovod}."))
    if device.type == "cpu" and (slow := [rank["host"] for rank in ranks if not rank["kernel"]]):
        text = f"{slow[0]} has no compiled kernel for {settings.precision}, so it trains more slowly."
        notes.append(Note(f"{text} Run `sparkseq doctor` there.", is_warning=True))
    if why_not_gpus:
        notes.append(Note(f"device: auto took CPUs, because {why_not_gpus}.", is_warning=True))
    return Setup(device, collective, ranks, notes)
