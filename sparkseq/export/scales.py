"""Numbers and times to standardised floats and back, as `columns/scale.py` and `columns/time.py` do it."""

from collections.abc import Callable

import numpy as np

from sparkseq.columns.robust import Quantiles
from sparkseq.columns.scale import LARGEST, Scale
from sparkseq.columns.time import CYCLES
from sparkseq.export.functions import concat, interpolate, signed_log1p
from sparkseq.export.graph import Value


def time_features(microseconds: Value, earlier: Value) -> Value:
    """Of times, and the time before each. Both are (tokens, 1)."""
    seconds = microseconds / 1e6
    phases = seconds.op("Mod", CYCLES, fmod=1) * (2 * np.pi / CYCLES)
    cosines = (phases + np.pi / 2).op("Sin")  # Older runtimes have no Cos of doubles.
    gaps = seconds - earlier / 1e6
    return concat([signed_log1p(gaps).where(gaps.is_known, np.nan), phases.op("Sin"), cosines], axis=1)


def standardised(dense: Value, scale: Scale) -> Value:
    """(tokens, width) doubles as floats. NaN stays."""
    standard = _by_quantiles(dense, (dense - scale.mean) / scale.deviation, scale, _encode)
    return standard.clip(-LARGEST, LARGEST).where(dense.is_known, np.nan).to(np.float32)


def in_own_units(standard: Value, scale: Scale) -> Value:
    """(rows, width) floats as doubles of the scale's shape."""
    scores = standard.to(np.float64)
    return _by_quantiles(scores, scores * scale.deviation + scale.mean, scale, _decode).reshape(-1, *scale.shape)


def _by_quantiles(
    values: Value, linear: Value, scale: Scale, convert: Callable[[Value, list[Quantiles]], Value]
) -> Value:
    """`linear`, but for the features that have quantiles."""
    if not scale.quantiles:
        return linear
    if len(scale.shape) > 1:  # A frame's positions share theirs.
        return convert(values.reshape(-1, 1), [scale.quantiles[0]]).reshape(-1, scale.width)
    features = list(scale.quantiles)
    converted = convert(values.take(features, axis=1), list(scale.quantiles.values()))
    sources = np.arange(scale.width)
    sources[features] = scale.width + np.arange(len(features))
    return concat([linear, converted], axis=1).take(sources, axis=1)


def _encode(values: Value, quantiles: list[Quantiles]) -> Value:
    knots, scores = [own.knots for own in quantiles], [own.scores for own in quantiles]
    beyond = _beyond(values, knots) / [own.unit for own in quantiles]
    return interpolate(values, knots, scores) + signed_log1p(beyond)


def _decode(values: Value, quantiles: list[Quantiles]) -> Value:
    knots, scores = [own.knots for own in quantiles], [own.scores for own in quantiles]
    beyond = _beyond(values, scores)
    tails = beyond.op("Sign") * (beyond.op("Abs").op("Exp") - 1) * [own.unit for own in quantiles]
    return interpolate(values, scores, knots) + tails


def _beyond(values: Value, knots: list[list[float]]) -> Value:
    return values - values.clip([own[0] for own in knots], [own[-1] for own in knots])
