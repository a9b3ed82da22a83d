"""An output layer over standardised numbers."""

import math

import pyarrow as pa
import torch
from torch import Tensor, nn

from sparkseq.columns.scale import Scale
from sparkseq.dataset.encoding import Encoding
from sparkseq.tasks.tally import Metrics, Tally, ratio, root


class Quantities(nn.Linear):
    """An estimate for each feature of the target, trained by squared error. A NaN target is missing."""

    deviation: Tensor

    def __init__(self, width: int, encoding: Encoding, grid: tuple[int, ...] = ()) -> None:
        scale = encoding.codecs[encoding.recipe.target]
        assert isinstance(scale, Scale)
        super().__init__(width, scale.width // math.prod(grid))
        self.scale = scale
        self.register_buffer("deviation", torch.tensor(scale.deviation, dtype=torch.float64), persistent=False)

    def forward(self, input: Tensor) -> Tensor:
        """(targets, width, *grid) to (targets, features). On a grid, one map serves every position."""
        return super().forward(input.movedim(1, -1)).movedim(-1, 1).flatten(1)

    def loss(self, estimates: Tensor, targets: Tensor) -> Tensor:
        """A vector weighs as much as a number."""
        return _errors(estimates, targets).square().sum() / self.scale.width

    def tally(self, estimates: Tensor, targets: Tensor, baseline: Tensor) -> Tally:
        tally = {
            "numbers": (~targets.isnan()).sum(),
            "loss": _errors(estimates, targets).double().square().sum(),
        }
        for prefix, guesses in (("", estimates), ("baseline_", baseline)):
            errors = _errors(guesses, targets) * self.deviation
            tally |= {f"{prefix}squares": errors.square().sum(), f"{prefix}distances": errors.abs().sum()}
        return tally

    def metrics(self, tally: Tally) -> Metrics:
        metrics: Metrics = {}
        for prefix in ("", "baseline_"):
            metrics[f"{prefix}rmse"] = root(ratio(tally[f"{prefix}squares"], tally["numbers"]))
            metrics[f"{prefix}mae"] = ratio(tally[f"{prefix}distances"], tally["numbers"])
        return metrics | {"loss": ratio(tally["loss"], tally["numbers"])}

    def predictions(self, estimates: Tensor) -> pa.RecordBatch:
        return pa.record_batch({"prediction": self.scale.decode(estimates.cpu().numpy())})


def _errors(estimates: Tensor, targets: Tensor) -> Tensor:
    return (estimates - targets.nan_to_num()).masked_fill(targets.isnan(), 0)
