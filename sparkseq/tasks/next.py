"""`next`: the value of one of the inputs at the following token."""

import math
from typing import Literal

import numpy as np
import pyarrow as pa
import torch
from pydantic import PositiveInt
from torch import Tensor, nn

from sparkseq.columns import arrays
from sparkseq.columns.category import Category
from sparkseq.columns.column import Column
from sparkseq.columns.number import Number
from sparkseq.columns.vocabulary import FIRST_ID
from sparkseq.dataset.batch import Batch
from sparkseq.dataset.encoding import Encoding
from sparkseq.errors import suggest
from sparkseq.nn import Padded
from sparkseq.tasks.labels import Labels, doubles
from sparkseq.tasks.quantities import Quantities
from sparkseq.tasks.tally import Metrics, Tally, ratio
from sparkseq.tasks.task import Features, Head, Task


class Next(Task):
    """Trains on every transition. `per` decides only whether `predict` answers at each token or the last."""

    is_causal = True

    score: Literal["all", "last"] = "all"
    """Whether the metrics cover all of a sequence's transitions, or its last."""
    top_k: PositiveInt = 10
    """How many of the likeliest categories a prediction lists."""

    def check(self, inputs: dict[str, Column], bidirectional: bool | None) -> None:
        if self.target not in inputs:
            raise ValueError(
                f'task.target: next predicts one of the inputs, and "{self.target}" is not among them.\n'
                + suggest(self.target, inputs, "The inputs")
            )
        if not isinstance(inputs[self.target], Category | Number):
            raise ValueError(
                f'task.target: next predicts a category, text or number, and "{self.target}" is a '
                f"{inputs[self.target].type}.\nTo predict a gap, add it as a number with {{sql: ...}}."
            )
        if bidirectional:
            raise ValueError(
                "model.bidirectional: a next model that reads backward would see the token it predicts.\n"
                "Remove the key, or set it to false."
            )

    def target_column(self) -> None:
        return None

    def looks_ahead(self, events: bool) -> bool:
        return False

    def metric_names(self, encoding: Encoding) -> list[str]:
        return ["perplexity", "accuracy", "hit_at_10"] if encoding.recipe.label_type else ["rmse", "mae"]

    def head(self, encoding: Encoding, features: Features) -> Head:
        return (_NextLabel if encoding.recipe.label_type else _NextNumber)(self, encoding, features)


class _NextHead(Head):
    def __init__(self, task: Next, features: Features) -> None:
        super().__init__()
        self.task, self.dropout = task, nn.Dropout(features.dropout)

    def transitions(self, encoded: Padded, batch: Batch, only_last: bool) -> tuple[Tensor, Tensor, Tensor]:
        """At each token that has a successor: the encoder's output, the target's value, and the next one."""
        time, last = torch.arange(batch.total_length), batch.lengths[:, None] - 2
        at = (time == last if only_last else time <= last).flatten().nonzero().flatten()
        at = at.to(encoded.values.device)
        values = batch.columns[self.task.target].values.flatten(0, 1)
        return self.dropout(encoded.values.flatten(0, 1).index_select(0, at)), values[at], values[at + 1]

    def asked(self, column: Padded) -> Tensor:
        """The positions that `predict` answers at."""
        return column.to_ragged().values if self.task.per == "token" else column.last()


class _NextLabel(_NextHead):
    def __init__(self, task: Next, encoding: Encoding, features: Features) -> None:
        super().__init__(task, features)
        self.output = Labels(features.width, encoding)
        self.outputs = self.output.out_features

    def loss(self, encoded: Padded, batch: Batch) -> Tensor:
        vectors, _, following = self.transitions(encoded, batch, only_last=False)
        return self.output.loss(self.output(vectors), following)

    def tally(self, encoded: Padded, batch: Batch) -> Tally:
        vectors, current, following = self.transitions(encoded, batch, self.task.score == "last")
        logits = self.output(vectors)
        likeliest = logits.topk(min(10, self.outputs), dim=1).indices + FIRST_ID
        tally = self.output.tally(logits, following, current if self.output.cue else None)
        return tally | {"hits": (likeliest == following[:, None]).sum()}

    def metrics(self, tally: Tally) -> Metrics:
        metrics = self.output.metrics(tally)
        perplexity = None if metrics["loss"] is None else math.exp(min(metrics["loss"], 700))
        return metrics | {"perplexity": perplexity, "hit_at_10": ratio(tally["hits"], tally["targets"])}

    def predict(self, encoded: Padded, batch: Batch) -> pa.RecordBatch:
        k = min(self.task.top_k, self.outputs)
        probabilities, classes = self.output(self.asked(encoded)).softmax(dim=1).topk(k, dim=1)
        pairs = pa.StructArray.from_arrays(
            [self.output.named(classes), doubles(probabilities)], names=["label", "probability"]
        )
        top_k = arrays.nest(pairs, np.full(len(classes), k))
        return pa.record_batch({"prediction": self.output.named(classes[:, 0]), "top_k": top_k})


class _NextNumber(_NextHead):
    """Adds a learned share of the current value, so that it starts as the baseline of repeating it."""

    def __init__(self, task: Next, encoding: Encoding, features: Features) -> None:
        super().__init__(task, features)
        self.output = Quantities(features, encoding)
        self.outputs = self.output.scale.width
        self.persistence = nn.Parameter(torch.ones(1 if features.grid else self.outputs))

    def estimate(self, vectors: Tensor, current: Tensor) -> Tensor:
        return self.output(vectors) + self.persistence * current.nan_to_num()

    def loss(self, encoded: Padded, batch: Batch) -> Tensor:
        vectors, current, following = self.transitions(encoded, batch, only_last=False)
        return self.output.loss(self.estimate(vectors, current), following)

    def tally(self, encoded: Padded, batch: Batch) -> Tally:
        vectors, current, following = self.transitions(encoded, batch, self.task.score == "last")
        return self.output.tally(self.estimate(vectors, current), following, baseline=current.nan_to_num())

    def metrics(self, tally: Tally) -> Metrics:
        return self.output.metrics(tally)

    def predict(self, encoded: Padded, batch: Batch) -> pa.RecordBatch:
        current = self.asked(batch.columns[self.task.target])
        return self.output.predictions(self.estimate(self.asked(encoded), current))
