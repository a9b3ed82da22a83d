"""The kept model, tried on a bounded sample of a split: its score by length, and each answer beside the truth."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import reduce
from typing import Self

import numpy as np
import pyarrow as pa
import torch

from sparkseq.columns import arrays
from sparkseq.dataset.batch import Batch, by_length
from sparkseq.dataset.manifest import Split
from sparkseq.dataset.sample import share_of
from sparkseq.inference.scorer import batch_tokens_for
from sparkseq.model.network import Network
from sparkseq.storage import Folder
from sparkseq.tasks.answers import Answers
from sparkseq.tasks.metrics.sums import Metrics, add

_WORK = 2e11
"""Tokens times weights: a second or two of one core."""
_FEWEST_TOKENS, _MOST_TOKENS = 2_000, 1_000_000
_BANDS = 6
_FEWEST_IN_A_BAND, _FEWEST_PER_TOKEN = 15, 3
"""Sequences. Fewer will do where each has a target at every token."""


@dataclass(frozen=True)
class Band:
    """Sequences of like length."""

    shortest: int
    longest: int
    metrics: Metrics


@dataclass(frozen=True)
class SampleEvaluation:
    sequences: int
    bands: list[Band]
    answers: list[list[Answers]]
    """For each task, by batch."""

    @classmethod
    def of(cls, network: Network, folder: Folder, split: Split) -> Self:
        rows = pa.concat_batches(list(_sample(folder, split, token_budget(network))))
        lengths, window = arrays.to_numpy(rows["length"]), batch_tokens_for(network)
        fewest = _FEWEST_PER_TOKEN if network.tasks.learns_per_token else _FEWEST_IN_A_BAND
        count = min(max(len(rows) // fewest, 1), _BANDS)
        edges = np.unique(np.quantile(lengths, np.arange(1, count + 1) / count, method="inverted_cdf"))
        bands, answers = [], []
        for band, edge in enumerate(edges):
            own = np.flatnonzero(np.searchsorted(edges, lengths) == band)
            batches = [batch for _, batch in by_length(rows.take(own), network.preprocessor, window)]
            total = reduce(add, (network.metric_sums(batch, window) for batch in batches), network.metric_sums())
            bands.append(Band(int(lengths[own].min()), int(edge), network.metrics(total)))
            answers += [_answers(network, batch, window) for batch in batches]
        return cls(len(rows), bands, [list(own) for own in zip(*answers, strict=True)])


def token_budget(network: Network) -> float:
    """How many tokens the report may have the network read for one of its sections."""
    weights = sum(p.numel() for part in (network.encoder, network.head) for p in part.parameters())
    return min(max(_WORK / weights, _FEWEST_TOKENS), _MOST_TOKENS)


def _sample(folder: Folder, split: Split, tokens: float) -> Iterator[pa.RecordBatch]:
    shard = max(split.shards, key=lambda shard: sum(shard.rows))
    tokens *= split.rows / split.sequences  # Where label rows share their tokens, each reads them again.
    share = min(tokens / sum(bucket.positions * n for bucket, n in zip(split.buckets, shard.rows, strict=True)), 1)
    return share_of(folder, split, shard, share)


def _answers(network: Network, batch: Batch, window: int) -> list[Answers]:
    """For each task."""
    with_no_context = replace(batch, context=torch.zeros_like(batch.context))
    predictions, _ = network.predict(with_no_context, "token", window)
    tasks = network.tasks.with_targets(network.preprocessor)
    return [task.answers(target, batch, own) for (task, target), own in zip(tasks, predictions, strict=True)]
