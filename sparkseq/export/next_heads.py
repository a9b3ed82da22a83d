"""The heads of `next`, as `tasks/next/` has them."""

from dataclasses import dataclass

import numpy as np

from sparkseq.columns.column import Per
from sparkseq.columns.vocabulary import FIRST_ID, MISSING, UNSEEN
from sparkseq.export.columns import Ids, null_of
from sparkseq.export.encoder import width_of
from sparkseq.export.functions import arange, concat, distinct, full, linear, nan_to_zero
from sparkseq.export.graph import Value
from sparkseq.export.heads import Output, Outputs
from sparkseq.export.scales import in_own_units
from sparkseq.export.sequences import Sequence
from sparkseq.export.state import State
from sparkseq.model.network import Network
from sparkseq.tasks.next.label_head import NextLabel
from sparkseq.tasks.next.number_head import NextNumber
from sparkseq.tasks.next.task import Next
from sparkseq.tasks.next.time_head import LONGEST, NextTime
from sparkseq.tasks.next.trails import LAGS
from sparkseq.tasks.outputs.shared_labels import SCALE, SHORTEST, SharedLabels
from sparkseq.tasks.target import Target


@dataclass(frozen=True)
class _Points:
    """The places from which the next token is predicted: after the last, or before the first and after each."""

    vectors: Value
    current: Value
    """The target's value at the token before."""
    following: Value
    """And at the token after. At the last point, that is a filler."""
    read: Value
    """How many of this call's tokens come before."""


def predict_next(
    network: Network, task: Next, target: Target, sequence: Sequence, outputs: Value, state: State, per: Per
) -> Outputs:
    """From the encoder's `outputs`."""
    head, encoded = network.heads[task.name], sequence.encoded[target.name]
    values = encoded.ids if isinstance(encoded, Ids) else encoded
    points = _Points(outputs[-1:], values[-1:], values[-1:], outputs.rows)
    if per == "token":
        blank = np.zeros(1 if isinstance(encoded, Ids) else (1, target.codec.width))
        vectors = concat([state.before_each(outputs, np.zeros((1, width_of(network)))), points.vectors])
        current = concat([state.before_each(values, blank), points.current])
        points = _Points(vectors, current, concat([values, points.following]), arange(outputs.rows + 1))

    if isinstance(head, NextLabel):
        predictions, surprise = _label(task, head, target, points, values, state)
    elif isinstance(head, NextTime):
        predictions, surprise = _time(head, target, points)
    else:
        assert isinstance(head, NextNumber)
        predictions, surprise = _number(head, target, points)
    if per == "sequence":
        return predictions
    surprise = surprise.to(np.float64).reshape(-1).where((points.read > 0) | sequence.has_past, np.nan)
    after_each = {name: own._replace(value=own.value[1:]) for name, own in predictions.items()}
    return after_each | {"surprise": Output(surprise[:-1])}


def _number(head: NextNumber, target: Target, points: _Points) -> tuple[Outputs, Value]:
    low, high = head.output.bounds
    usual = nan_to_zero(points.current).where(~((points.current < low) | (points.current > high)), 0)
    estimates = linear(points.vectors, head.output) + usual * head.persistence
    errors = (estimates - points.following).to(np.float64)
    surprise = nan_to_zero(errors * errors).sum(1) / errors.is_known.to(np.float64).sum(1)
    return {"prediction": Output(in_own_units(estimates, target.scale), target.scale.shape)}, surprise


def _time(head: NextTime, target: Target, points: _Points) -> tuple[Outputs, Value]:
    gaps = linear(points.vectors, head.output)
    logarithms = gaps.to(np.float64) * target.scale.deviation[0] + target.scale.mean[0]
    seconds = logarithms.clip(0, LONGEST).op("Exp") - 1
    return {"prediction": Output(seconds.reshape(-1))}, (gaps - points.following[:, :1]).op("Abs")


def _label(
    task: Next, head: NextLabel, target: Target, points: _Points, ids: Value, state: State
) -> tuple[Outputs, Value]:
    graph, labels = ids.graph, target.vocabulary.values
    queries = linear(points.vectors, head.query)
    if isinstance(head.output, SharedLabels):
        queries = queries * SCALE / ((queries * queries).sum(1) + SHORTEST**2).op("Sqrt")
    logits = queries @ head.output.weight.T + head.output.bias
    classes = (ids - FIRST_ID).clip(-1)
    if head.repeats:
        repeatable = _repeatable(classes, points.read, state)
        bonuses = linear(points.vectors, head.repeats).where(repeatable >= 0, 0)
        logits = logits.op("ScatterElements", repeatable.clip(0), bonuses, axis=1, reduction="add")
    scores = logits.op("LogSoftmax", axis=1)

    offered = scores.where(~_seen(classes, points.read, len(labels), state), -np.inf) if task.exclude_seen else scores
    highest, best = graph.node("TopK", [offered, graph.ints(head.top_k)], [np.float32, np.int64], axis=1)
    is_listed = highest > -np.inf
    named = graph.constant([*labels, null_of(target.vocabulary)], object).take(best.where(is_listed, len(labels)))
    predictions = {
        "prediction": Output(named.take(0, axis=1)),
        "top_k.label": Output(named, [head.top_k]),
        "top_k.probability": Output(highest.op("Exp").where(is_listed, np.nan).to(np.float64), [head.top_k]),
    }
    if target.field.end:
        predictions["end_probability"] = Output(scores.take(-1, axis=1).op("Exp").to(np.float64))
    following = points.following[:, None]
    own = scores.take_along((following - FIRST_ID).clip(0), axis=1).where(~following.equals(UNSEEN), scores.min(1))
    return predictions, (-own).where(~following.equals(MISSING), np.nan)


def _repeatable(classes: Value, read: Value, state: State) -> Value:
    """(points, `LAGS`): the latest classes, each only where it last occurs, and else -1."""
    earlier = state.recall(np.full(LAGS, -1), np.int64)
    trail = concat([earlier, classes])
    state.keep(earlier, trail[-LAGS:])
    latest = trail.take(read[:, None] + np.arange(LAGS))
    again = latest[:, :, None].equals(latest[:, None]).to(np.float32) * np.triu(np.ones((LAGS, LAGS)), 1)
    return latest.where(again.sum(2).reshape(-1, LAGS).equals(0), -1)


def _seen(classes: Value, read: Value, count: int, state: State) -> Value:
    """(points, count): true at each class that has occurred."""
    earlier = state.recall([], np.int64)
    trail = concat([earlier, classes])
    state.keep(earlier, distinct(trail))
    is_read = arange(trail.rows) < (read + earlier.rows)[:, None]
    places = (trail + 1).where(is_read, 0)
    marks = full(read.graph, [read.rows, count + 1], 0, np.float32)
    return marks.op("ScatterElements", places, is_read.to(np.float32), axis=1)[:, 1:] > 0
