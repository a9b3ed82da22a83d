"""Spans in BIO tags, counted as the CoNLL scorer counts them."""

import torch
from torch import Tensor

from sparkseq.columns.vocabulary import FIRST_ID, UNSEEN


def is_bio(labels: list[str]) -> bool:
    tags = [label for label in labels if label != "O"]
    return any(tag.startswith("B-") for tag in tags) and all(tag.startswith(("B-", "I-")) for tag in tags)


class Spans:
    """A span starts at a `B-` tag, or at an `I-` tag that continues nothing.

    A run of tags that training never saw is one span, which no prediction can match.
    """

    def __init__(self, labels: list[str]) -> None:
        kinds = {kind: number for number, kind in enumerate(sorted({label[2:] for label in labels} | {""}))}
        self._kind = torch.tensor([0] * FIRST_ID + [kinds[label[2:]] for label in labels])
        self._kind[UNSEEN] = len(kinds)
        self._begins = torch.tensor([False] * FIRST_ID + [label.startswith("B-") for label in labels])

    def count(self, predicted: Tensor, true: Tensor, lengths: Tensor) -> Tensor:
        """How many spans are right, predicted and true, given the ids of one sequence after another."""
        first = torch.zeros(len(true), dtype=torch.bool)
        first[lengths.cumsum(0) - lengths] = True
        ours, theirs = self._mark(predicted.cpu(), first), self._mark(true.cpu(), first)
        right = ((ours == theirs).all(dim=0) & (theirs[0] > 0)).sum()
        return torch.stack([right, ours[0].count_nonzero(), theirs[0].count_nonzero()])

    def _mark(self, ids: Tensor, first: Tensor) -> Tensor:
        """(2, tokens): each span's kind and length at its first token, and zeros elsewhere."""
        kind = self._kind[ids]
        starts = (first | self._begins[ids] | (kind != kind.roll(1))).nonzero().flatten()
        marks = torch.zeros(2, len(ids), dtype=torch.long)
        marks[:, starts] = torch.stack([kind[starts], starts.diff(append=torch.tensor([len(ids)]))])
        return marks
