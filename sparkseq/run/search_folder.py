"""A search's folder, through which the driver gives trials to the ranks and hears how they went.

It is a run's folder that is prepared and never trained. Each trial has a folder in it while it runs.
"""

from contextlib import suppress
from typing import Literal, Self

from sparkseq import ownership
from sparkseq.errors import InputError
from sparkseq.run.run_folder import CONFIG, HISTORY, PROGRESS, RunFolder
from sparkseq.settings import Settings
from sparkseq.tasks.metrics.sums import Metrics

_ORDERS, _OUTCOME, _TRIALS = "orders.json", "outcome.json", "trials"


class Order(Settings):
    trial: int
    stop: bool = False


class Orders(Settings):
    lease: str | None
    """The driver's token. A rank that has outlived its own driver takes no orders from the next."""
    ranks: list[Order | None]
    """None tells a rank to leave."""


class Outcome(Settings):
    state: Literal["complete", "pruned", "failed"]
    validation: Metrics = {}  # noqa: RUF012
    epochs: int = 0
    seconds: float = 0.0
    """From building the network to its last score."""
    step_seconds: float = 0.0
    """Those of them that were spent in training steps."""
    failure: str | None = None


class TrialFolder(RunFolder):
    def outcome(self) -> Outcome | None:
        with suppress(FileNotFoundError, InputError):  # On HDFS it can be seen half written.
            return Outcome.model_validate(self.root.read_json(_OUTCOME))
        return None

    def save_outcome(self, outcome: Outcome) -> None:
        self.root.write_json(_OUTCOME, outcome.model_dump())

    def remove(self) -> None:
        self.clear_training()
        ownership.sweep(self.root, ownership.named(_OUTCOME, CONFIG, HISTORY, PROGRESS))


class SearchFolder(RunFolder):
    @classmethod
    def of(cls, output: RunFolder) -> Self:
        return cls((output.root / "tuning").uri)

    def trial(self, number: int) -> TrialFolder:
        return TrialFolder((self.root / _TRIALS / str(number)).uri)

    def remove_trials(self, but: list[int]) -> None:
        for name in (self.root / _TRIALS).names():
            if name.isdecimal() and int(name) not in but:
                self.trial(int(name)).remove()
        self.root.remove(_TRIALS)

    def orders(self) -> Orders | None:
        """None while they are being written."""
        with suppress(FileNotFoundError, InputError):
            return Orders.model_validate(self.root.read_json(_ORDERS))
        return None

    def save_orders(self, orders: Orders) -> None:
        self.root.write_json(_ORDERS, orders.model_dump(), durable=False)

    def remove_orders(self) -> None:
        self.root.remove(_ORDERS)

    @property
    def poll_seconds(self) -> float:
        """A rank is idle for up to twice this long between two trials."""
        return 0.05 if self.root.is_local else 0.5
