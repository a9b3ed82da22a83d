"""Checkpoints: each is one safetensors file, with the run's state as JSON among its tensors."""

import dataclasses
import json
import re
import time

import safetensors
import safetensors.torch
import torch
from torch import Tensor

from sparkseq.config.schema import TrainConfig
from sparkseq.errors import SparkseqError
from sparkseq.storage import Folder, Format
from sparkseq.training.state import State

FORMAT = Format("checkpoint", "state.json", version=1)

Tensors = dict[str, dict[str, Tensor]]
"""By part: the weights, the best weights, the optimiser's state."""

_NAME = re.compile(r"step-\d+-epoch-\d+\.safetensors")
_KEPT = 2


class Checkpoints:
    """Rank 0 alone writes them. Every rank reads them, so all resume alike."""

    def __init__(self, folder: Folder, config: TrainConfig, writes: bool) -> None:
        self._folder, self._config, self._writes = folder, config, writes
        self._last_saved, self._last_asked = time.monotonic(), 0

    def is_due(self, state: State) -> bool:
        every = self._config.checkpoint_steps
        is_old = time.monotonic() - self._last_saved > self._config.checkpoint_seconds
        # Asked between batches, and a truncated batch may pass several steps.
        before, self._last_asked = self._last_asked, state.steps
        return self._writes and (is_old or bool(every and state.steps // every > before // every))

    def save(self, state: State, tensors: Tensors) -> None:
        if not self._writes:
            return
        flat = {f"{part}/{name}": tensor for part, own in tensors.items() for name, tensor in own.items()}
        stamped = json.dumps(FORMAT.stamp(dataclasses.asdict(state))).encode()
        flat[FORMAT.file] = torch.frombuffer(bytearray(stamped), dtype=torch.uint8)
        name = f"step-{state.steps:012}-epoch-{state.epochs:06}.safetensors"
        self._folder.write(name, safetensors.torch.save(flat))
        for stale in set(self._folder.names()) - set(self._names()[-_KEPT:]):
            self._folder.remove(stale)
        self._last_saved = time.monotonic()

    def latest(self) -> tuple[State, Tensors] | None:
        """The newest checkpoint that can be read, or None if there are none."""
        names = self._names()
        for name in reversed(names):
            try:
                flat = safetensors.torch.load(self._folder.read(name))
                stamped = json.loads(flat.pop(FORMAT.file).numpy().tobytes())
            except (safetensors.SafetensorError, KeyError, ValueError):
                continue
            tensors: Tensors = {}
            for key, tensor in flat.items():
                part, _, own_name = key.partition("/")
                tensors.setdefault(part, {})[own_name] = tensor
            state = State(**FORMAT.check(stamped, f"{self._folder}/{name}"))
            self._last_asked = state.steps
            return state, tensors
        if names:
            raise SparkseqError(f"every checkpoint in {self._folder} is damaged.\nPass --overwrite to start anew.")
        return None

    def _names(self) -> list[str]:
        return [name for name in self._folder.names() if _NAME.fullmatch(name)]
