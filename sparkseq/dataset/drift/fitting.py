"""The reference: measured on a sample of the training shards, or inferred for a model that was stored without."""

from dataclasses import replace
from statistics import NormalDist

import numpy as np
import pyarrow as pa

from sparkseq.columns import arrays
from sparkseq.columns.arrays import Floats, Ints
from sparkseq.columns.scale import Scale
from sparkseq.columns.subwords import Subwords
from sparkseq.columns.text import Text
from sparkseq.columns.time import Time
from sparkseq.columns.vocabulary import FEW_VALUES, FIRST_ID, UNSEEN, Vocabulary
from sparkseq.dataset.drift.checks import CHECKS, Gauge
from sparkseq.dataset.drift.readings import Reading, Readings, read_sequences, read_windows, watched
from sparkseq.dataset.drift.reference import BINS, Profile, Reference, Shares
from sparkseq.dataset.manifest import Split
from sparkseq.dataset.preprocessor import Preprocessor
from sparkseq.dataset.sample import sample_rows
from sparkseq.examples.spec import matching
from sparkseq.storage import Folder

_FEWEST_SAMPLED, _MOST_SAMPLED = 8, 5_000
_MOST_NUMBERS = 1 << 22
"""Of the sample, unless that would leave too few sequences."""
_TAIL = 0.02
"""The middle of a feature's values leaves out this share at each end."""
_REACH = 3
"""The range is this many times as wide as that middle, on either side of the median."""
_SPARSE = 0.1
"""The share of zeros from which they are counted apart."""
_RARE = 5
"""A category with a value that is seen fewer times than this probably has others that were never seen."""
_FEWEST_SEQUENCES = 30
"""In fewer, a value that only one of them has is no sign that it is rare."""
_NEW_SEQUENCES = 0.02
"""Words and ids keep coming. So this share of sequences may have nothing but unseen ones, whatever training had."""


def measured_reference(folder: Folder, train: Split, preprocessor: Preprocessor) -> Reference:
    """No partitioning or engine can change it, since none can change the shards."""
    readings = _sampled(folder, train, preprocessor)
    inputs, counted = {}, dict(readings.inputs)
    for name, reading in readings.inputs.items():
        codec = preprocessor.codecs[name]
        if isinstance(codec, Scale):
            inputs[name] = _number_profile(name, codec, reading.values, preprocessor)
            continue
        if not preprocessor.series:
            counted[name] = _each_left_out(reading, codec)
        is_closed = _is_closed(name, codec, preprocessor) and not (counted[name].values == UNSEEN).any()
        inputs[name] = Profile(is_closed=is_closed)
    length = _length_profile(readings.lengths, preprocessor)

    shares, among = Gauge(inputs, length).shares(replace(readings, inputs=counted))

    def with_shares(profile: Profile, index: int, checks: list[str]) -> Profile:
        found = {}
        for check in checks:
            place = list(CHECKS).index(check)
            own = shares[index, among[index, :, place] > 0, place]
            if (own < 1).any():  # Otherwise it has nothing to go by, or no room to rise.
                found[check] = _shares_of(own)
        return profile.model_copy(update={"shares": found})

    for index, (name, profile) in enumerate(inputs.items()):
        inputs[name] = with_shares(profile, index, _checks_of(name, profile, preprocessor))
    length = with_shares(length, len(inputs), ["short"] if preprocessor.series else ["short", "long"])
    return Reference(sequences=len(readings.lengths), inputs=_open_to_new(inputs, preprocessor), length=length)


def inferred_reference(preprocessor: Preprocessor) -> Reference:
    """A scale shows a rough range, and whether a value was ever missing. A vocabulary shows what is unseen."""
    inputs = {}
    for name in watched(preprocessor):
        codec = preprocessor.codecs[name]
        if isinstance(codec, Vocabulary):
            singles = codec.counts.count(1) / max(sum(codec.counts), 1)  # Good and Turing's estimate.
            shares = {"unseen": _all_or_none(singles)} if _can_be_unseen(name, preprocessor) else {}
            inputs[name] = Profile(is_closed=_is_closed(name, codec, preprocessor), shares=shares)
            continue
        limits = _inferred_range(codec) if _has_range(name, preprocessor) else None
        # In a series, a period with no row is missing, and the scale never saw those.
        applies = {"range": bool(limits), "missing": not (codec.has_missing or preprocessor.series)}
        inputs[name] = Profile(range=limits, shares={check: _all_or_none(0) for check in applies if applies[check]})
    return Reference(sequences=0, inputs=_open_to_new(inputs, preprocessor), length=Profile())


def has_few_values(name: str, preprocessor: Preprocessor) -> bool:
    """Whether an input is a category that lists kinds of thing, and holds neither words nor ids."""
    codec = preprocessor.codecs[name]
    is_text = isinstance(preprocessor.spec.column(name), Text)
    return isinstance(codec, Vocabulary) and len(codec.values) <= FEW_VALUES and not is_text


def _sampled(folder: Folder, train: Split, preprocessor: Preprocessor) -> Readings:
    width = sum(codec.width for codec in preprocessor.codecs.values())
    affordable = int(_MOST_NUMBERS / width / max(train.mean_length(None), 1))
    sample = sample_rows(folder, train, min(max(affordable, _FEWEST_SAMPLED), _MOST_SAMPLED), preprocessor)
    return _windows(sample, preprocessor) if preprocessor.series else read_sequences(sample, preprocessor)


def _windows(series: pa.RecordBatch, preprocessor: Preprocessor) -> Readings:
    """Each series' training periods, cut into contexts from the last one back."""
    assert preprocessor.series
    ends, context = arrays.to_numpy(series["train_end"]), preprocessor.series.context
    counts = np.maximum(ends // context, ends > 0)
    rows = arrays.owners_of(counts)
    origins = ends[rows] - context * arrays.spans(np.zeros_like(counts), counts)
    return read_windows(series, preprocessor, rows, origins, ends[rows])


def _checks_of(name: str, profile: Profile, preprocessor: Preprocessor) -> list[str]:
    has_zeros = profile.zero is not None and name in preprocessor.spec.inputs
    applies = {
        "range": bool(profile.range),
        "low": bool(profile.usual),
        "high": bool(profile.usual),
        "narrow": bool(profile.usual),
        "zero": has_zeros,
        "nonzero": has_zeros,
        "missing": True,
        "filled": True,
        "unseen": _can_be_unseen(name, preprocessor),
    }
    return [check for check in applies if applies[check]]


def _has_range(name: str, preprocessor: Preprocessor) -> bool:
    """Times move on, and so does a number that orders the events."""
    spec = preprocessor.spec
    return not (isinstance(spec.column(name), Time) or matching(name, spec.order_by))


def _can_be_unseen(name: str, preprocessor: Preprocessor) -> bool:
    """A pretrained tokeniser has pieces for any text."""
    is_pretrained = isinstance(preprocessor.spec.column(name), Subwords)
    return isinstance(preprocessor.codecs[name], Vocabulary) and not is_pretrained


def _number_profile(name: str, scale: Scale, values: np.ndarray, preprocessor: Preprocessor) -> Profile:
    known = values[~np.isnan(values).all(axis=1)]
    if not (len(known) and _has_range(name, preprocessor)):
        return Profile()
    zero = scale.standardised(np.zeros((1, scale.width)))[0, 0]
    is_sparse = scale.width == 1 and _SPARSE <= (known == zero).mean() < 1
    if is_sparse:
        known = known[known[:, 0] != zero]
    means, quartiles = known.mean(axis=1), None
    if name in preprocessor.spec.inputs and not np.isnan(means).all():  # A window scales its target for itself.
        lower, upper = np.nanquantile(means, [0.25, 0.75], method="nearest")
        quartiles = _as_float(lower), _as_float(upper)
    limits = _measured_range(scale, known)
    return Profile(range=limits, usual=quartiles, zero=_as_float(zero) if is_sparse else None)


def _measured_range(scale: Scale, known: np.ndarray) -> tuple[list[float], list[float]]:
    is_frame = len(scale.shape) > 1
    features = known.reshape(-1, 1) if is_frame else np.where(np.isnan(known).all(axis=0), 0, known)
    levels = np.nanquantile(features, [0, _TAIL, 0.5, 1 - _TAIL, 1], axis=0, method="nearest")
    least, low, median, high, most = np.broadcast_to(levels, (len(levels), scale.width))
    # A feature of mostly one value has all its others in the tails.
    middle = np.stack([np.where(low < median, low, least), median, np.where(high > median, high, most)])
    return _encoded_range(scale, *_widened(*scale.in_own_units(middle.astype(np.float32))))


def _inferred_range(scale: Scale) -> tuple[list[float], list[float]]:
    """A feature that is scaled by its mean and its deviation is taken for normal."""
    reach = _REACH * NormalDist().inv_cdf(1 - _TAIL)
    limits = scale.in_own_units(np.repeat(np.array([[-reach], [reach]], np.float32), scale.width, axis=1))
    for feature, quantiles in scale.quantiles.items():
        middle = np.array([quantiles.knots[0], np.interp(0, quantiles.scores, quantiles.knots), quantiles.knots[-1]])
        limits[:, slice(None) if len(scale.shape) > 1 else [feature]] = _widened(*middle[:, None])
    return _encoded_range(scale, *limits)


def _widened(low: Floats, median: Floats, high: Floats) -> tuple[Floats, Floats]:
    """Values of one sign stay clear of 0, so that a unit which makes them smaller shows too."""
    lowest, highest = median - _REACH * (median - low), median + _REACH * (high - median)
    lowest = np.where(low > 0, np.maximum(lowest, low / _REACH), lowest)
    return lowest, np.where(high < 0, np.minimum(highest, high / _REACH), highest)


def _encoded_range(scale: Scale, lowest: Floats, highest: Floats) -> tuple[list[float], list[float]]:
    """With room for rounding, or a constant could be outside its own range."""
    limits = scale.standardised(np.stack([lowest, highest]))[:, : 1 if len(scale.shape) > 1 else None]
    limits += np.array([[-4], [4]], np.float32) * np.spacing(np.abs(limits) + 1)
    return list(map(_as_float, limits[0])), list(map(_as_float, limits[1]))


def _as_float(number: np.float32) -> float:
    """A float32 prints in the fewest digits that give it back."""
    return float(str(number))


def _length_profile(lengths: Ints, preprocessor: Preprocessor) -> Profile:
    """A key's events pile up as time goes on. So an early date's histories are short, and later ones ever longer."""
    if not lengths.any():
        return Profile()
    tenth, lower, upper, high = np.quantile(lengths[lengths > 0], [0.1, 0.25, 0.75, 1 - _TAIL], method="nearest")
    if preprocessor.spec.as_of:
        lower = min(lower, tenth + 1)
    if preprocessor.spec.events:
        upper = _REACH * high
    return Profile(usual=(min(max(lower, 2), upper), upper))  # Nothing is shorter than 1.


def _each_left_out(reading: Reading, vocabulary: Vocabulary) -> Reading:
    """Each sequence's ids as they would be if training had not had that sequence, and so as a new one's will be."""
    size = FIRST_ID + len(vocabulary.values)
    pairs = arrays.owners_of(reading.counts) * size + reading.values
    _, places, own_counts = np.unique(pairs, return_inverse=True, return_counts=True)
    here = own_counts[places] if len(reading.counts) >= _FEWEST_SEQUENCES else 1
    everywhere = np.append(np.full(FIRST_ID, np.inf), vocabulary.counts)[reading.values]
    return replace(reading, values=np.where(here >= everywhere, UNSEEN, reading.values))


def _is_closed(name: str, vocabulary: Vocabulary, preprocessor: Preprocessor) -> bool:
    """A series' rare values are its holidays and promotions, and a new one is always worth a word."""
    is_by_period = bool(preprocessor.series) and name not in preprocessor.spec.constants
    has_rare = any(0 < count < _RARE for count in vocabulary.counts)
    return has_few_values(name, preprocessor) and (is_by_period or not has_rare)


def _shares_of(shares: Floats) -> Shares:
    bins = np.ceil(np.round(shares * BINS, 6)).astype(np.int64)
    return Shares(mean=round(shares.mean(), 6), histogram=np.bincount(bins, minlength=BINS + 1).tolist())


def _all_or_none(share: float) -> Shares:
    """The widest spread that this mean can have."""
    having = round(share * _MOST_SAMPLED)
    return Shares(mean=share, histogram=[_MOST_SAMPLED - having, *[0] * (BINS - 1), having])


def _open_to_new(inputs: dict[str, Profile], preprocessor: Preprocessor) -> dict[str, Profile]:
    opened = dict(inputs)
    for name, profile in inputs.items():
        if (unseen := profile.shares.get("unseen")) and not has_few_values(name, preprocessor):
            *others, full = unseen.histogram
            histogram = [*others, max(full, round(_NEW_SEQUENCES * sum(unseen.histogram)))]
            shares = profile.shares | {"unseen": Shares(mean=unseen.mean, histogram=histogram)}
            opened[name] = profile.model_copy(update={"shares": shares})
    return opened
