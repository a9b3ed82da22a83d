"""A forecast's metrics, and its baseline: the seasonal naive forecast."""

import math
from dataclasses import dataclass
from statistics import NormalDist

import torch
from torch import Tensor

from sparkseq.dataset.series.layout import SeriesLayout
from sparkseq.dataset.series.windows import Windows
from sparkseq.tasks.forecast.bands import floored
from sparkseq.tasks.metrics.sums import PREFIXES, Metrics, MetricSums, ratio, root, under


def pinball(truth: Tensor, quantiles: Tensor, levels: Tensor) -> Tensor:
    """(windows, steps, levels), with 0 where the truth is missing."""
    errors = truth.nan_to_num()[..., None] - quantiles
    return (errors * (levels - (errors < 0).to(levels))).masked_fill(truth.isnan()[..., None], 0)


@dataclass(frozen=True)
class ForecastMetrics:
    layout: SeriesLayout
    levels: list[float]
    """Of the quantiles that are scored: those that were asked for, and the median."""
    asked: list[float]
    backtests: int

    def sums(self, quantiles: Tensor, windows: Windows, unit: Tensor) -> MetricSums:
        truth = windows.truth.masked_fill(~windows.has_past[:, None], torch.nan)
        sums = {
            "forecasts": (~truth.isnan()).any(dim=1).sum(),
            "series": (windows.backtests == 0).sum(),
            "values": (~truth.isnan()).sum(),
            "sizes": truth.abs().nansum(),
        }
        for prefix, own in zip(PREFIXES, (quantiles, self._naive_quantiles(windows)), strict=True):
            sums |= {f"{prefix}errors/{name}": total for name, total in self._errors(own, truth, windows, unit).items()}
        return sums

    def _errors(self, quantiles: Tensor, truth: Tensor, windows: Windows, unit: Tensor) -> MetricSums:
        medians, asked = quantiles[..., self.levels.index(0.5)], list(map(self.levels.index, self.asked))
        errors, losses = truth - medians, pinball(truth, quantiles, truth.new_tensor(self.levels))
        scaled = errors.abs().nanmean(dim=1) / windows.mase_scales
        # The last place is for the origins before the backtests, which a longer split has.
        places = windows.backtests.clamp(max=self.backtests)
        by_backtest = truth.new_zeros(2, self.backtests + 1)
        return {
            "loss": (losses.mean(dim=2) / unit).sum(),
            "mase": by_backtest.index_add(1, places, torch.stack([scaled.nan_to_num(), (~scaled.isnan()).to(truth)])),
            "smape": (2 * errors.abs() / (truth.abs() + medians.abs())).nansum(),
            "distances": errors.abs().nansum(),
            "squares": errors.square().nansum(),
            "pinball": 2 * losses[..., asked].mean(dim=2).sum(),
            "covered": ((quantiles[..., asked[0]] <= truth) & (truth <= quantiles[..., asked[-1]])).sum(),
        }

    def _naive_quantiles(self, windows: Windows) -> Tensor:
        """Its errors are taken to be normal, and to add up from season to season."""
        steps = torch.arange(self.layout.horizon, device=windows.past.device)
        deviations = math.sqrt(math.pi / 2) * windows.naive_errors.nan_to_num()[:, None]
        deviations = deviations * (steps // self.layout.season + 1).double().sqrt()
        normal = deviations.new_tensor(list(map(NormalDist().inv_cdf, self.levels)))
        return floored(windows.naive[..., None] + deviations[..., None] * normal, windows, self.layout)

    def metrics(self, sums: MetricSums) -> Metrics:
        metrics: Metrics = {}
        for prefix in PREFIXES:
            own = under(f"{prefix}errors/", sums)
            found = {
                "mase": ratio(*own["mase"].sum(dim=1)),
                "smape": ratio(own["smape"], sums["values"]),
                "mae": ratio(own["distances"], sums["values"]),
                "rmse": root(ratio(own["squares"], sums["values"])),
                "wql": ratio(own["pinball"], sums["sizes"]),
                "coverage": ratio(own["covered"], sums["values"]) if len(self.asked) > 1 else None,
                "loss": ratio(own["loss"], sums["values"]),
            }
            metrics |= {prefix + name: value for name, value in found.items()}
            if self.backtests > 1:
                for number in range(1, self.backtests + 1):
                    metrics[f"backtest_{number}.{prefix}mase"] = ratio(*own["mase"][:, self.backtests - number])
        return metrics | {"sequences": int(sums["forecasts"]), "values": int(sums["values"])}
