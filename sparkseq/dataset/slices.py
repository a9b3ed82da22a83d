"""Stretches of a batch's sequences, as a batch of their own."""

from dataclasses import replace

import numpy as np
import torch

from sparkseq.columns import arrays
from sparkseq.columns.arrays import Ints
from sparkseq.dataset.bags import Bags
from sparkseq.dataset.batch import Batch
from sparkseq.dataset.history.encoding import AGE
from sparkseq.nn import Padded


def sliced(batch: Batch, rows: Ints, starts: Ints, lengths: Ints, total_length: int) -> Batch:
    """Of a batch on the CPU. A history's slice has its moment of prediction at its own last token."""
    steps = np.arange(total_length)
    is_token = torch.from_numpy(steps < lengths[:, None])
    at = torch.from_numpy(rows[:, None]), torch.from_numpy(starts[:, None] + np.minimum(steps, lengths[:, None] - 1))
    counts = torch.from_numpy(lengths)

    columns = {}
    for name, column in batch.columns.items():
        if name in batch.aligned:
            columns[name] = _taken(column, at, is_token, counts)
        else:
            ones = torch.ones_like(counts)
            columns[name] = _taken(column, (at[0], torch.zeros_like(at[0])), ones[:, None] > 0, ones)
    timing = None
    if batch.timing is not None:
        timing = batch.timing[at]
        timing[..., AGE] -= timing[:, -1:, AGE].clone()  # The padding repeats the last token.
    return replace(
        batch,
        columns=columns,
        remaining=counts,
        total_length=total_length,
        context=torch.zeros_like(counts),
        timing=timing,
        summaries=None,
    )


def _taken(
    column: Padded, at: tuple[torch.Tensor, torch.Tensor], is_token: torch.Tensor, lengths: torch.Tensor
) -> Padded:
    if not isinstance(column, Bags):
        return Padded(column.values[at], lengths)
    sizes = column.values[at] * is_token
    ids = column.ids[torch.from_numpy(arrays.spans(column.starts[at].flatten().numpy(), sizes.flatten().numpy()))]
    return Bags.holding(ids, Padded(sizes, lengths), column.largest)
