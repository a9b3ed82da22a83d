"""The head of `next` for a category."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple

import pyarrow as pa
import torch
from torch import Tensor, nn
from torch.nn import functional

from sparkseq.columns import arrays
from sparkseq.columns.vocabulary import FIRST_ID, MISSING, UNSEEN
from sparkseq.dataset.batch import Batch
from sparkseq.nn import Padded
from sparkseq.nn.state import State
from sparkseq.tasks.encoder_output import EncoderOutput
from sparkseq.tasks.head import Features
from sparkseq.tasks.metrics.names import BASELINE
from sparkseq.tasks.metrics.ranks import rank_counts, rank_metrics
from sparkseq.tasks.metrics.sums import PREFIXES, Metrics, MetricSums, add, ratio
from sparkseq.tasks.next.trails import LAGS, Earlier, Trails
from sparkseq.tasks.next.transitions import Guess, NextHead, Transitions
from sparkseq.tasks.outputs.labels import Labels, classes_of, doubles
from sparkseq.tasks.outputs.sampled_softmax import FewClasses, SampledLabels, SampledSoftmax
from sparkseq.tasks.outputs.shared_labels import SharedLabels
from sparkseq.tasks.outputs.softmax import cached_chunks, top
from sparkseq.tasks.target import Target

_LATER = 3
"""How many tokens after the next one get a share of its target."""


@dataclass(frozen=True)
class LabelOptions:
    """The task's keys, as the head needs them."""

    top_k: int
    cutoffs: list[int]
    """Of the ranking metrics, ascending."""
    negatives: int
    shares_embeddings: bool
    repeats: bool
    later_share: float
    excludes_seen: bool


class _Chunk(NamedTuple):
    transitions: Transitions
    scores: Tensor
    """(transitions, classes): log-probabilities."""
    left_out: Tensor | None
    """Likewise: true at what may not be predicted."""

    def best(self, count: int, scores: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """The highest scores that are left, and their classes. Where too few are left, those are -1."""
        scores = self.scores if scores is None else scores.expand_as(self.scores)
        if self.left_out is None:
            return top(scores, count)
        highest, classes = top(scores.masked_fill(self.left_out, -torch.inf), count)
        return highest, classes.masked_fill(highest == -torch.inf, -1)


class NextLabel(NextHead):
    """Metrics and predictions are always over the whole vocabulary, a bounded number of logits at a time.

    With `repeats`, each of a sequence's latest labels has a bonus on its logit. The encoder's output sets one for each
    distance back, so a model can tell when a visitor is about to return to an item, whichever item that is.
    """

    output: Labels | SharedLabels
    popularity: Tensor
    commonest: Tensor

    def __init__(self, target: Target, features: Features, scores_last: bool, options: LabelOptions) -> None:
        # Shared embeddings have had their dropout on the way in.
        super().__init__(target, 0.0 if options.shares_embeddings else features.dropout, scores_last)
        counts = target.vocabulary.counts
        self._options = options
        self._classes = len(counts)
        is_sampled = options.negatives or options.shares_embeddings or options.repeats or options.later_share
        self.sampled = SampledSoftmax(counts, options.negatives) if is_sampled else None
        if options.shares_embeddings:
            self.output = SharedLabels(features.embeddings[target.name], target)
        elif is_sampled:
            self.output = SampledLabels(features.width, target)
        else:
            self.output = Labels(features.width, target)
        width = self.output.in_features
        self.query = nn.Identity() if width == features.width else nn.Linear(features.width, width, bias=False)
        self.repeats = nn.Linear(features.width, LAGS) if options.repeats else None

        self.top_k = min(options.top_k, len(counts))
        self._longest = min(options.cutoffs[-1], len(counts))
        # A bit for each class is carried for each sequence, and must count when a batch is sized.
        self.outputs = max(self.top_k, len(counts) // 32 if options.excludes_seen else 0)
        order = torch.from_numpy(target.vocabulary.commonest_first())
        self.register_buffer("commonest", order[: self._longest].clone(), persistent=False)
        self.register_buffer("popularity", -order.argsort().float(), persistent=False)

    def loss(self, encoded: EncoderOutput, batch: Batch) -> Tensor:
        transitions = self.transitions(encoded, batch)
        if isinstance(self.output, SampledLabels | SharedLabels):
            assert self.sampled
            bonuses = self._bonuses(transitions, self._trails(batch, encoded.carried.get(self.target)))
            queries, classes = self._queries(transitions.vectors), classes_of(transitions.following)
            shares = self._later_shares(transitions, batch) if self._options.later_share else None
            return self.sampled.loss(self.output, queries, classes, batch.seed, bonuses, shares)
        return self.output.losses(transitions.vectors, transitions.following).sum()

    def metric_sums(self, encoded: EncoderOutput, batch: Batch) -> MetricSums:
        transitions = self.transitions(encoded, batch, self.scores_last)
        return reduce(add, map(self._sums, self._chunks(transitions, batch, encoded.carried.get(self.target))))

    def metrics(self, sums: MetricSums) -> Metrics:
        metrics = self.output.metrics(sums)
        for prefix in PREFIXES:
            loss = metrics[f"{prefix}loss"]
            metrics[f"{prefix}perplexity"] = None if loss is None else math.exp(min(loss, 700))
            for cutoff in self._options.cutoffs:
                found = rank_metrics(sums[f"{prefix}ranks"], sums["targets"], cutoff)
                metrics |= {prefix + name: value for name, value in found.items()}
        for cutoff, hits in zip(self._options.cutoffs, sums["baseline_hits"], strict=True):
            metrics[f"{BASELINE}hit_at_{cutoff}"] = ratio(hits, sums["targets"])
        return metrics

    def predict_next(self, transitions: Transitions, batch: Batch, carried: State) -> tuple[pa.RecordBatch, Tensor]:
        parts = [
            (*own.best(self.top_k), own.scores[:, -1].exp(), _surprise(own))
            for own in self._chunks(transitions, batch, carried)
        ]
        scores, classes, of_end, surprise = (torch.cat(own).cpu() for own in zip(*parts, strict=True))
        is_listed = classes >= 0
        pairs = [self.output.named(classes[is_listed]), doubles(scores[is_listed].exp())]
        listed = pa.StructArray.from_arrays(pairs, names=["label", "probability"])
        columns = {
            "prediction": self.output.named(classes[:, 0]),
            "top_k": arrays.nest(listed, is_listed.sum(dim=1).numpy()),
        }
        if self.output.has_end:
            columns["end_probability"] = doubles(of_end)
        return pa.record_batch(columns), surprise

    def guess(self, transitions: Transitions, batch: Batch, carried: State) -> Guess:
        parts = [(own.best(1)[1][:, 0], own.scores[:, -1].exp()) for own in self._chunks(transitions, batch, carried)]
        classes, of_end = map(torch.cat, zip(*parts, strict=True))
        ids = (classes + FIRST_ID).to(transitions.current.dtype)
        if self.output.has_end:
            return Guess(ids, of_end, classes == self._classes - 1)
        return Guess(ids, None, classes < 0)

    def decode(self, values: Tensor) -> pa.Array:
        return self.output.named(classes_of(values))

    def carried(self, batch: Batch, before: State) -> State:
        last = super().carried(batch, before)
        if (trails := self._trails(batch, before)) is None:
            return last
        keeps_seen = self._options.excludes_seen and not self.training
        return last, trails.after(batch.lengths, self._classes if keeps_seen else None)

    def item_vectors(self) -> Tensor:
        """(classes, width). One's inner product with `query_vectors` is its logit, before any bonus for a repeat."""
        return torch.cat([self.output.weight, self.output.bias[:, None]], dim=1).detach()

    def query_vectors(self, outputs: Tensor) -> Tensor:
        return torch.cat([self._queries(outputs), torch.ones_like(outputs[:, :1])], dim=1).detach()

    def _queries(self, outputs: Tensor) -> Tensor:
        queries = self.query(outputs)
        return self.output.scaled(queries) if isinstance(self.output, SharedLabels) else queries

    def _later_shares(self, transitions: Transitions, batch: Batch) -> FewClasses:
        following = batch.following[self.target]
        filled = Padded(classes_of(following.values), following.lengths.clamp(min=0)).filled(-1)
        padded = functional.pad(filled, (0, _LATER), value=-1)
        positions = transitions.read[:, None] + torch.arange(_LATER, device=padded.device)
        classes = padded[transitions.rows[:, None], positions]
        return FewClasses(classes, transitions.vectors.new_full(classes.shape, self._options.later_share / _LATER))

    def _trails(self, batch: Batch, carried: State) -> Trails | None:
        if not (self._options.repeats or self._options.excludes_seen):
            return None
        ids = batch.columns[self.target]
        return Trails.of(Padded(classes_of(ids.values), ids.lengths), None if carried is None else Earlier(*carried[1]))

    def _bonuses(self, transitions: Transitions, trails: Trails | None) -> FewClasses | None:
        if not (self.repeats and trails):
            return None
        classes = trails.repeatable(transitions.rows, transitions.read)
        return FewClasses(classes, self.repeats(transitions.vectors) * (classes >= 0))

    def _chunks(self, transitions: Transitions, batch: Batch, carried: State) -> Iterator[_Chunk]:
        trails, allowed = self._trails(batch, carried), batch.allowed.get(self.target)
        weight = self.output.weight  # Shared embeddings are normalised for it, once for all the chunks.
        numbers = max(self._classes, batch.total_length if self._options.excludes_seen else 0)
        for rows in cached_chunks(len(transitions.vectors), numbers, transitions.vectors.device):
            own = Transitions(*(part[rows] for part in transitions))
            logits = functional.linear(self._queries(own.vectors), weight, self.output.bias)
            if bonuses := self._bonuses(own, trails):
                logits.scatter_add_(1, bonuses.classes.clamp(min=0), bonuses.sizes)
            left_out = None if allowed is None else ~allowed.expand_as(logits)
            if trails and self._options.excludes_seen:
                seen = trails.seen(own.rows, own.read, self._classes)
                left_out = seen if left_out is None else seen | left_out
            yield _Chunk(own, logits.log_softmax(dim=1), left_out)

    def _sums(self, chunk: _Chunk) -> MetricSums:
        following, classes = chunk.transitions.following, classes_of(chunk.transitions.following)
        losses = -chunk.scores.gather(1, classes[:, None].clamp(min=0)).squeeze(1).where(classes >= 0, 0)
        listed = chunk.best(self._longest)[1]
        guesses = self.output.guesses(following, chunk.transitions.current if self.output.cue else None) - FIRST_ID
        if chunk.left_out is None:
            popular = self.commonest.expand_as(listed)
        else:  # In place of a guess that is left out, the baseline takes the commonest of the rest.
            popular = chunk.best(self._longest, self.popularity)[1]
            guesses = guesses.where(~chunk.left_out.gather(1, guesses[:, None]).squeeze(1), popular[:, 0])
        hits = [
            rank_counts(_with_guess(popular[:, :cutoff], guesses), classes).sum() for cutoff in self._options.cutoffs
        ]
        sums = self.output.sums(losses, listed[:, 0], following, (guesses + FIRST_ID).where(guesses >= 0, -1))
        ranks = {"ranks": rank_counts(listed, classes), "baseline_ranks": rank_counts(popular, classes)}
        return sums | ranks | {"baseline_hits": torch.stack(hits)}


def _with_guess(lists: Tensor, guesses: Tensor) -> Tensor:
    """The baseline's own guess takes the last place, if it is not among the commonest values."""
    last = lists[:, -1].where((lists == guesses[:, None]).any(dim=1), guesses)
    return torch.cat([lists[:, :-1], last[:, None]], dim=1)


def _surprise(chunk: _Chunk) -> Tensor:
    """A value that training never saw is as surprising as the least likely that it did."""
    ids = chunk.transitions.following
    own = chunk.scores.gather(1, classes_of(ids)[:, None].clamp(min=0)).squeeze(1)
    return -own.where(ids != UNSEEN, chunk.scores.amin(dim=1)).masked_fill(ids == MISSING, torch.nan)
