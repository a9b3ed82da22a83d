"""A head: the layers that a task puts on the encoder."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import reduce
from typing import Any

import pyarrow as pa
from torch import Tensor, nn

from sparkseq.columns.column import Per
from sparkseq.dataset.batch import Batch
from sparkseq.nn import Layer
from sparkseq.nn.layers.embedding import EmbeddingTable
from sparkseq.nn.state import State
from sparkseq.tasks.encoder_output import EncoderOutput
from sparkseq.tasks.metrics.sums import Metrics, MetricSums, add


@dataclass(frozen=True)
class Features:
    """What the encoder offers a head."""

    width: int
    grid: tuple[int, ...]
    """Where the target is a frame or a volume with an output at each position, the shape of those positions."""
    dropout: float
    state_widths: Callable[[], Any]
    make_decoder: Callable[[int], Layer]
    """The config's named layers, in one direction, that read this many ids."""
    constants: int = 0
    """Of a forecast: the width of the inputs that are constant for a series."""
    embeddings: Mapping[str, EmbeddingTable] = field(default_factory=dict)
    """Of the categorical inputs, by name."""
    is_normalised: bool = False
    """Whether the outputs of the encoder and of a decoder have passed through layer normalisation."""


@dataclass(frozen=True)
class Peers:
    """The ranks that share a global batch. Outside training, a process is alone."""

    rank: int = 0
    size: int = 1
    sum: Callable[[Tensor], Tensor] = Tensor.clone
    """Across the ranks, and differentiable. Every rank must call it."""


class Head(nn.Module, ABC):
    """From the encoder's outputs to a loss, metrics and predictions. Each method must take a batch of no sequences."""

    outputs: int
    """How many numbers it computes for one target."""
    optional_columns: tuple[str, ...] = ()
    """Those of its predictions' columns that are left out where the name is taken. Any other clash is refused."""
    wants_calibration: bool = False
    """Whether `calibrate` is worth a pass over the validation split."""

    peers = Peers()
    """For a loss that sets sequences against one another."""

    def views(self, batch: Batch) -> Batch:
        """What the encoder reads of a batch, for the loss and the metrics. Only a lone task may change it."""
        return batch

    @abstractmethod
    def loss(self, encoded: EncoderOutput, batch: Batch) -> Tensor:
        """The sum, never the mean, over the batch's known targets."""

    @abstractmethod
    def metric_sums(self, encoded: EncoderOutput, batch: Batch) -> MetricSums:
        """The counts and sums that `metrics` needs. Their shapes must not depend on the batch."""

    def window_sums(self, windows: Iterable[tuple[EncoderOutput, Batch]]) -> MetricSums:
        """The sums of one batch, from its windows in turn."""
        return reduce(add, (self.metric_sums(*window) for window in windows))

    @abstractmethod
    def metrics(self, sums: MetricSums) -> Metrics:
        """`loss` and the task's `metric_names`, each also as `baseline_NAME`."""

    def calibrate(self, sums: MetricSums) -> None:
        """Adjust the kept weights, once, by the validation split's sums. Every rank does so alike."""

    def fitted(self) -> dict[str, Any]:
        """What `calibrate` has found that a user may need, for `metrics.json`."""
        return {}

    @abstractmethod
    def predict(self, encoded: EncoderOutput, batch: Batch, per: Per) -> pa.RecordBatch:
        """A row for each sequence, or for each token. One of the columns is `prediction`."""

    def scores(self, encoded: EncoderOutput, batch: Batch) -> Tensor | None:
        """(sequences, candidates), of which `explain` accounts for each sequence's highest. None if it cannot."""
        return None

    def carried(self, batch: Batch, before: State) -> State:
        """What it must know of all the tokens so far to go on. It gets that back in `EncoderOutput.carried`."""
        return ()
