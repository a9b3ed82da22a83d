"""Choosing a backend that every rank has."""

import os

import torch

from sparkseq.errors import InputError, PeerError
from sparkseq.scheduling import polite_threads
from sparkseq.training.collective import Collective
from sparkseq.training.place import Place
from sparkseq.training.torch_backend import TorchDistributed


def join(backend: str, place: Place, device: torch.device) -> tuple[Collective, str | None]:
    """Join the other ranks. Also returns why `auto` did not take Horovod, if it did not."""
    kind, reason = (TorchDistributed, None) if backend == "torch" else _agree(place, device)
    if reason and backend == "horovod":
        raise InputError(
            f"train.backend: {reason}.\n"
            "Run `sparkseq install-horovod` in the executors' environment, or set train.backend to auto."
        )
    os.environ.setdefault("NCCL_SOCKET_IFNAME", f"={place.interface}")
    try:
        # Gloo's listener spins while it waits for a lock, so it must not take the core from the thread that holds it.
        with polite_threads():
            return kind(place, device), reason
    except RuntimeError as error:
        raise PeerError(f"rank {place.rank} could not join the others: {error}") from error


def _agree(place: Place, device: torch.device) -> tuple[type[Collective], str | None]:
    try:
        from sparkseq.training.horovod_backend import HAS_NCCL, Horovod

        failure = "" if HAS_NCCL or device.type == "cpu" else f"Horovod has no NCCL on rank {place.rank}"
    except Exception as error:  # A build for another torch fails in many ways.
        failure = f"Horovod does not import on rank {place.rank} ({error})"
    reason = next(filter(None, place.gather("horovod", failure)), None)
    return TorchDistributed if reason else Horovod, reason
