"""The training loop. Every rank runs it in step with the others, on its own slice of each batch."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace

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
from sparkseq.training import threads
from sparkseq.training.checkpoints import Checkpoints
from sparkseq.training.gradients import Gradients, clip_
from sparkseq.training.logger import TrainingLogger
from sparkseq.training.optimizer import Optimizer
from sparkseq.training.progress import Note
from sparkseq.training.schedule import Schedule
from sparkseq.training.seeds import rank_seed, shared_seed
from sparkseq.training.state import TrainingState
from sparkseq.training.step_results import StepResults
from sparkseq.training.stopwatch import Stopwatch

_REFIT_LR = 0.3
"""A refit's peak rate, as a share of the first."""


@dataclass
class Trainer:
    config: TrainConfig
    network: Network
    gradients: Gradients
    optimizer: Optimizer
    schedule: Schedule
    collective: Collective
    training: Loader
    validation: Loader | None
    targets_per_step: float
    """The one constant that divides every step's summed loss, so that every target weighs the same."""
    checkpoints: Checkpoints
    logger: TrainingLogger
    latest: Loader | None = None
    """Of a forecast that is refitted: the training windows, drawn from the validation split's periods too."""
    useful_threads: int | None = None
    """For the steps. Evaluating takes all that the rank has."""
    after_batch: Callable[[], None] = lambda: None
    """It may raise, to give up the run."""
    state: TrainingState = field(default_factory=TrainingState)
    best_weights: dict[str, Tensor] = field(default_factory=dict)
    results: StepResults = field(default_factory=StepResults)
    stopwatch: Stopwatch = field(default_factory=Stopwatch)

    def fit(self) -> None:
        """Train from where `state` stands, and leave the weights to keep in the network."""
        self._begin()
        if not self.state.refit_from:
            self._train_and_validate()
        if self.latest:
            self._refit(self.latest)

    def _train_and_validate(self) -> None:
        while not self._is_done():
            self._train_epoch()
            self._end_epoch()
            self._save_checkpoint()
        if self.best_weights:
            self.network.take(self.best_weights)
        self._calibrate()

    def _refit(self, latest: Loader) -> None:
        """A second, shorter cycle. Its checkpoints hold the weights that were scored as the best, for the report."""
        state, epochs, steps = self.state, self.config.refit_epochs or 0, latest.plan.steps
        if not state.refit_from:
            state.refit_from, self.best_weights = state.epochs, snapshot(self.network)
        self.training = latest
        self.schedule = Schedule(
            self.config.schedule, _REFIT_LR * self.config.lr, epochs * steps, state.refit_from * steps
        )
        while state.epochs < state.refit_from + epochs:
            self._train_epoch()
            self._log_steps()
            state.epochs += 1
            self.logger.log_epoch(state, None)
            state.epoch_loss = 0.0
            self._save_checkpoint()

    def _train_epoch(self) -> None:
        self.network.train()
        first_batch = self.state.batches - self.state.epochs * self.training.plan.steps
        self.stopwatch.start()
        with threads.at_most(self.useful_threads):
            for batch in self.training.epoch(self.state.epochs, first_batch):
                self.stopwatch.lap("data")
                self.train_batch(batch)
                self.after_batch()
                if self.checkpoints.is_due(self.state):
                    self._save_checkpoint()
                    self.stopwatch.start()

    def train_batch(self, batch: Batch) -> None:
        """One step, or with `truncate` one for each window of the batch."""
        seed_device(self.network.device, rank_seed(self.config.seed, self.state.steps, self.collective.rank))
        batch = replace(batch, seed=shared_seed(self.config.seed, self.state.steps))
        mixed = self.config.precision == "bfloat16"
        with gpu_arithmetic(self.network.device, mixed):
            for loss, window in self.network.losses(batch, self.config.truncate, mixed):  # The forward pass.
                self._step(loss / self.targets_per_step, window)
                if self.results.is_due():
                    self._log_steps()

    def _step(self, loss: Tensor, window: Batch) -> None:
        """From this rank's loss to an update that is the same on all ranks."""
        if self.collective.rank == 0:  # The ranks' losses are summed, and a penalty counts once.
            loss = loss + self.network.penalty()
        self.stopwatch.lap("forward")

        self.gradients.sparse.begin_union()  # Overlaps the backward pass.
        self.stopwatch.lap("exchange")

        self.gradients.zero()
        loss.backward()
        self.stopwatch.lap("backward")

        summed = self.gradients.begin_sum(loss, window.sequences, window.tokens)
        sparse_rows = self.optimizer.gather_rows(summed.rows)  # Overlaps the sum across the ranks.
        summed.wait()
        self.stopwatch.lap("exchange")

        norm = clip_(summed.flat, self.config.clip_norm, self.config.clip_value)
        self.optimizer.step(self.schedule.lr(self.state.steps), sparse_rows)
        self.results.add(summed.totals, norm)
        self.state.steps += 1
        if window.start > 0:
            self.state.later_windows += 1
        self.stopwatch.lap("update")

    def evaluate(self, loader: Loader) -> sums.Metrics:
        return self.network.metrics(self._metric_sums(loader))

    def _metric_sums(self, loader: Loader) -> sums.MetricSums:
        """Of all the ranks."""
        self.network.eval()
        total = self.network.metric_sums()
        for batch in loader.epoch(0):
            total = sums.add(total, self.network.metric_sums(batch, self.config.truncate))
        return sums.unflatten(self.collective.sum(sums.flatten(total)), total)

    def _calibrate(self) -> None:
        """Only a refit's checkpoints follow, so a run that resumes before those calibrates the same weights."""
        heads, members, validation = self.network.heads, self.network.members, self.validation
        if not (validation and (members or any(head.wants_calibration for head in heads.values()))):
            return
        if members:
            members.choose_encoder_share(lambda: self.evaluate(validation))
        total = self._metric_sums(validation)
        for task in self.network.tasks:
            heads[task.name].calibrate(sums.under(f"{task.section}/", total))
        self.state.best = self.evaluate(validation)

    def _begin(self) -> None:
        """Check that all ranks stand at the same step, and give them rank 0's weights."""
        if self.network.device.type != "cpu":
            self.logger.notes += [Note(loop, is_warning=True) for loop in loops_on_a_gpu(self.network)]
        position = torch.tensor([self.state.steps, self.state.epochs])
        if not self.collective.broadcast(position.clone()).equal(position):
            raise TransientError(f"rank {self.collective.rank} and rank 0 do not see the same checkpoints.")
        # Processors of different makes draw slightly different initial weights from the same seed.
        for parameter in self.network.parameters():
            self.collective.broadcast(parameter.data)
        self.logger.write_progress(self.state)

    def _log_steps(self) -> None:
        """Wait for the device, and account for the steps that it has taken. Stops a run that has diverged."""
        state = self.state
        results = self.results.read()
        if results:
            self.stopwatch.lap("update")
        state.add_seconds(self.stopwatch.take())
        state.sequences += sum(result.sequences for result in results)
        state.tokens += sum(result.tokens for result in results)
        for step, result in enumerate(results, start=state.steps - len(results) + 1):
            if not math.isfinite(result.loss + result.gradient_norm):
                raise _diverged("the loss or its gradient", step)
            state.epoch_loss += result.loss
            self.logger.log_step(state, step, result.loss, self.schedule.lr(step - 1))
        self.stopwatch.start()

    def _end_epoch(self) -> None:
        """Validate, and keep the weights if they are the best so far."""
        self._log_steps()
        state = self.state
        metrics = self.evaluate(self.validation) if self.validation else None
        state.epochs += 1
        if metrics is None or self.config.keep == "last":
            state.best_epoch, state.best = state.epochs, metrics
        elif state.is_beaten_by(metrics, self.config.metric or "loss"):
            state.best_epoch, state.best = state.epochs, metrics
            self.best_weights = snapshot(self.network)
        self.logger.log_epoch(state, metrics)
        state.epoch_loss = 0.0

    def _is_done(self) -> bool:
        epochs_since_best = self.state.epochs - self.state.best_epoch
        return self.state.epochs == self.config.epochs or epochs_since_best == self.config.patience

    def _save_checkpoint(self) -> None:
        self._log_steps()
        if self.collective.rank != 0:
            return
        weights = snapshot(self.network)
        if not all(weight.isfinite().all() for weight in weights.values()):
            raise _diverged("a weight", self.state.steps)
        tensors = {"weights": weights, "best": self.best_weights, "optimizer": self.optimizer.state_dict()}
        self.checkpoints.save(self.state, tensors)
        self.logger.write_history(self.state)

    def restore(self) -> bool:
        """Go to the latest checkpoint that is whole, and return whether there was one."""
        latest = self.checkpoints.latest()
        self.logger.notes += [
            Note(f"the checkpoint {name} is damaged.", is_warning=True) for name in self.checkpoints.damaged
        ]
        if latest is None:
            return False
        self.state, tensors = latest
        self.state.restarts += 1
        self.network.take(tensors["weights"])
        self.best_weights = tensors.get("best", {})
        self.optimizer.load_state_dict(tensors.get("optimizer", {}))
        self.logger.notes.append(Note(f"Resuming after step {self.state.steps:,}."))
        self.logger.write_history(self.state)
        return True


def _diverged(what: str, step: int) -> InputError:
    return InputError(
        f"training diverged: {what} is not finite at step {step}.\n"
        "Lower train.lr or set train.clip_norm, and pass --overwrite."
    )
