"""What every task provides: its settings, and the head that it puts on the encoder."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar, Self

import pyarrow as pa
from torch import Tensor, nn

from sparkseq.columns.column import Column, Per
from sparkseq.dataset.batch import Batch
from sparkseq.dataset.encoding import Encoding
from sparkseq.nn import Padded
from sparkseq.settings import Settings
from sparkseq.tasks.tally import Metrics, Tally

LOWER_IS_BETTER = frozenset({"loss", "rmse", "mae", "perplexity"})


@dataclass(frozen=True)
class Features:
    """What the encoder offers a head."""

    width: int
    grid: tuple[int, ...]
    """Where the target is a frame or a volume with an output at each position, the shape of those positions."""
    pool: Callable[[Padded], Tensor]
    dropout: float


class Head(nn.Module, ABC):
    """From the encoder's outputs, (batch, total_length, width), to a loss, metrics and predictions."""

    outputs: int
    """How many numbers it computes for one target."""

    @abstractmethod
    def loss(self, encoded: Padded, batch: Batch) -> Tensor:
        """The sum, never the mean, over the batch's known targets."""

    @abstractmethod
    def tally(self, encoded: Padded, batch: Batch) -> Tally: ...

    @abstractmethod
    def metrics(self, tally: Tally) -> Metrics: ...

    @abstractmethod
    def predict(self, encoded: Padded, batch: Batch) -> pa.RecordBatch:
        """A row for each sequence or, with `per: token`, for each token."""


class Task(Settings, ABC):
    is_causal: ClassVar[bool] = False
    """Whether later tokens hold the answer, so that the encoder must never see them."""

    type: str
    target: str
    """The column to predict."""
    per: Per = "sequence"
    """Whether there is a prediction for each sequence or for each token."""

    @abstractmethod
    def check(self, inputs: dict[str, Column], bidirectional: bool | None) -> None:
        """Raise a ValueError if these settings would let the model see its answer, or cannot work."""

    @abstractmethod
    def target_column(self) -> Column | None:
        """How the target is read, or None where it is one of the inputs."""

    @abstractmethod
    def looks_ahead(self, events: bool) -> bool:
        """Whether the encoder reads in both directions by default."""

    def resolve(self, encoding: Encoding) -> Self:
        """These settings, checked against the data and with whatever depends on it filled in."""
        return self

    @abstractmethod
    def metric_names(self, encoding: Encoding) -> list[str]:
        """The metrics besides `loss`. The first picks the best epoch by default."""

    @abstractmethod
    def head(self, encoding: Encoding, features: Features) -> Head: ...
