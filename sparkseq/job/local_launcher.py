"""The launcher for this host, with no Spark."""

from concurrent.futures import Future
from contextlib import AbstractContextManager

import cloudpickle
import torch
from torch import nn

from sparkseq import __version__
from sparkseq.config.schema import TrainConfig
from sparkseq.errors import InputError
from sparkseq.job import own_layers
from sparkseq.model.gpu_faults import gpu_fault
from sparkseq.worker import in_process, local_ranks
from sparkseq.worker.launch_spec import LaunchSpec
from sparkseq.worker.requirements import Requirements


class LocalLauncher:
    """One worker trains in this process, and more in processes of their own. They share out torch's threads."""

    def __init__(self, settings: TrainConfig) -> None:
        self._settings = settings
        # Horovod can start only once in a process.
        self._is_in_process = settings.workers == 1 and settings.backend != "horovod"

    def check(self) -> None:
        if problem := Requirements(__version__, self._settings.backend, self._settings.device).unmet(gpu_fault):
            raise InputError(problem)

    def has_gpus(self) -> bool:
        return torch.cuda.is_available() and torch.cuda.device_count() >= self._settings.workers

    def ship(self, encoder: nn.Module, modules: list[str]) -> bytes:
        return b"" if self._is_in_process else own_layers.pack(encoder, modules, cloudpickle)

    def workers_left(self) -> int:
        return self._settings.workers

    def start(self, launch_spec: LaunchSpec, workers: int) -> AbstractContextManager[Future[None]]:
        threads = max(torch.get_num_threads() // workers, 1)
        if self._is_in_process:
            return in_process.started_rank(launch_spec, threads)
        return local_ranks.started_ranks(launch_spec, workers, threads, self._settings.timeout_seconds)
