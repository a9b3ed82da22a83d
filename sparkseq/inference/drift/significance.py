"""Whether a share has risen by enough to matter, and by more than chance would explain.

Both tests of chance are Chernoff bounds, which hold for a sample of any size.
"""

import math

import numpy as np

from sparkseq.dataset.drift.checks import Check
from sparkseq.dataset.drift.reference import BINS, Shares

_SHARES = np.linspace(0, 1, BINS + 1)
_EXPONENTS = np.geomspace(0.05, 500, 48)
"""The bound holds for each, and the least is taken."""
_ALL = 1 - 1e-9
"""A share of 1, summed from fractions."""


def threshold(training: float, effect: float) -> float:
    """The share that lies above training's by this Cohen's h. A share of 1 always does, however high training's."""
    angle = min(math.asin(math.sqrt(training)) + effect / 2, math.pi / 2)
    return min(math.sin(angle) ** 2, _ALL)


def chance_among_values(training: float, share: float, values: float) -> float:
    """Of a share this high, were the values independent. It keeps a few events from meaning much."""
    if not 0 < training < 1:
        return training
    divergence = share * math.log(share / training)
    if share < _ALL:
        divergence += (1 - share) * math.log((1 - share) / (1 - training))
    return math.exp(-values * divergence)


def chance_among_keys(check: Check, training: Shares, share: float, keys: float) -> float:
    """Of a mean share this high, in this many sequences drawn from training's. One key's events may all be alike."""
    counts = np.array(training.histogram, np.float64)
    # A new sequence may go beyond all that training had. Where most of its values are faulty, that is no excuse.
    counts[min(math.ceil((training.mean + 0.5) * BINS), BINS) if check.is_fault else BINS] += 1
    moments = np.exp(_EXPONENTS[:, None] * (_SHARES - share)) @ counts / counts.sum()
    return float(min(moments.min(), 1) ** keys)
