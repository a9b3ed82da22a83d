"""The training loop. Every rank runs it in step with the others, on its own slice of each batch."""

import time
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from sparkseq.config.schema import TrainConfig
from sparkseq.dataset.batch import Batch
from sparkseq.dataset.loader import Loader
from sparkseq.model.network import Network
from sparkseq.nn.store import snapshot
from sparkseq.tasks import tally
from sparkseq.training.checkpoints import Checkpoints
from sparkseq.training.collective import Collective
from sparkseq.training.journal import Journal
from sparkseq.training.optimizer import Optimizer
from sparkseq.training.state import State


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
    journal: Journal
    state: State = field(default_factory=State)
    best_weights: dict[str, Tensor] = field(default_factory=dict)

    def fit(self) -> None:
        """Train from the latest checkpoint, if any, and leave the best weights in the network."""
        self._restore()
        state = self.state
        while not self._is_done():
            self.network.train()
            clock = time.perf_counter()
            for batch in self.training.epoch(state.epochs, state.steps - state.epochs * self.training.plan.steps):
                self._step(batch, clock)
                if self.checkpoints.is_due(state):
                    self._save()
                clock = time.perf_counter()
            self._end_epoch()
            self._save()
        if self.best_weights:
            self.network.load_state_dict(self.best_weights)

    def evaluate(self, loader: Loader) -> tally.Metrics:
        self.network.eval()
        total = self.network.tally()
        for batch in loader.epoch(0):
            total = tally.add(total, self.network.tally(batch))
        return self.network.metrics(tally.unflatten(self.collective.sum(tally.flatten(total)), total))

    def _step(self, batch: Batch, began: float) -> None:
        state = self.state
        # Dropout is a function of the position, so a resumed run needs no saved random state.
        noise = np.random.SeedSequence(self.config.seed, spawn_key=(state.steps, self.collective.rank))
        torch.manual_seed(int(noise.generate_state(1)[0]))
        loss = self.network.loss(batch) / self.targets_per_step
        if self.collective.rank == 0:  # The ranks' losses are summed, and a penalty counts once.
            loss = loss + self.network.encoder.penalty()
        total_loss, sequences, tokens = self.optimizer.step(loss, batch, state.steps)
        state.steps += 1
        state.sequences += sequences
        state.tokens += tokens
        state.epoch_loss += total_loss
        state.seconds += time.perf_counter() - began
        self.journal.step(state, total_loss, self.optimizer.rate(state.steps - 1))

    def _end_epoch(self) -> None:
        state = self.state
        metrics = self.evaluate(self.validation) if self.validation else None
        state.epochs += 1
        if metrics is None:
            state.best_epoch = state.epochs
        elif state.is_beaten_by(metrics, self.config.metric or "loss"):
            state.best_epoch, state.best, self.best_weights = state.epochs, metrics, snapshot(self.network)
        self.journal.epoch(state, metrics)
        state.epoch_loss = 0.0

    def _is_done(self) -> bool:
        waited = self.state.epochs - self.state.best_epoch
        return self.state.epochs == self.config.epochs or waited == self.config.patience

    def _save(self) -> None:
        tensors = {"weights": snapshot(self.network), "best": self.best_weights}
        self.checkpoints.save(self.state, tensors | {"optimizer": self.optimizer.tensors()})
        self.journal.write_history(self.state)

    def _restore(self) -> None:
        if latest := self.checkpoints.latest():
            self.state, tensors = latest
            self.state.restarts += 1
            self.network.load_state_dict(tensors["weights"])
            self.best_weights = tensors.get("best", {})
            self.optimizer.restore(tensors.get("optimizer", {}))
            self.journal.notes.append(f"Resuming after step {self.state.steps:,}.")
            self.journal.write_history(self.state)
        # Processors of different makes draw slightly different initial weights from the same seed.
        for parameter in self.network.parameters():
            self.collective.broadcast(parameter.data)
        self.journal.show(self.state)
