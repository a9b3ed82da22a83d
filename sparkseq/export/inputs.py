"""Encoded columns to the vectors that the encoder reads, as `model/inputs.py` does it."""

import numpy as np
import torch
from torch import nn

from sparkseq.columns.vocabulary import FIRST_ID, Vocabulary
from sparkseq.export.columns import Ids
from sparkseq.export.functions import concat, counts_by, full, layer_norm, nan_to_zero, sums_by
from sparkseq.export.graph import Value
from sparkseq.model.inputs import Embedded, Standardised
from sparkseq.model.network import Network


def vectors_of(network: Network, name: str, encoded: Ids | Value, tokens: int | Value) -> Value:
    """(tokens, width), from an input's ids or its standardised numbers."""
    if isinstance(encoded, Ids):
        return _embedded(network, name, encoded, tokens)
    layer, history = network.inputs.by_name[name], network.preprocessor.history
    assert isinstance(layer, Standardised)
    known = nan_to_zero(encoded)
    if history and name in history.sparse:
        known = _carried_forward(known, encoded.is_known, history.numbers[name])
    if layer.bounds is not None:
        known = known.clip(*layer.bounds)
    return concat([known, (~encoded.is_known).to(np.float32)], axis=1) if layer.marks else known


def _embedded(network: Network, name: str, column: Ids, tokens: int | Value) -> Value:
    layer, vocabulary = network.inputs.by_name[name], network.preprocessor.codecs[name]
    assert isinstance(vocabulary, Vocabulary)
    table = layer.weight if isinstance(layer, Embedded) else layer(torch.arange(FIRST_ID + len(vocabulary.values)))
    vectors = column.ids.graph.constant(table, np.float32).take(column.ids)
    if column.owners:
        sizes = counts_by(column.owners, tokens).clip(1).to(np.float32)
        vectors = sums_by(column.owners, vectors, tokens, layer.width) / sizes[:, None]
    if isinstance(layer, Embedded) and network.config.residual:
        return layer_norm(vectors, nn.LayerNorm(layer.width))
    return vectors


def _carried_forward(values: Value, is_known: Value, width: int) -> Value:
    """Each feature's known values are packed behind a 0. The count of them so far then finds the latest."""
    marks = is_known.to(np.int64)
    counts = marks.cumsum()
    packed = full(values.graph, [values.rows + 1, width], 0, values.dtype).op("ScatterElements", counts * marks, values)
    return packed.take_along(counts)
