"""The head of `next` for a category."""

import math
from collections.abc import Iterator
from functools import reduce

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from sparkseq.columns import arrays
from sparkseq.columns.vocabulary import FIRST_ID, MISSING, UNSEEN
from sparkseq.dataset.batch import Batch
from sparkseq.tasks.encoder_output import EncoderOutput
from sparkseq.tasks.head import Features
from sparkseq.tasks.metrics.sums import PREFIXES, Metrics, MetricSums, add, ratio
from sparkseq.tasks.next.transitions import NextHead, Transitions
from sparkseq.tasks.outputs.labels import Labels, doubles
from sparkseq.tasks.outputs.sampled_softmax import SampledLabels, SampledSoftmax
from sparkseq.tasks.outputs.softmax import chunks
from sparkseq.tasks.target import Target

_HITS = 10


class NextLabel(NextHead):
    """Metrics and predictions are always over the whole vocabulary, a bounded number of logits at a time."""

    commonest: Tensor

    def __init__(self, target: Target, features: Features, scores_last: bool, top_k: int, negatives: int) -> None:
        super().__init__(target, features, scores_last)
        self.output = (SampledLabels if negatives else Labels)(features.width, target)
        self.outputs = self.top_k = min(top_k, self.output.out_features)
        counts = target.vocabulary.counts
        self.sampled = SampledSoftmax(counts, negatives) if negatives else None
        commonest = np.argsort(-np.array(counts), kind="stable")[:_HITS] + FIRST_ID
        self.register_buffer("commonest", torch.from_numpy(commonest), persistent=False)

    def loss(self, encoded: EncoderOutput, batch: Batch) -> Tensor:
        vectors, _, following = self.transitions(encoded, batch)
        if self.sampled and isinstance(self.output, SampledLabels):
            return self.sampled.loss(self.output, vectors, following.long() - FIRST_ID, batch.seed)
        return self.output.losses(vectors, following).sum()

    def metric_sums(self, encoded: EncoderOutput, batch: Batch) -> MetricSums:
        return reduce(add, map(self._sums, self._chunks(self.transitions(encoded, batch, self.scores_last))))

    def metrics(self, sums: MetricSums) -> Metrics:
        metrics = self.output.metrics(sums)
        for prefix in PREFIXES:
            loss = metrics[f"{prefix}loss"]
            metrics[f"{prefix}perplexity"] = None if loss is None else math.exp(min(loss, 700))
            metrics[f"{prefix}hit_at_10"] = ratio(sums[f"{prefix}hits"], sums["targets"])
        return metrics

    def predict_next(self, transitions: Transitions) -> tuple[pa.RecordBatch, Tensor]:
        scores, classes, surprise = map(
            torch.cat, zip(*map(self._predict_next, self._chunks(transitions)), strict=True)
        )
        pairs = [self.output.named(classes), doubles(scores.exp())]
        listed = pa.StructArray.from_arrays(pairs, names=["label", "probability"])
        top_k = arrays.nest(listed, np.full(len(classes), self.top_k))
        return pa.record_batch({"prediction": self.output.named(classes[:, 0]), "top_k": top_k}), surprise

    def _chunks(self, transitions: Transitions) -> Iterator[Transitions]:
        for rows in chunks(len(transitions.vectors), self.output.out_features):
            yield Transitions(*(part[rows] for part in transitions))

    def _sums(self, transitions: Transitions) -> MetricSums:
        vectors, current, following = transitions
        logits = self.output(vectors)
        likeliest = logits.topk(len(self.commonest), dim=1).indices + FIRST_ID
        guesses = self.output.guesses(following, current if self.output.cue else None)
        # The baseline lists the commonest values, and its own guess takes the last place if it is not among them.
        listed = self.commonest.repeat(len(guesses), 1)
        listed[:, -1] = listed[:, -1].where((listed == guesses[:, None]).any(dim=1), guesses)
        hits = {"hits": (likeliest == following[:, None]).sum(), "baseline_hits": (listed == following[:, None]).sum()}
        return self.output.metric_sums(logits, following, guesses) | hits

    def _predict_next(self, transitions: Transitions) -> tuple[Tensor, Tensor, Tensor]:
        """A value that training never saw is as surprising as the least likely that it did."""
        scores, ids = self.output(transitions.vectors).log_softmax(dim=1), transitions.following.long()
        own = scores.gather(1, (ids[:, None] - FIRST_ID).clamp(min=0)).squeeze(1)
        surprise = -own.where(ids != UNSEEN, scores.amin(dim=1)).masked_fill(ids == MISSING, torch.nan)
        return *scores.topk(self.top_k, dim=1), surprise
