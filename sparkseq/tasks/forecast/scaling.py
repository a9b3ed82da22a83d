"""A window in units of its own past, so that series of any size look alike and one model serves them all."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor
from torch.nn import functional

from sparkseq.dataset.series.layout import SeriesLayout

CHANNELS, TRAITS = 4, 8
_FADING = 2
"""In a window's unit, its first change weighs e to this power less than its last."""
_FINEST = 0.02
"""Of a unit, as a share of the window's deviation. A series that repeats itself would else dwarf all others."""
_ROUNDING = 1e-13
"""Changes below this share of the values count as none."""


def mean_where(values: Tensor, is_known: Tensor) -> Tensor:
    """Over the second axis, and 0 where none is known. `is_known` may hold weights."""
    return (values * is_known).sum(1, keepdim=True) / is_known.sum(1, keepdim=True).clamp(min=1e-6)


def squashed(values: Tensor) -> Tensor:
    """Nearly the same up to 1, and growing as a square root beyond."""
    return values * (1 + values.abs() / 2).rsqrt()


def _median(values: Tensor) -> Tensor:
    """The first way is quicker, but torch lists it as not deterministic on a GPU."""
    if values.is_cpu or not len(values):
        return values.nanmedian(1, keepdim=True).values
    return values.nanquantile(0.5, 1, keepdim=True, interpolation="lower")


@dataclass(frozen=True)
class Spread:
    """Of each window's past, in float64 and in the target's unit. All but `changes` are (windows, 1)."""

    mean: Tensor
    deviation: Tensor
    changes: Tensor
    """From a season before, or 0 where either value is missing."""
    has_change: Tensor
    unit: Tensor
    """The mean size of those changes, which is how far off the seasonal naive forecast usually is."""

    @classmethod
    def of(cls, values: Tensor, is_known: Tensor, layout: SeriesLayout) -> Self:
        """`values` are 0 where they are not known."""

        def earlier(own: Tensor) -> Tensor:
            return functional.pad(own, (layout.lag, -layout.lag))

        has_change = is_known * earlier(is_known)
        changes = (values - earlier(values)) * has_change
        mean = mean_where(values, is_known)
        deviation = mean_where((values - mean).abs(), is_known)
        weights = torch.linspace(-_FADING, 0, layout.context, dtype=values.dtype, device=values.device).exp()
        unit = mean_where(changes.abs(), has_change * weights)

        # The longer a window has been constant, the surer it is to stay so.
        noise_share = (0.5 / is_known.sum(1, keepdim=True).clamp(min=1) ** 2).clamp(min=1e-3)
        rounding = _ROUNDING * mean.abs()
        unit = unit.where(unit > rounding, deviation / (1 + 3 * has_change.any(1, keepdim=True)))
        unit = torch.maximum(unit, _FINEST * deviation)
        unit = unit.where(unit > rounding, mean.abs() * noise_share)
        unit = unit.where(unit > 0, 0.3 * layout.small_value)
        return cls(mean, torch.maximum(deviation, unit / 2), changes, has_change, unit)


@dataclass(frozen=True)
class ScaledPast:
    """(windows, context) and (windows, 1), in float32. Values are less the `level`, and all is in `unit`s."""

    values: Tensor
    is_known: Tensor
    is_zero: Tensor
    changes: Tensor
    has_change: Tensor
    last: Tensor
    median: Tensor
    mean: Tensor
    deviation: Tensor
    zero: Tensor

    level: Tensor
    """The mean of the last patch. It and the `unit` are in float64, and in the target's unit."""
    unit: Tensor

    @classmethod
    def of(cls, values: Tensor, is_known: Tensor, spread: Spread, layout: SeriesLayout) -> Self:
        last = values.gather(1, (torch.arange(layout.context, device=values.device) * is_known).argmax(1, keepdim=True))
        recent = slice(-layout.patch, None)
        level = mean_where(values[:, recent], is_known[:, recent]).where(is_known[:, recent].any(1, keepdim=True), last)

        def scaled(own: Tensor) -> Tensor:
            return ((own - level) / spread.unit).float()

        known = is_known.float()
        centred = scaled(values) * known
        return cls(
            values=centred,
            is_known=known,
            is_zero=(values == 0) * known,
            changes=(spread.changes / spread.unit).float(),
            has_change=spread.has_change.float(),
            last=scaled(last),
            median=_median(centred.masked_fill(known == 0, torch.nan)).nan_to_num(),
            mean=scaled(spread.mean),
            deviation=(spread.deviation / spread.unit).float(),
            zero=scaled(torch.zeros_like(level)),
            level=level,
            unit=spread.unit,
        )

    def channels(self) -> Tensor:
        """(windows, context, `CHANNELS`): what the encoder reads of the target."""
        parts = [squashed(self.values / self.deviation), squashed(self.changes), 1 - self.is_known, self.is_zero]
        return torch.stack(parts, dim=2)

    def traits(self, patch: int) -> Tensor:
        """(windows, `TRAITS`): what scaling has hidden, and what the window is like as a whole."""
        recent = mean_where(self.changes[:, -patch:].abs(), self.has_change[:, -patch:])
        parts = [
            (-self.zero).asinh() / 2,
            (self.median - self.zero).asinh() / 2,
            self.median.asinh(),
            self.deviation.log(),
            (recent + 0.1).log(),
            self.is_known.mean(1, keepdim=True),
            mean_where(self.is_zero, self.is_known),
            (self.changes == 0).all(1, keepdim=True),
        ]
        return torch.cat(parts, dim=1)


@dataclass(frozen=True)
class ScaledWindows:
    """What a forecast's inputs hand its head, beside the encoder's output."""

    past: ScaledPast
    """Of the target without the effects."""
    effects: Tensor
    """(windows, horizon): of the inputs that are known ahead."""
    multiplies: Tensor
    """(windows, 1): whether an effect is the logarithm of a factor. Otherwise it is added, in `raw.deviation`s."""
    raw: Spread
    """Of the target as it is."""
    constants: Tensor

    def units(self, steps: Tensor) -> Tensor:
        """(windows, steps): the unit, grown by the effects. In that of the past alone, a few peaks would be all."""
        return (self.past.unit * (self.effects[:, steps] * self.multiplies).exp()).detach()

    def in_own_unit(self, scaled: Tensor, steps: Tensor) -> Tensor:
        """Of (windows, steps, quantiles)."""
        values = self.past.level[..., None] + self.past.unit[..., None] * scaled
        effects = self.effects[:, steps]
        factors, terms = (effects * self.multiplies).exp(), effects * ~self.multiplies * self.raw.deviation
        return values * factors[..., None] + terms[..., None]
