"""Which device a rank, or a task that predicts, computes on."""

import os

import torch

from sparkseq.errors import InputError
from sparkseq.training.place import Place


def choose_for_rank(wanted: str, place: Place) -> tuple[torch.device, str | None]:
    """The GPU that Spark assigned, or else one by local rank. `auto` takes GPUs only if every rank has its own.

    Also returns why `auto` left GPUs unused, if it did.
    """
    count = torch.cuda.device_count() if wanted != "cpu" and torch.cuda.is_available() else 0
    index = place.local_rank if place.gpu is None else place.gpu
    own = str(torch.cuda.get_device_properties(index).uuid) if index < count else ""
    gpus = place.gather("gpu", own)
    if not (obstacle := _obstacle(gpus)):
        # cuBLAS and cuDNN's recurrent kernels repeat their results only with a fixed workspace.
        os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
        torch.backends.cudnn.deterministic = True
        return _use(index), None
    if wanted == "cuda":
        raise InputError(f"train.device: {obstacle}.\nGive each worker a GPU of its own, or set it to cpu or auto.")
    is_waste = any(gpus) or (wanted == "auto" and place.gpu is not None)
    return torch.device("cpu"), obstacle if is_waste else None


def choose_for_task(wanted: str, assigned: int | None, partition: int) -> torch.device:
    """`auto` takes only a GPU that Spark assigned, since all of an executor's tasks would crowd onto any other."""
    if wanted == "cpu" or (wanted == "auto" and (assigned is None or not torch.cuda.is_available())):
        return torch.device("cpu")
    if not torch.cuda.is_available():
        raise InputError("device: torch finds no GPU on an executor.\nSet it to cpu or auto.")
    return _use(partition % torch.cuda.device_count() if assigned is None else assigned)


def seed_device(device: torch.device, seed: int) -> None:
    """`torch.manual_seed` takes a millisecond, to note its caller's stack for each kind of device that is not there."""
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        torch.cuda.manual_seed(seed)


def _obstacle(gpus: list[str]) -> str | None:
    for rank, gpu in enumerate(gpus):
        if not gpu:
            return f"torch finds no GPU for rank {rank}"
        if (first := gpus.index(gpu)) != rank:
            return f"ranks {first} and {rank} have the same GPU, which NCCL does not allow"
    return None


def _use(index: int) -> torch.device:
    torch.cuda.set_device(index)
    torch.backends.cudnn.allow_tf32 = False  # Its ten bits would let a row's answer depend on its batch.
    return torch.device("cuda", index)
