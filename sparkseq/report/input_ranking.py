"""Which inputs move the predictions most, over a bounded sample of a split."""

import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Self

import numpy as np
import pyarrow as pa

from sparkseq.columns import arrays
from sparkseq.credentials import scrubbed
from sparkseq.dataset.batch import Batch, by_length
from sparkseq.dataset.manifest import Split
from sparkseq.dataset.sample import sample_rows
from sparkseq.inference.scorer import batch_tokens_for
from sparkseq.model.attribution import Attributor
from sparkseq.model.network import Network
from sparkseq.report.sample_evaluation import token_budget
from sparkseq.storage import Folder

_PASSES = 50
"""What one task's attribution costs, in forward passes."""
_MOST_SEQUENCES, _FEWEST_TOKENS = 400, 1_000
_ROUNDS, _MOST_SECONDS = 4, 1.5


@dataclass(frozen=True)
class InputRanking:
    can_explain: bool = False
    """Whether `predict` takes `--explain`."""
    sequences: int = 0
    longest: int | None = None
    """Where longer sequences were left out."""
    sizes: dict[str | None, dict[str, float]] = field(default_factory=dict)
    """By the task's name: the mean size of each input's contribution, the largest first."""
    failure: str | None = None

    @classmethod
    def of(cls, network: Network, folder: Folder, split: Split) -> Self:
        try:
            return cls._of(network, folder, split)
        except Exception as error:  # Nothing else asks a user's own layers for gradients outside training.
            return cls(failure=scrubbed(f"{type(error).__name__}: {error}"))

    @classmethod
    def _of(cls, network: Network, folder: Folder, split: Split) -> Self:
        attributor = Attributor(network)
        if not attributor.tasks or len(attributor.inputs) < 2:
            return cls(bool(attributor.tasks))
        tokens = int(max(token_budget(network) / _PASSES / len(attributor.tasks), _FEWEST_TOKENS))
        rows = sample_rows(folder, split, _MOST_SEQUENCES)
        lengths, longest = arrays.to_numpy(rows["length"]), tokens // _ROUNDS
        order = np.random.default_rng(0).permutation(np.flatnonzero(lengths <= longest))
        order = order[lengths[order].cumsum() <= tokens]
        counts: list[int] = []
        found = attributor.importance(_batches(network, rows.take(order), counts))
        sizes = {task.name: own for task, own in zip(attributor.tasks, found, strict=True) if counts}
        return cls(True, sum(counts), longest if lengths.max() > longest else None, sizes)


def _batches(network: Network, rows: pa.RecordBatch, counts: list[int]) -> Iterator[Batch]:
    """Of shuffled rows, adding each batch's size to `counts`.

    A cell with no kernel is far slower than its weights suggest, so the rows come in rounds that are each a fair
    sample, and a round begins only if it should end in time.
    """
    start = time.monotonic()
    for done, own in enumerate(np.array_split(np.arange(len(rows)), _ROUNDS)):
        if done and (time.monotonic() - start) * (done + 1) / done > _MOST_SECONDS:
            return
        for _, batch in by_length(rows.take(own), network.preprocessor, batch_tokens_for(network)):
            counts.append(len(batch))
            yield batch
