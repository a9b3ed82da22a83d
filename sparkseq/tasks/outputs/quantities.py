"""An output layer over standardised numbers."""

import math

import pyarrow as pa
import torch
from torch import Tensor, nn

from sparkseq.tasks.metrics.sums import PREFIXES, Metrics, MetricSums, ratio, root
from sparkseq.tasks.target import Target


class Quantities(nn.Linear):
    """An estimate for each feature of the target, trained by squared error. A NaN target is missing.

    An outlier counts in the metrics, and not in the loss.
    """

    deviation: Tensor
    bounds: Tensor

    def __init__(self, width: int, target: Target, grid: tuple[int, ...] = ()) -> None:
        scale = target.scale
        super().__init__(width, scale.width // math.prod(grid))
        self.scale = scale
        self.register_buffer("deviation", torch.tensor(scale.deviation, dtype=torch.float64), persistent=False)
        self.register_buffer("bounds", torch.tensor(scale.standard_bounds()), persistent=False)

    def forward(self, input: Tensor) -> Tensor:
        """(targets, width, *grid) to (targets, features). On a grid, one map serves every position."""
        return super().forward(input.movedim(1, -1)).movedim(-1, 1).flatten(1)

    def loss(self, estimates: Tensor, targets: Tensor) -> Tensor:
        """A vector weighs as much as a number."""
        return known_errors(estimates, self.usual(targets)).square().sum() / self.scale.width

    def usual(self, values: Tensor) -> Tensor:
        """With the outliers missing."""
        if not self.scale.bounds:
            return values
        return values.masked_fill((values < self.bounds[0]) | (values > self.bounds[1]), torch.nan)

    def metric_sums(self, estimates: Tensor, targets: Tensor, baseline: Tensor) -> MetricSums:
        sums = {"numbers": (~targets.isnan()).sum()}
        for prefix, guesses in zip(PREFIXES, (estimates, baseline), strict=True):
            sums[f"{prefix}loss"] = known_errors(guesses, self.usual(targets)).double().square().sum()
            errors = self._in_own_units(guesses, targets)
            sums |= {f"{prefix}squares": errors.square().sum(), f"{prefix}distances": errors.abs().sum()}
        return sums

    def _in_own_units(self, guesses: Tensor, targets: Tensor) -> Tensor:
        """The errors. A scale by quantiles comes with a warm start, from a model that only read this column."""
        if not self.scale.quantiles:
            return known_errors(guesses, targets) * self.deviation
        own = (torch.tensor(self.scale.in_own_units(side.cpu().numpy())) for side in (guesses, targets))
        return known_errors(*own).to(guesses.device)

    def metrics(self, sums: MetricSums) -> Metrics:
        metrics: Metrics = {}
        for prefix in PREFIXES:
            metrics[f"{prefix}rmse"] = root(ratio(sums[f"{prefix}squares"], sums["numbers"]))
            metrics[f"{prefix}mae"] = ratio(sums[f"{prefix}distances"], sums["numbers"])
        return metrics | {name: ratio(sums[name], sums["numbers"]) for name in ("loss", "baseline_loss")}

    def predictions(self, estimates: Tensor) -> pa.RecordBatch:
        return pa.record_batch({"prediction": self.scale.decode(estimates.cpu().numpy())})


def known_errors(estimates: Tensor, targets: Tensor) -> Tensor:
    """0 where the target is missing."""
    return (estimates - targets.nan_to_num()).masked_fill(targets.isnan(), 0)
