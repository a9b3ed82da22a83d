"""Keeping the ranks in trials until a search has enough, over as many attempts as it takes."""

import time
from collections import Counter
from concurrent.futures import Future, wait
from dataclasses import dataclass, field
from typing import Any

from sparkseq.config.schema import TrainConfig
from sparkseq.errors import SparkseqError, TransientError
from sparkseq.job.attempts import Launcher
from sparkseq.job.observer import Observer
from sparkseq.job.retry import retrying
from sparkseq.run.lease import Lease
from sparkseq.run.search_folder import Order, Orders, Outcome, SearchFolder
from sparkseq.tuning.ledger import Ledger
from sparkseq.worker.launch_spec import LaunchSpec
from sparkseq.worker.rank_log import named_rank

_MOST_LOSSES = 2
"""A trial whose rank is lost this often is taken for the cause, as when it needs more memory than there is."""
_QUIET_SECONDS = 60


@dataclass
class Dispatcher:
    ledger: Ledger
    folder: SearchFolder
    launcher: Launcher
    launch_spec: LaunchSpec
    settings: TrainConfig
    """Its `workers` are the trials that run side by side."""
    lease: Lease
    observer: Observer
    _orders: list[Order | None] = field(default_factory=list)
    _losses: Counter[int] = field(default_factory=Counter)
    _attempts: int = 0

    def finish(self) -> None:
        retrying(self._attempt, self.settings.retries, self.observer.warn, self._position)
        self.folder.remove_orders()

    def _attempt(self, is_retry: bool) -> None:
        workers = self.launcher.workers_left() if is_retry else self.settings.workers
        self._orders = []
        while len(self._orders) < workers and (order := self._next_order()):
            self._orders.append(order)
        if not self._orders:
            return
        self._send_orders()
        launch_spec = self.launch_spec.model_copy(update={"restarts": self._attempts})
        self._attempts += 1
        try:
            with self.launcher.start(launch_spec, len(self._orders)) as ranks:
                self._follow(ranks)
        except TransientError as error:
            self._count_loss(error)
            raise

    def _follow(self, ranks: Future[Any]) -> None:
        last_said = time.monotonic()
        while self._running and not wait([ranks], self.folder.poll_seconds).done:
            self.lease.check()
            for rank, order in enumerate(self._orders):
                if order and (new := self._after(order)) != order:
                    self._orders[rank] = new
                    self._send_orders()
                    last_said = time.monotonic()
            if time.monotonic() - last_said > _QUIET_SECONDS:
                self.observer.say(self.ledger.positions(self._running))
                last_said = time.monotonic()
        ranks.result()
        if self._running:
            raise SparkseqError(f"another search has taken over {self.folder.root}, so this one has stopped.")

    def _after(self, order: Order) -> Order | None:
        """What its rank is to do now."""
        if self.ledger.has_ended(order.trial):
            return self._next_order()
        if not order.stop and self.ledger.should_prune(order.trial):
            return Order(trial=order.trial, stop=True)
        return order

    def _next_order(self) -> Order | None:
        number = self.ledger.next_trial(self._running)
        return None if number is None else Order(trial=number)

    def _send_orders(self) -> None:
        self.folder.save_orders(Orders(lease=self.lease.token, ranks=self._orders))

    def _count_loss(self, error: TransientError) -> None:
        rank = named_rank(error)
        order = None if rank is None else self._orders[rank]
        if order and order.trial > 0:
            self._losses[order.trial] += 1
            if self._losses[order.trial] == _MOST_LOSSES:
                self.ledger.end(order.trial, Outcome(state="failed", failure=str(error).splitlines()[0]))

    def _position(self) -> object:
        """It changes whenever the search gets further."""
        return [(number, self.folder.trial(number).newest_checkpoint()) for number in self.ledger.search.unfinished]

    @property
    def _running(self) -> list[int]:
        return [order.trial for order in self._orders if order]
