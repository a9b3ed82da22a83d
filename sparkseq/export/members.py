"""The members that read a history's summaries beside the encoder's output, as `model/members.py` has them."""

import numpy as np
from torch.nn import functional

from sparkseq.columns.scale import Scale
from sparkseq.columns.vocabulary import MISSING
from sparkseq.export.columns import Columns, Ids
from sparkseq.export.functions import concat, interpolate, repeated
from sparkseq.export.graph import Value
from sparkseq.export.inputs import vectors_of
from sparkseq.export.scales import standardised
from sparkseq.model.members import CATEGORY_GAIN, Members, RankScale
from sparkseq.model.network import Network


def members_of(network: Network, columns: Columns, summaries: Value, pooled: Value, has_events: Value) -> Value:
    """(1, width): their weighted mean. What a key's events all share is not known before the first of them."""
    members, preprocessor = network.members, network.preprocessor
    assert members
    features = [summaries.to(np.float32)]
    for name in network.inputs.example_numbers:
        values, scale = columns.numbers[name], preprocessor.codecs[name]
        assert isinstance(scale, Scale)
        is_own = name in preprocessor.spec.label_inputs
        features.append(standardised(values if is_own else values.where(has_events, np.nan), scale))
    ranked = _ranked(concat(features, axis=1), members.scale)

    hidden = ranked @ members.ranked.view(-1, len(members.bias)) + members.bias
    categories = []
    for name in network.inputs.example_categories:
        ids = columns.categories[name]
        is_own = name in preprocessor.spec.label_inputs
        categories.append(vectors_of(network, name, ids if is_own else _null_unless(has_events.reshape(1), ids), 1))
    if categories:
        hidden += concat(categories, axis=1) @ (CATEGORY_GAIN * members.embedded.flatten(1))
    hidden += pooled @ functional.pad(members.pooled.weight.T, (0, len(members.bias) - members.pooled.out_features))
    each = (hidden.op("Relu").reshape(members.count, 1, members.width) @ members.second + members.second_bias).op(
        "Relu"
    )
    return each.like(_shares(members)[None]) @ each.reshape(members.count, members.width)


def _null_unless(is_known: Value, column: Ids) -> Ids:
    """A null bag is an empty one."""
    if column.owners:
        return column.filter(repeated(is_known, column.ids.rows))
    return Ids(column.ids.where(is_known, MISSING))


def _ranked(features: Value, scale: RankScale) -> Value:
    is_known = features.is_known
    scores = interpolate(features, scale.knots.tolist(), scale.scores.tolist()).where(is_known, 0)
    parts = [scores.clip(0), scores.clip(high=0), (~is_known).to(np.float32)]
    return ((concat([part[:, :, None] for part in parts], axis=2) - scale.means) * scale.gains).reshape(1, -1)


def _shares(members: Members) -> np.ndarray:
    if members.count == 1:
        return np.ones(1)
    readers, share = members.pooled.out_features // members.width, float(members.encoder_share)
    others = members.count - readers
    return np.repeat([share / readers, (1 - share) / others], [readers, others])
