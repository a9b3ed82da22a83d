"""Checkpoints: each is one safetensors file, with the run's state as JSON among its tensors.

Its name ends in the checksum of its content. So no two attempts write different bytes under one name, and a file that
is damaged or half written is known, with no rename and no second file.
"""

import dataclasses
import json
import re
import time

import safetensors
import safetensors.torch
import torch
from torch import Tensor

from sparkseq.config.schema import TrainConfig
from sparkseq.formats import Format, checksum
from sparkseq.ownership import sweep_drafts
from sparkseq.run.run_folder import CHECKPOINT_NAME
from sparkseq.storage import Folder
from sparkseq.training.state import TrainingState

FORMAT = Format("checkpoint", "state.json", version=1)

Tensors = dict[str, dict[str, Tensor]]
"""By part: the weights, the best weights, the optimiser's state."""

_KEPT = 2


class Checkpoints:
    """Rank 0 alone writes them. Every rank reads them, so all resume alike."""

    def __init__(self, folder: Folder, config: TrainConfig, writes: bool) -> None:
        self._folder = folder
        self._config = config
        self._writes = writes
        self._saved_at = time.monotonic()
        self._last_checked_step = 0
        self.damaged: list[str] = []

    def is_due(self, state: TrainingState) -> bool:
        """It is asked between batches, and a truncated batch may pass several steps."""
        previous_step = self._last_checked_step
        self._last_checked_step = state.steps
        if not self._writes:
            return False
        every = self._config.checkpoint_steps
        if every and state.steps // every > previous_step // every:
            return True
        return time.monotonic() - self._saved_at > self._config.checkpoint_seconds

    def save(self, state: TrainingState, tensors: Tensors) -> None:
        """Older ones are removed only once it is written."""
        flat = {f"{part}/{name}": tensor for part, own in tensors.items() for name, tensor in own.items()}
        fields = dataclasses.asdict(state)
        if not state.refit_from:  # The first release has no such key.
            del fields["refit_from"]
        stamped = json.dumps(FORMAT.stamp(fields)).encode()
        flat[FORMAT.file] = torch.frombuffer(bytearray(stamped), dtype=torch.uint8)
        content = safetensors.torch.save(flat)
        name = f"step-{state.steps:012}-epoch-{state.epochs:06}-{checksum(content)[:16]}.safetensors"
        self._folder.write(name, content)
        good = [other for other in filter(CHECKPOINT_NAME.fullmatch, self._folder.names()) if other not in self.damaged]
        for stale in {*good[:-_KEPT], *self.damaged} - {name}:
            self._folder.remove(stale)
        sweep_drafts(self._folder, CHECKPOINT_NAME)
        self._saved_at = time.monotonic()
        self.damaged = []

    def latest(self) -> tuple[TrainingState, Tensors] | None:
        """The newest checkpoint that is whole, if any. Those passed over are in `damaged`."""
        for name in filter(None, map(CHECKPOINT_NAME.fullmatch, reversed(self._folder.names()))):
            if found := self._read(name):
                state, tensors = found
                self._last_checked_step = state.steps
                return state, tensors
            self.damaged.append(name[0])
        return None

    def _read(self, name: re.Match[str]) -> tuple[TrainingState, Tensors] | None:
        try:
            content = self._folder.read(name[0])
            if not checksum(content).startswith(name["checksum"] or ""):
                return None
            flat = safetensors.torch.load(content)
            stamped = json.loads(flat.pop(FORMAT.file).numpy().tobytes())
        except (FileNotFoundError, safetensors.SafetensorError, KeyError, ValueError):
            return None
        tensors: Tensors = {}
        for key, tensor in flat.items():
            part, _, own_name = key.partition("/")
            tensors.setdefault(part, {})[own_name] = tensor
        return TrainingState(**FORMAT.check(stamped, f"{self._folder}/{name[0]}")), tensors
