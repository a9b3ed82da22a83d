"""The training loop. Every rank runs it in step with the others, on its own slice of each batch."""

import math
from dataclasses import dataclass, field, replace

import numpy as np
import torch
from torch import Tensor

from sparkseq.config.schema import TrainConfig
from sparkseq.dataset.batch import Batch
from sparkseq.dataset.loader import Loader
from sparkseq.distributed.collective import Collective
from sparkseq.distributed.devices import seed_device
from sparkseq.errors import InputError, TransientError
from sparkseq.model.gpu_loops import loops_on_a_gpu
from sparkseq.model.network import Network
from sparkseq.model.tf32 import gpu_arithmetic
from sparkseq.nn.store import snapshot
from sparkseq.tasks.metrics import sums
from sparkseq.training.checkpoints import Checkpoints
from sparkseq.training.logger import TrainingLogger
from sparkseq.training.optimizer import Optimizer
from sparkseq.training.state import TrainingState

_UNREAD_STEPS = 50
"""How far the host may run ahead of a GPU before it reads the losses."""


@dataclass
class Trainer:
    config: TrainConfig
    network: Network
    optimizer: Optimizer
    collective: Collective
    training: Loader
    validation: Loader | None
    targets_per_step: float
    """The one constant that divides every step's summed loss, so that every target weighs the same."""
    checkpoints: Checkpoints
    logger: TrainingLogger
    state: TrainingState = field(default_factory=TrainingState)
    best_weights: dict[str, Tensor] = field(default_factory=dict)
    _unread: list[Tensor] = field(default_factory=list)

    def fit(self) -> None:
        """Train from where it stands, and leave the weights to keep in the network."""
        if self.network.device.type != "cpu":
            self.logger.notes += [f"warning: {loop}" for loop in loops_on_a_gpu(self.network)]
        self._align()
        state, stopwatch = self.state, self.optimizer.stopwatch
        while not self._is_done():
            self.network.train()
            stopwatch.start()
            for batch in self.training.epoch(state.epochs, state.batches - state.epochs * self.training.plan.steps):
                stopwatch.lap("data")
                self._learn(batch)
                if self.checkpoints.is_due(state):
                    self._save()
                    stopwatch.start()
            self._end_epoch()
            self._save()
        if self.best_weights:
            self.network.take(self.best_weights)

    def evaluate(self, loader: Loader) -> sums.Metrics:
        self.network.eval()
        total = self.network.metric_sums()
        for batch in loader.epoch(0):
            total = sums.add(total, self.network.metric_sums(batch, self.config.truncate))
        return self.network.metrics(sums.unflatten(self.collective.sum(sums.flatten(total)), total))

    def _learn(self, batch: Batch) -> None:
        """One step, or with `truncate` one for each window.

        What is random is a function of the position, so a resumed run needs no saved random state.
        """
        seed_device(self.network.device, self._seed(self.collective.rank))
        mixed = self.config.precision == "bfloat16"
        with gpu_arithmetic(self.network.device, mixed):
            for loss, window in self.network.losses(replace(batch, seed=self._seed()), self.config.truncate, mixed):
                self._step(loss / self.targets_per_step, window)

    def _seed(self, *purpose: int) -> int:
        return int(
            np.random.SeedSequence(self.config.seed, spawn_key=(self.state.steps, *purpose)).generate_state(1)[0]
        )

    def _step(self, loss: Tensor, window: Batch) -> None:
        state = self.state
        if self.collective.rank == 0:  # The ranks' losses are summed, and a penalty counts once.
            loss = loss + self.network.penalty()
        self.optimizer.stopwatch.lap("forward")
        self._unread.append(self.optimizer.step(loss, window, state.steps))
        state.steps += 1
        state.later_windows += window.start > 0
        self.optimizer.stopwatch.lap("update")
        if loss.is_cpu or len(self._unread) == _UNREAD_STEPS:
            self._read_steps()

    def _read_steps(self) -> None:
        """Wait for the device, and account for the steps that it has taken. Every rank reads the same figures."""
        state, stopwatch = self.state, self.optimizer.stopwatch
        reports, self._unread = torch.stack(self._unread).tolist() if self._unread else [], []
        if reports:
            stopwatch.lap("update")
        state.spend(stopwatch.take())
        state.sequences += sum(round(report[1]) for report in reports)
        state.tokens += sum(round(report[2]) for report in reports)
        for step, (loss, _, _, norm) in enumerate(reports, state.steps - len(reports) + 1):
            if not math.isfinite(loss + norm):
                raise _diverged("the loss or its gradient", step)
            state.epoch_loss += loss
            self.logger.step(state, step, loss, self.optimizer.rate(step - 1))
        stopwatch.start()

    def _end_epoch(self) -> None:
        self._read_steps()
        state = self.state
        metrics = self.evaluate(self.validation) if self.validation else None
        state.epochs += 1
        if metrics is None or self.config.keep == "last":
            state.best_epoch, state.best = state.epochs, metrics
        elif state.is_beaten_by(metrics, self.config.metric or "loss"):
            state.best_epoch, state.best, self.best_weights = state.epochs, metrics, snapshot(self.network)
        self.logger.epoch(state, metrics)
        state.epoch_loss = 0.0

    def _is_done(self) -> bool:
        waited = self.state.epochs - self.state.best_epoch
        return self.state.epochs == self.config.epochs or waited == self.config.patience

    def _save(self) -> None:
        self._read_steps()
        if self.collective.rank:
            return
        weights = snapshot(self.network)
        if not all(weight.isfinite().all() for weight in weights.values()):
            raise _diverged("a weight", self.state.steps)
        tensors = {"weights": weights, "best": self.best_weights, "optimizer": self.optimizer.tensors()}
        self.checkpoints.save(self.state, tensors)
        self.logger.write_history(self.state)

    def restore(self) -> bool:
        """Go to the latest checkpoint that is whole, and return whether there was one."""
        latest = self.checkpoints.latest()
        self.logger.notes += [f"warning: the checkpoint {name} is damaged." for name in self.checkpoints.damaged]
        if latest:
            self.state, tensors = latest
            self.state.restarts += 1
            self.network.take(tensors["weights"])
            self.best_weights = tensors.get("best", {})
            self.optimizer.restore(tensors.get("optimizer", {}))
            self.logger.notes.append(f"Resuming after step {self.state.steps:,}.")
            self.logger.write_history(self.state)
        return bool(latest)

    def _align(self) -> None:
        own = torch.tensor([self.state.steps, self.state.epochs])
        if not self.collective.broadcast(own.clone()).equal(own):
            raise TransientError(f"rank {self.collective.rank} and rank 0 do not see the same checkpoints.")
        # Processors of different makes draw slightly different initial weights from the same seed.
        for parameter in self.network.parameters():
            self.collective.broadcast(parameter.data)
        self.logger.show(self.state)


def _diverged(what: str, step: int) -> InputError:
    return InputError(
        f"training diverged: {what} is not finite at step {step}.\n"
        "Lower train.lr or set train.clip_norm, and pass --overwrite."
    )
