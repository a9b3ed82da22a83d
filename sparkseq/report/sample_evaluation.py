"""The kept model, tried on a bounded sample of a split: its score by length, and each answer beside the truth."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import reduce
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch

from sparkseq.columns import arrays
from sparkseq.columns.column import Codec
from sparkseq.columns.scale import Scale
from sparkseq.columns.text import Text
from sparkseq.columns.vocabulary import FIRST_ID, UNSEEN
from sparkseq.dataset.batch import Batch, by_length
from sparkseq.dataset.manifest import Split
from sparkseq.dataset.shards import read_block
from sparkseq.inference.scorer import batch_tokens_for
from sparkseq.model.network import Network
from sparkseq.nn import Padded
from sparkseq.storage import Folder
from sparkseq.tasks.metrics.sums import Metrics, add

_WORK = 2e11
"""Tokens times weights: a second or two of one core."""
_FEWEST_TOKENS, _MOST_TOKENS = 2_000, 1_000_000
_BANDS = 6
_FEWEST_IN_A_BAND = {False: 15, True: 3}
"""Sequences, by whether each has many targets."""


@dataclass(frozen=True)
class Band:
    """Sequences of like length."""

    shortest: int
    longest: int
    metrics: Metrics


@dataclass(frozen=True)
class Answers:
    """Of one batch. Each array has a list for each sequence, of labels as text or of numbers in their own units."""

    batch: Batch
    true: pa.Array
    """For a target at each token: null where it is not scored."""
    predicted: pa.Array


@dataclass(frozen=True)
class SampleEvaluation:
    sequences: int
    bands: list[Band]
    answers: list[Answers]

    @classmethod
    def of(cls, network: Network, folder: Folder, split: Split) -> Self:
        weights = sum(p.numel() for part in (network.encoder, network.head) for p in part.parameters())
        budget = min(max(_WORK / weights, _FEWEST_TOKENS), _MOST_TOKENS)
        rows = pa.concat_batches(list(_sample(folder, split, budget)))
        lengths, window = arrays.to_numpy(rows["length"]), batch_tokens_for(network)
        count = min(max(len(rows) // _FEWEST_IN_A_BAND[network.task.learns_per_token], 1), _BANDS)
        edges = np.unique(np.quantile(lengths, np.arange(1, count + 1) / count, method="inverted_cdf"))
        bands, answers = [], []
        for band, edge in enumerate(edges):
            own = np.flatnonzero(np.searchsorted(edges, lengths) == band)
            batches = [batch for _, batch in by_length(rows.take(own), network.preprocessor, window)]
            total = reduce(add, (network.metric_sums(batch, window) for batch in batches), network.metric_sums())
            bands.append(Band(int(lengths[own].min()), int(edge), network.metrics(total)))
            answers += [_answer(network, batch, window) for batch in batches]
        return cls(len(rows), bands, answers)


def decoded(codec: Codec, values: torch.Tensor) -> pa.Array:
    """Ids as text, or standardised floats in their own units. What is missing is null, or NaN."""
    if isinstance(codec, Scale):
        return codec.decode(values.numpy())
    ids = values.numpy().astype(np.int64)
    return pc.if_else(ids == UNSEEN, "(unseen)", arrays.pick(codec.array, ids - FIRST_ID))


def _sample(folder: Folder, split: Split, tokens: float) -> Iterator[pa.RecordBatch]:
    """The same share of each bucket of one shard. Rows are stored by their hash, so the first are as good as any."""
    shard, first_block = max(split.shards, key=lambda shard: sum(shard.rows)), 0
    share = min(tokens / sum(bucket.positions * n for bucket, n in zip(split.buckets, shard.rows, strict=True)), 1)
    surplus = 0.0
    for bucket, rows in zip(split.buckets, shard.rows, strict=True):
        wanted = min(math.ceil(share * rows - surplus), rows)
        surplus += wanted - share * rows  # What one bucket is given too much, the next is given less.
        for start in range(0, wanted, bucket.block_rows):
            yield read_block(folder, shard, first_block + start // bucket.block_rows)[: wanted - start]
        first_block += math.ceil(rows / bucket.block_rows)


def _answer(network: Network, batch: Batch, window: int) -> Answers:
    task, preprocessor = network.task, network.preprocessor
    codec, target = preprocessor.codecs[task.target], batch.columns[task.target]
    everywhere = replace(batch, context=torch.zeros_like(batch.context))
    predicted = network.predict(everywhere, "token" if task.learns_per_token else "sequence", window)[0]["prediction"]
    if not task.decodes:
        predicted = arrays.nest(arrays.widened(predicted), target.lengths.numpy())
    elif isinstance(column := preprocessor.spec.target_column, Text):
        predicted = column.tokens(predicted)
    if not isinstance(codec, Scale):
        predicted = arrays.widened(predicted).cast(pa.large_list(pa.large_string()))

    true = decoded(codec, Padded((batch.following or target).values, target.lengths).to_ragged().values)
    if task.learns_per_token:
        is_scored = Padded(task.scored_positions(batch), target.lengths).to_ragged().values.numpy()
        true = arrays.pick(true, np.where(is_scored, np.arange(len(true)), -1))
    return Answers(batch, arrays.nest(true, target.lengths.numpy()), predicted)
