"""The tokens of a model with summaries: a history's latest moments, as `dataset/history/moments.py` pools them."""

import numpy as np

from sparkseq.columns.scale import Scale
from sparkseq.columns.time import Time
from sparkseq.columns.vocabulary import MISSING
from sparkseq.dataset.history.encoding import LARGEST
from sparkseq.dataset.history.moments import LARGEST_BAG
from sparkseq.dataset.preprocessor import Preprocessor
from sparkseq.export.columns import Columns, Ids
from sparkseq.export.functions import arange, concat, counts_by, full, nan_to_zero, sums_by
from sparkseq.export.graph import Value
from sparkseq.export.inputs import vectors_of
from sparkseq.export.scales import standardised, time_features
from sparkseq.export.state import State
from sparkseq.export.timeline import Timeline
from sparkseq.model.network import Network

_TIMING = 3
"""A moment is a row with its time, its gap and its events. Then come its sums, and the counts of their values."""


def read_moments(network: Network, columns: Columns, timeline: Timeline, state: State) -> Value:
    """(tokens, width). A history with no event is one blank token."""
    spec, codecs, layout = network.preprocessor.spec, network.preprocessor.codecs, network.preprocessor.history
    assert spec.history
    assert layout
    aligned = list(filter(spec.is_aligned, spec.inputs))
    widths = {name: codecs[name].width for name in aligned if name in columns.numbers}
    features = sum(widths.values())
    begins = timeline.begins_a_moment if spec.history.merges else timeline.times.is_known

    past = state.recall(np.zeros((0, _TIMING + 2 * features)))
    rows = concat([past, _as_moments(network.preprocessor, list(widths), columns, timeline, begins, state)])
    numbers = concat([[0], full(past.graph, [past.rows], 1, np.int64), begins.to(np.int64).reshape(-1)]).cumsum()
    kept = numbers[-1:].clip(high=spec.history.window)
    tokens = numbers[1:] - 1 - (numbers[-1:] - kept)  # Of each row, and negative if that is too old.
    length, is_shown = kept.clip(1), tokens >= 0
    moments = sums_by(tokens.filter(is_shown), rows.filter(is_shown), length, _TIMING + 2 * features)
    state.keep(past, moments[:kept])

    means = (moments[:, _TIMING : _TIMING + features] / moments[:, _TIMING + features :]).to(np.float32)
    vectors, start = [], 0
    for name in aligned:
        encoded: Ids | Value
        if name in widths:
            encoded = means[:, start : start + widths[name]]
            start += widths[name]
        else:
            encoded = _bags(columns.categories[name], tokens, past.rows, kept, state)
        vectors.append(vectors_of(network, name, encoded, length))
    return concat([*vectors, _timing(moments, timeline, layout.span)], axis=1)


def _as_moments(
    preprocessor: Preprocessor, names: list[str], columns: Columns, timeline: Timeline, begins: Value, state: State
) -> Value:
    """A row for each event, such that a moment's row is the sum of its events'."""
    sums, counts = [], []
    for name in names:
        values, scale = columns.numbers[name], preprocessor.codecs[name]
        assert isinstance(scale, Scale)
        if isinstance(preprocessor.spec.inputs[name], Time):  # Only a moment's first event has the gap before it.
            values = time_features(values, state.before_each(values, [[np.nan]])).where(begins, np.nan)
        standard = standardised(values, scale).to(np.float64)
        sums.append(nan_to_zero(standard))
        counts.append(standard.is_known.to(np.float64))
    timing = concat([timeline.times, nan_to_zero(timeline.gaps)], axis=1).where(begins, 0)
    return concat([timing, timeline.times * 0 + 1, *sums, *counts], axis=1)


def _bags(column: Ids, tokens: Value, earlier: Value, kept: Value, state: State) -> Ids:
    """`tokens` has the token of each of the state's `earlier` moments, and then of each event."""
    past_ids, past_owners = state.recall([], np.int64), state.recall([], np.int64)
    owners = tokens.take(concat([past_owners, column.tokens + earlier]))
    bags = Ids(concat([past_ids, column.ids]), owners).filter(owners >= 0)
    ends = counts_by(bags.tokens, kept + 1).cumsum()
    bags = bags.filter(arange(bags.ids.rows) >= ends.take(bags.tokens) - LARGEST_BAG)
    state.keep(past_ids, bags.ids)
    state.keep(past_owners, bags.tokens)
    with_blank = bags.ids.rows + kept.equals(0).to(np.int64)
    return Ids(concat([bags.ids, [MISSING]])[:with_blank], concat([bags.tokens, [0]])[:with_blank])


def _timing(moments: Value, timeline: Timeline, span: float) -> Value:
    """As `_timing` of `model/tokens.py` gives it."""
    ages = (timeline.now - moments[:, :1]).clip(0).where(timeline.has_events, 0)
    timing = (concat([ages, moments[:, 1:_TIMING]], axis=1) / [span, span, 1]).clip(high=LARGEST)
    return ((timing * [20, 100, 1] + 1).op("Log") * [1, 1, 0.5] - [2, 1, 0.5]).to(np.float32)
