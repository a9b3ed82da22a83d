"""The Levenshtein distance, for a batch."""

import torch
from torch import Tensor

from sparkseq.nn import Padded


def edit_distances(first: Padded, second: Padded) -> Tensor:
    """The fewest insertions, deletions and substitutions from each sequence of ids to its counterpart."""
    columns = torch.arange(second.total_length + 1, device=second.values.device)
    row = columns.expand(len(first.lengths), -1)
    for token, is_real in zip(first.values.unbind(1), first.mask.unbind(1), strict=True):
        by_change = torch.minimum(row[:, :-1] + (second.values != token[:, None]), row[:, 1:] + 1)
        # A run of insertions costs its length, so a running minimum settles them all at once.
        advanced = (torch.cat([row[:, :1] + 1, by_change], dim=1) - columns).cummin(dim=1).values + columns
        row = advanced.where(is_real[:, None], row)
    return row.gather(1, second.lengths.to(row.device)[:, None]).squeeze(1)
