"""The head of `forecast`: one small network that serves every step ahead, under the pinball loss."""

import math
from statistics import NormalDist

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor, nn
from torch.nn import functional

from sparkseq.columns.column import Per
from sparkseq.dataset.batch import Batch
from sparkseq.dataset.series.layout import SeriesLayout
from sparkseq.dataset.series.windows import Windows
from sparkseq.nn.layers.dropout import Dropout
from sparkseq.nn.transfer import send
from sparkseq.tasks.encoder_output import EncoderOutput
from sparkseq.tasks.forecast import bands
from sparkseq.tasks.forecast.guesses import count_guesses, guesses
from sparkseq.tasks.forecast.metrics import ForecastMetrics, pinball
from sparkseq.tasks.forecast.scaling import TRAITS, squashed
from sparkseq.tasks.head import Features, Head
from sparkseq.tasks.metrics.sums import Metrics, MetricSums

_WIDTH, _STEP_WIDTH = 64, 2
_HARMONICS = (1, 2)
_TRAINED_STEPS = 12
"""Of the horizon, in one update. A window's errors are alike, so more windows teach more than more steps do."""
_MIXING = 0.5
"""It slows the learning of the guesses' weights, which are many."""


class ForecastHead(Head):
    wants_calibration = True

    levels: Tensor
    gaps: Tensor
    band_factor: Tensor

    def __init__(self, layout: SeriesLayout, quantiles: list[float], backtests: int, features: Features) -> None:
        super().__init__()
        self.layout, self.quantiles = layout, quantiles
        self._levels = sorted({*quantiles, 0.5})
        self._median = self._levels.index(0.5)
        self._metrics = ForecastMetrics(layout, self._levels, quantiles, backtests)
        self.outputs = layout.horizon * _WIDTH
        self.register_buffer("levels", torch.tensor(self._levels, dtype=torch.float64), persistent=False)
        self.register_buffer("gaps", _gaps_to_offsets(self._levels), persistent=False)
        self.register_buffer("band_factor", torch.ones(()))

        guess_count, calendar_width = count_guesses(layout), 2 * len(_HARMONICS) * len(layout.cycles)
        self.dropout = Dropout(features.dropout)
        self.of_window = nn.Linear(features.width + TRAITS + features.constants, _WIDTH)
        self.by_step = nn.Linear(features.width, layout.horizon * _STEP_WIDTH)
        self.step_bias = nn.Parameter(0.1 * torch.randn(layout.horizon, _WIDTH))
        self.of_step = nn.Linear(guess_count + _STEP_WIDTH + calendar_width + 2, _WIDTH)
        self.hidden = nn.Linear(_WIDTH, _WIDTH)
        self.output = nn.Linear(_WIDTH, len(self._levels) + guess_count)
        for parameter in self.output.parameters():  # It starts as the first guess.
            nn.init.zeros_(parameter)

    def forward(self, encoded: EncoderOutput, windows: Windows, steps: Tensor) -> Tensor:
        """(windows, steps, levels) in the target's unit, before any calibration and floor."""
        scaled = encoded.series
        assert scaled
        first, others = guesses(scaled.past, steps, self.layout)
        vectors = self.dropout(encoded.pooled())
        whole = self.of_window(torch.cat([vectors, scaled.past.traits(self.layout.patch), scaled.constants], dim=1))
        each = [
            squashed(others),
            self.by_step(vectors).unflatten(1, (-1, _STEP_WIDTH)).index_select(1, steps),
            self._calendar(windows.origins, steps),
            scaled.effects[:, steps, None].float(),
            squashed(first - scaled.past.zero).clamp(-2, 2)[..., None],
        ]
        hidden = (self.of_step(torch.cat(each, dim=2)) + whole[:, None] + self.step_bias[steps]).relu()
        hidden = hidden + self.hidden(hidden).relu()
        shift, gaps, weights = self.output(hidden).split([1, len(self.gaps), others.shape[2]], dim=2)

        # Each quantile lies a positive gap above the one before, so none can cross.
        widening = (steps[:, None] // self.layout.lag + 1) ** 0.25
        offsets = shift + functional.softplus(gaps + 0.5) @ self.gaps * widening
        mixture = first + _MIXING * (weights * others).sum(dim=2)
        return scaled.in_own_unit(mixture[..., None] + offsets * (1 + offsets.abs() / 4), steps)

    def _calendar(self, origins: Tensor, steps: Tensor) -> Tensor:
        cycles = [cycle / harmonic for cycle in self.layout.cycles for harmonic in _HARMONICS]
        lengths = send(torch.tensor(cycles, dtype=torch.float64), origins.device)
        ordinals = origins[:, None] + steps * self.layout.frequency.stride
        phases = (ordinals[..., None] / lengths).frac().float() * math.tau
        return torch.cat([phases.sin(), phases.cos()], dim=2)

    def loss(self, encoded: EncoderOutput, batch: Batch) -> Tensor:
        windows, horizon = batch.series, self.layout.horizon
        assert windows is not None
        assert encoded.series
        steps = np.random.default_rng(batch.seed).permutation(horizon)[: _TRAINED_STEPS if self.training else None]
        on_device = send(torch.from_numpy(steps), windows.past.device)
        truth = windows.truth[:, on_device].masked_fill(~windows.has_past[:, None], torch.nan)
        losses = pinball(truth, self(encoded, windows, on_device), self.levels)
        losses = losses / encoded.series.units(on_device)[..., None]
        return (losses.sum() * horizon / len(steps) / len(self.levels)).float()

    def _unfloored(self, encoded: EncoderOutput, windows: Windows) -> Tensor:
        """Of the whole horizon, with the band calibrated."""
        raw = self(encoded, windows, torch.arange(self.layout.horizon, device=windows.past.device))
        return bands.widened(raw, self._median, self.band_factor)

    def forecasts(self, encoded: EncoderOutput, windows: Windows) -> Tensor:
        """(windows, horizon, levels), with NaN for a window that has no past."""
        floored = bands.floored(self._unfloored(encoded, windows), windows, self.layout)
        return floored.masked_fill(~windows.has_past[:, None, None], torch.nan)

    def metric_sums(self, encoded: EncoderOutput, batch: Batch) -> MetricSums:
        windows = batch.series
        assert windows is not None
        assert encoded.series
        unfloored = self._unfloored(encoded, windows)
        sums = self._metrics.sums(bands.floored(unfloored, windows, self.layout), windows, encoded.series.raw.unit)
        return sums | bands.miss_sums(unfloored, self.levels, self._median, windows, self.layout)

    def metrics(self, sums: MetricSums) -> Metrics:
        return self._metrics.metrics(sums)

    def calibrate(self, sums: MetricSums) -> None:
        self.band_factor *= bands.fit_factor(sums)

    def predict(self, encoded: EncoderOutput, batch: Batch, per: Per) -> pa.RecordBatch:
        """A row for each window and step."""
        assert batch.series is not None
        by_level = self.forecasts(encoded, batch.series).flatten(0, 1).T.cpu().numpy()
        columns = {"prediction": 0.5} | {column_of(level): level for level in self.quantiles}
        return pa.record_batch(
            {name: pa.array(by_level[self._levels.index(level)], from_pandas=True) for name, level in columns.items()}
        )


def _gaps_to_offsets(levels: list[float]) -> Tensor:
    """(gaps, levels): it adds the gaps up outwards from the median, each at its size in a normal distribution."""
    normal = torch.tensor(list(map(NormalDist().inv_cdf, levels))) / NormalDist().inv_cdf(0.9)
    is_below = torch.ones(len(levels) - 1, len(levels)).triu(1)
    return (is_below - is_below[:, levels.index(0.5), None]) * normal.diff()[:, None]


def column_of(quantile: float) -> str:
    """With no dot, which Spark would take for a field's."""
    return "q" + np.format_float_positional(round(100 * quantile, 12), trim="-").replace(".", "_")
