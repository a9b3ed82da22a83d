"""The tokens of a model with no summaries: one for each of the sequence's, up to `data.max_length`."""

from dataclasses import dataclass

import numpy as np

from sparkseq.columns.scale import Scale
from sparkseq.columns.time import Time
from sparkseq.examples.spec import DataSpec
from sparkseq.export.columns import Columns, Ids
from sparkseq.export.functions import concat, repeated
from sparkseq.export.graph import Value
from sparkseq.export.inputs import vectors_of
from sparkseq.export.order import check_order, gives_the_order
from sparkseq.export.scales import standardised, time_features
from sparkseq.export.state import State
from sparkseq.model.network import Network


@dataclass(frozen=True)
class Sequence:
    tokens: Value
    """(tokens, width)"""
    encoded: dict[str, Ids | Value]
    """Each input's ids, or its standardised numbers."""
    has_past: Value
    """Whether the state has read a token."""


def read_sequence(network: Network, columns: Columns, state: State, answers_each_token: bool) -> Sequence:
    spec = network.preprocessor.spec
    length = columns.length.unless(columns.length.equals(0), "the sequence has no token")
    if spec.events and gives_the_order(network.preprocessor, order := spec.order_by[0]):
        length = check_order(order, columns.numbers[order], state, then=length)
    before = state.recall([0], np.int64)
    state.keep(before, before + length)
    if spec.max_length:
        length = _shorten(spec, columns, length, before, answers_each_token)

    encoded = {name: _encoded(network, name, columns, state) for name in spec.inputs}
    vectors = [
        vectors_of(network, name, own, length)
        if spec.is_aligned(name)
        else repeated(vectors_of(network, name, own, 1), length)
        for name, own in encoded.items()
    ]
    tokens = concat(vectors, axis=1)[:length]  # That is all of them, but only if `length` passes its checks.
    return Sequence(tokens, encoded, before > 0)


def _shorten(spec: DataSpec, columns: Columns, length: Value, before: Value, answers_each_token: bool) -> Value:
    """Returns how many tokens are left. A sequence that is split answers with its last piece."""
    limit = f"the sequence is longer than the data.max_length of {spec.max_length}"
    if spec.overlong == "error" or (spec.overlong == "split" and answers_each_token):
        length = length.unless(length > spec.max_length, limit)
    length = length.unless((before > 0) & (before + length > spec.max_length), f"{limit}, and a state cannot forget")
    kept = length.clip(high=spec.max_length)
    start = length - kept if spec.keeps_last else length.like([0])
    columns.keep_between(start, start + kept)
    return kept


def _encoded(network: Network, name: str, columns: Columns, state: State) -> Ids | Value:
    spec, scale = network.preprocessor.spec, network.preprocessor.codecs[name]
    if not isinstance(scale, Scale):
        return columns.categories[name]
    values = columns.numbers[name]
    if isinstance(spec.inputs[name], Time):
        earlier = state.before_each(values, [[np.nan]]) if spec.is_aligned(name) else values.like([[np.nan]])
        values = time_features(values, earlier)
    return standardised(values, scale)
