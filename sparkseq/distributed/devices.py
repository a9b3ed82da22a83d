"""Which device a rank, or a task that predicts, computes on."""

import json
import os
import warnings
from pathlib import Path

import torch

from sparkseq.distributed.rank_info import RankInfo
from sparkseq.errors import InputError
from sparkseq.model.gpu_faults import gpu_fault

_DEVICE_FILES = Path("/dev")


def unusable_gpus() -> str | None:
    """Why torch cannot use an NVIDIA GPU that this host has, and how to fix it: a clause with no full stop."""
    if not _has_gpus():
        return None
    faults = map(gpu_fault, range(torch.cuda.device_count() or 1))
    return next(filter(None, faults), None)


def choose_for_rank(wanted: str, rank_info: RankInfo) -> tuple[torch.device, str | None]:
    """The GPU that Spark assigned, or else one by local rank. `auto` takes GPUs only if every rank has its own.

    Also returns why `auto` left GPUs unused, if it did.
    """
    if wanted == "cpu":
        return torch.device("cpu"), None
    index = rank_info.local_rank if rank_info.gpu is None else rank_info.gpu
    fault = gpu_fault(index)
    own = {
        "uuid": None if fault else str(torch.cuda.get_device_properties(index).uuid),
        "fault": fault and f"rank {rank_info.rank}, on {rank_info.address}, has no GPU that it can use: {fault}",
        "is_equipped": not fault or rank_info.gpu is not None or _has_gpus(),
    }
    ranks = list(map(json.loads, rank_info.gather("gpu", json.dumps(own))))
    faults = (rank["fault"] for rank in ranks if rank["fault"])
    if not (obstacle := next(faults, None) or _shared([rank["uuid"] for rank in ranks])):
        make_repeatable()
        return _use(index), None
    if wanted == "cuda":
        raise InputError(f"train.device: {obstacle}.\nGive each worker a GPU of its own, or set it to cpu or auto.")
    return torch.device("cpu"), obstacle if any(rank["is_equipped"] for rank in ranks) else None


def choose_for_task(wanted: str, assigned: int | None, partition: int) -> torch.device:
    """`auto` takes only a GPU that Spark assigned, since all of an executor's tasks would crowd onto any other."""
    if wanted == "cpu" or (wanted == "auto" and assigned is None):
        return torch.device("cpu")
    index = partition % (torch.cuda.device_count() or 1) if assigned is None else assigned
    if not (fault := gpu_fault(index)):
        return _use(index)
    if wanted == "cuda":
        raise InputError(f"device: an executor has no GPU that it can use: {fault}.\nOr set it to cpu or auto.")
    warnings.warn(f"device: auto took the CPU, though Spark assigned a GPU, because {fault}.", stacklevel=2)
    return torch.device("cpu")


def make_repeatable() -> None:
    """For the whole process, which must be a rank's own. Otherwise a GPU adds a table's gradients in any order."""
    # cuBLAS and cuDNN's recurrent kernels repeat their results only with a fixed workspace.
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    torch.backends.cudnn.deterministic = True
    # This is `use_deterministic_algorithms`, less its import of the compiler. It only warns of an operation that has
    # no such form, which a user's layer may have.
    torch.set_deterministic_debug_mode("warn")
    torch.utils.deterministic.fill_uninitialized_memory = False  # type: ignore[attr-defined]


def seed_device(device: torch.device, seed: int) -> None:
    """`torch.manual_seed` takes a millisecond, to note its caller's stack for each kind of device that is not there."""
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        torch.cuda.manual_seed(seed)


def _has_gpus() -> bool:
    """The driver makes a file for each, whatever torch can do with it. A container has those of its own GPUs alone."""
    is_hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    return not is_hidden and (torch.cuda.device_count() > 0 or any(_DEVICE_FILES.glob("nvidia[0-9]*")))


def _shared(gpus: list[str]) -> str | None:
    for rank, gpu in enumerate(gpus):
        if (first := gpus.index(gpu)) != rank:
            return f"ranks {first} and {rank} have the same GPU, which NCCL does not allow"
    return None


def _use(index: int) -> torch.device:
    torch.cuda.set_device(index)
    return torch.device("cuda", index)
