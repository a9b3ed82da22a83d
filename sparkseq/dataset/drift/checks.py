"""The checks. Each value is of one kind, and a check is the share that some kinds have in a sequence."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from sparkseq.columns import vocabulary
from sparkseq.columns.arrays import Floats, Ints
from sparkseq.dataset.drift.readings import Reading, Readings
from sparkseq.dataset.drift.reference import Profile

FAR_LOW, LOW, USUAL, HIGH, FAR_HIGH, MISSING, UNSEEN, ZERO = _KINDS = range(8)
"""Only a sparse column's zeros are a kind of their own. They would hide what becomes of its other values."""
_RANKED = (FAR_LOW, LOW, USUAL, HIGH, FAR_HIGH)
_PRESENT = (*_RANKED, UNSEEN, ZERO)


@dataclass(frozen=True)
class Check:
    counted: tuple[int, ...]
    among: Sequence[int]
    effect: float
    """The least rise of the share that matters, as Cohen's h. By convention, 0.5 is medium and 0.8 is large."""
    is_fault: bool = False
    """Whether one sequence can show it. Otherwise it is a property of many, as their being short is."""


CHECKS = {
    "range": Check((FAR_LOW, FAR_HIGH), _RANKED, 0.5, is_fault=True),
    "low": Check((FAR_LOW, LOW), _RANKED, 1.2),
    "high": Check((HIGH, FAR_HIGH), _RANKED, 1.2),
    "narrow": Check((USUAL,), _RANKED, 1.2),
    "zero": Check((ZERO,), _PRESENT, 0.8),
    "nonzero": Check(_RANKED, _PRESENT, 0.8),
    "missing": Check((MISSING,), _KINDS, 0.5, is_fault=True),
    "filled": Check(_PRESENT, _KINDS, 0.8),
    "unseen": Check((UNSEEN,), _PRESENT, 0.8, is_fault=True),
    "short": Check((FAR_LOW, LOW), _RANKED, 0.8),
    "long": Check((HIGH, FAR_HIGH), _RANKED, 0.8),
}

_COUNTED = np.array([[kind in check.counted for check in CHECKS.values()] for kind in _KINDS], np.float64)
_AMONG = np.array([[kind in check.among for check in CHECKS.values()] for kind in _KINDS], np.float64)
_KINDS_OF_IDS = np.full(vocabulary.FIRST_ID + 1, USUAL)
_KINDS_OF_IDS[[vocabulary.MISSING, vocabulary.UNSEEN]] = MISSING, UNSEEN


class Gauge:
    """Measures each input, and last the length. It is made once, since a service pays for every NumPy call."""

    def __init__(self, inputs: Mapping[str, Profile], length: Profile) -> None:
        self._names = list(inputs)
        self._limits = [_Limits(profile) for profile in (*inputs.values(), length)]
        self.size = len(self._limits)

    def shares(self, readings: Readings) -> tuple[Floats, Floats]:
        """(`size`, sequences, checks): each share, or 0; and how many values it is a share of."""
        lengths = readings.lengths
        has_length = lengths > 0  # A history with no event has a warning of its own.
        parts = [readings.inputs[name] for name in self._names]
        parts.append(Reading(lengths[has_length, None], has_length.astype(np.int64)))
        kinds = np.concatenate([limits.kinds(part.values) for limits, part in zip(self._limits, parts, strict=True)])
        counts = np.concatenate([part.counts for part in parts])
        size = len(counts) * len(_KINDS)
        found = np.bincount(np.arange(0, size, len(_KINDS)).repeat(counts) + kinds, minlength=size)
        by_kind = found.reshape(-1, len(_KINDS)).astype(np.float64)
        shape = (self.size, len(lengths), len(CHECKS))
        among = by_kind.dot(_AMONG)
        shares = by_kind.dot(_COUNTED) / np.maximum(among, 1)
        return shares.reshape(shape), among.reshape(shape)


class _Limits:
    def __init__(self, profile: Profile) -> None:
        self._has_range = bool(profile.range)
        self._zero = profile.zero
        self._lowest, self._highest = np.array(profile.range or ([-np.inf], [np.inf]), np.float32)
        lowest, highest = self._lowest.min(), self._highest.max()
        lower, upper = profile.usual or (lowest, highest)
        # A value on a limit is within it, and NaN sorts after infinity. So a place among these is a kind.
        self._edges = np.array([lowest, lower, upper, highest, np.inf], np.float32)
        self._edges[2:] = np.nextafter(self._edges[2:], np.float32(np.inf))

    def kinds(self, values: np.ndarray) -> Ints:
        if values.ndim == 1:
            return _KINDS_OF_IDS.take(values, mode="clip")
        if values.shape[1] == 1 or not self._has_range:  # A time's last feature is missing only if the time is.
            kinds = self._edges.searchsorted(values[:, -1], "right")
            if self._zero is not None:
                kinds[values[:, -1] == np.float32(self._zero)] = ZERO
            return kinds
        kinds = self._edges.searchsorted(values.mean(axis=1), "right")
        kinds[(values < self._lowest).any(axis=1)] = FAR_LOW
        kinds[(values > self._highest).any(axis=1)] = FAR_HIGH
        return kinds
