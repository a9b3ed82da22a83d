"""Calibration from sums: a slope and an intercept for two classes, and a temperature for more.

Each is the most probable value under a prior that is centred on no change. The prior is Student's t, on the intercept
and on the logarithm of the slope. Its narrow peak ignores the noise of a small validation split, and its heavy tails
give way to a clear fault. `benchmarks/calibration.py` is the simulation that chose it.
"""

import math

import numpy as np
import torch
from numpy.polynomial import Chebyshev, chebyshev
from torch import Tensor
from torch.nn import functional

from sparkseq.columns import arrays
from sparkseq.tasks.metrics.ranking import bin_margins

PRIOR_SCALE, PRIOR_DEGREES = 0.15, 3.0
_LEAST, _MOST = -3.0, 1.5
"""Of the slope's logarithm."""
_NODES = _LEAST + (_MOST - _LEAST) * (chebyshev.chebpts1(24) + 1) / 2
"""The loss is smooth in the slope's logarithm, so its values at these give it everywhere between."""
_ROUNDS, _HALVINGS, _CLOSE = 200, 30, 1e-9


def _penalty(change: arrays.Floats) -> arrays.Floats:
    """Minus the logarithm of the prior."""
    return (PRIOR_DEGREES + 1) / 2 * np.log1p((change / PRIOR_SCALE) ** 2 / PRIOR_DEGREES)


def _precision(change: arrays.Floats) -> arrays.Floats:
    """Times `change`, it is the penalty's derivative."""
    return (PRIOR_DEGREES + 1) / (PRIOR_DEGREES * PRIOR_SCALE**2 + change**2)


def fit_margins(histogram: Tensor, pivot: float) -> tuple[float, float]:
    """The slope and the intercept for the margins that a `score_histogram` counts.

    The slope turns about `pivot`, the margin of a model that knows nothing. About 0, a change of confidence would also
    change how common a rare class is said to be, and the prior would charge for it twice.
    """
    is_used = histogram.any(dim=0)
    negatives, positives = histogram[:, is_used].double().numpy()
    counts, centred = negatives + positives, bin_margins()[is_used].numpy() - pivot

    def margins(change: arrays.Floats) -> arrays.Floats:
        return pivot + math.exp(change[0]) * centred + change[1]

    def cost(change: arrays.Floats) -> float:
        own = margins(change)
        return float(counts @ np.logaddexp(0, own) - positives @ own + _penalty(change).sum())

    change = np.zeros(2)  # The slope's logarithm, and the shift at the pivot.
    for _ in range(_ROUNDS):  # Fisher scoring, with steps halved until they gain.
        probabilities = (1 + np.tanh(margins(change) / 2)) / 2
        derivatives = np.stack([math.exp(change[0]) * centred, np.ones_like(centred)])
        gradient = derivatives @ (counts * probabilities - positives) + _precision(change) * change
        information = (derivatives * counts * probabilities * (1 - probabilities)) @ derivatives.T
        information += np.diag(_precision(change))
        step = -np.linalg.solve(information, gradient)
        if (change[0] == _LEAST and step[0] < 0) or (change[0] == _MOST and step[0] > 0):
            step = np.array([0, -gradient[1] / information[1, 1]])
        tries = (np.clip(change + step / 2**n, [_LEAST, -np.inf], [_MOST, np.inf]) for n in range(_HALVINGS))
        before = cost(change)
        better = next((tried for tried in tries if cost(tried) < before), change)
        change, moved = better, np.abs(better - change).max()
        if moved < _CLOSE:
            break
    slope = math.exp(change[0])
    return slope, pivot * (1 - slope) + float(change[1])


def tempered_losses(logits: Tensor, classes: Tensor) -> Tensor:
    """The summed loss at each of a fixed set of temperatures."""
    losses = (functional.cross_entropy(logits * math.exp(node), classes, reduction="none") for node in _NODES)
    return torch.stack([own.double().sum() for own in losses])


def fit_temperature(losses: Tensor) -> float:
    """What to divide the logits by, from the sum of `tempered_losses`."""
    if not losses.isfinite().all():
        return 1.0
    loss = Chebyshev.fit(_NODES, losses.numpy(), len(_NODES) - 1, domain=[_LEAST, _MOST])
    low, high = _LEAST, _MOST
    while high - low > _CLOSE:  # The best of a grid, on ever finer grids.
        grid = np.linspace(low, high, 101)
        best = int(np.argmin(loss(grid) + _penalty(grid)))
        low, high = grid[max(best - 1, 0)], grid[min(best + 1, 100)]
    return math.exp(-(low + high) / 2)
