"""`embed`: a vector for each sequence, learned with no labels.

Two random slices of one sequence should lie closer together than slices of two. This is CoLES (Babaev et al. 2022),
with the softmax loss over all the sequences of the global batch.
"""

import math
from collections.abc import Iterator
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import torch
from pydantic import field_validator
from torch import Tensor, nn
from torch.nn import functional

from sparkseq.columns import arrays
from sparkseq.columns.column import Column, Per
from sparkseq.dataset.batch import Batch
from sparkseq.dataset.slices import sliced
from sparkseq.examples.fields import Field
from sparkseq.nn.transfer import send
from sparkseq.settings import added_key
from sparkseq.tasks.encoder_output import EncoderOutput
from sparkseq.tasks.head import Features, Head
from sparkseq.tasks.metrics.sums import Metrics, MetricSums, ratio
from sparkseq.tasks.target import Target
from sparkseq.tasks.task import Task

_SHORTEST, _LONGEST = 0.2, 0.6
"""Of a slice, as a share of its sequence."""
_TEMPERATURE = 0.1


class Embed(Task):
    title = "Embedding the sequences"

    target: str = added_key("")
    per: Literal["sequence"] = "sequence"

    @field_validator("target")
    @classmethod
    def _no_target(cls, target: str) -> str:
        if target:
            raise ValueError("embed learns with no target.\nRemove the key.")
        return target

    @property
    def takes_histories(self) -> bool:
        return True

    def check(self, inputs: dict[str, Column], bidirectional: bool | None) -> None:
        pass

    def fields(self) -> list[Field]:
        return []

    def looks_ahead(self, events: bool) -> bool:
        return not events

    def metric_names(self, target: Target) -> list[str]:
        return []

    def head(self, target: Target, features: Features) -> Head:
        return _Head(features)

    def baseline_in_words(self, target: Target) -> str:
        return "at random which of a batch's slices belong together"

    def advice(self, metric: str, wins: bool, scores: dict[str, Any]) -> Iterator[str]:
        yield "Check that the inputs differ from one sequence to another, then raise train.epochs."


class _Head(Head):
    """The loss is taken behind a projection, which frees the embedding to keep what the loss would throw away."""

    def __init__(self, features: Features) -> None:
        super().__init__()
        self.outputs = features.width
        self.projection = nn.Linear(features.width, features.width)

    def views(self, batch: Batch) -> Batch:
        """Each sequence's first slice, and then each one's second. They follow from its place in the global batch."""
        first, total = self._place(len(batch))
        draws = np.random.default_rng(batch.seed).random((2, 2, total))[:, :, first : first + len(batch)]
        sizes, offsets = draws.reshape(2, -1)
        rows = np.tile(np.arange(len(batch)), 2)
        wholes = batch.lengths.numpy()[rows]
        lengths = np.ceil(wholes * (_SHORTEST + (_LONGEST - _SHORTEST) * sizes)).astype(np.int64)
        starts = (offsets * (wholes - lengths + 1)).astype(np.int64)
        return sliced(batch, rows, starts, lengths, math.ceil(batch.total_length * _LONGEST))

    def _place(self, rows: int) -> tuple[int, int]:
        """Where this rank's rows begin in the global batch, and how many that has."""
        counts = torch.zeros(self.peers.size)
        counts[self.peers.rank] = rows
        counts = self.peers.sum(counts)
        return int(counts[: self.peers.rank].sum()), int(counts.sum())

    def _contrast(self, encoded: EncoderOutput, rows: int) -> tuple[Tensor, int]:
        """The summed loss of this rank's sequences, and the number of candidates for each."""
        first, total = self._place(rows)
        own = functional.normalize(self.projection(encoded.pooled()), dim=1).view(2, rows, self.outputs)
        # The spare row keeps the sum from being empty.
        everyone = self.peers.sum(functional.pad(own, (0, 0, first, total + 1 - first - rows)))[:, :total]
        similarities = own @ everyone.flip(0).transpose(1, 2) / _TEMPERATURE
        siblings = send(torch.arange(first, first + rows).repeat(2), own.device)
        return functional.cross_entropy(similarities.flatten(0, 1), siblings, reduction="sum") / 2, total

    def loss(self, encoded: EncoderOutput, batch: Batch) -> Tensor:
        return self._contrast(encoded, len(batch))[0]

    def metric_sums(self, encoded: EncoderOutput, batch: Batch) -> MetricSums:
        loss, candidates = self._contrast(encoded, len(batch))
        by_chance = torch.tensor(len(batch) * math.log(max(candidates, 1)))
        return {"loss": loss, "baseline_loss": by_chance, "sequences": torch.tensor(len(batch))}

    def metrics(self, sums: MetricSums) -> Metrics:
        return {name: ratio(sums[name], sums["sequences"]) for name in ("loss", "baseline_loss")}

    def predict(self, encoded: EncoderOutput, batch: Batch, per: Per) -> pa.RecordBatch:
        vectors = pa.array(encoded.pooled().float().cpu().numpy().ravel())
        return pa.record_batch({"embedding": arrays.nest(vectors, np.full(len(batch), self.outputs))})
