"""A rank of a search. It trains one trial after another, alone, so that only its first waits for torch's import."""

import time

import torch

from sparkseq.credentials import scrubbed
from sparkseq.distributed.milestones import Milestones
from sparkseq.distributed.rank_info import RankInfo
from sparkseq.run.search_folder import Order, Outcome, SearchFolder
from sparkseq.training.loop import Trainer
from sparkseq.worker.launch_spec import LaunchSpec
from sparkseq.worker.set_up import Setup, set_up
from sparkseq.worker.trainers import make_trainer

_LOOK_POLLS = 5
"""How often a trial looks whether it is to stop, in units of the folder's `poll_seconds`."""


class _Pruned(Exception):
    pass


class _Orders:
    """Those of one rank."""

    def __init__(self, folder: SearchFolder, lease: str | None, rank: int) -> None:
        self._folder = folder
        self._lease = lease
        self._rank = rank
        self._next_look = 0.0

    def next_trial(self, after: int | None = None) -> int | None:
        """Waits for it. None when there are no more."""
        while (order := self._read()) and order.trial == after:
            time.sleep(self._folder.poll_seconds)
        return order.trial if order else None

    def raise_if_pruned(self) -> None:
        if time.monotonic() > self._next_look:
            order = self._read()
            if order and order.stop:
                raise _Pruned
            self._next_look = time.monotonic() + _LOOK_POLLS * self._folder.poll_seconds

    def _read(self) -> Order | None:
        while not (orders := self._folder.orders()):
            time.sleep(self._folder.poll_seconds)
        return orders.ranks[self._rank] if orders.lease == self._lease else None


def train(launch_spec: LaunchSpec, rank_info: RankInfo, milestones: Milestones) -> None:
    folder = SearchFolder(launch_spec.output)
    orders = _Orders(folder, launch_spec.lease, rank_info.rank)
    if (number := orders.next_trial()) is None:
        return
    setup = set_up(folder.trial(number).config().train, rank_info, milestones, alone=True)
    while number is not None:
        folder.trial(number).save_outcome(_outcome(folder, number, launch_spec, setup, orders))
        number = orders.next_trial(after=number)


def _outcome(folder: SearchFolder, number: int, launch_spec: LaunchSpec, setup: Setup, orders: _Orders) -> Outcome:
    began = time.monotonic()
    try:
        trainer, _ = make_trainer(folder.trial(number), folder.data, launch_spec, setup)
        began -= trainer.state.seconds  # Of the steps before a crash.
        is_complete = _fit(trainer, orders)
    except torch.AcceleratorError:  # No later trial could use the GPU either.
        raise
    except (ValueError, RuntimeError, MemoryError) as error:  # The settings' doing, as when training diverges.
        failure = scrubbed(str(error)).partition("\n")[0] or type(error).__name__
        return Outcome(state="failed", seconds=time.monotonic() - began, failure=failure)
    return Outcome(
        state="complete" if is_complete else "pruned",
        validation=trainer.state.best or {},
        epochs=trainer.state.epochs,
        seconds=time.monotonic() - began,
        step_seconds=trainer.state.seconds,
    )


def _fit(trainer: Trainer, orders: _Orders) -> bool:
    """Returns whether it got to its end."""
    trainer.after_batch = orders.raise_if_pruned
    try:
        trainer.fit()
    except _Pruned:
        return False
    return True
