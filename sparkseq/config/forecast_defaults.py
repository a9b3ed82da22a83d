"""The defaults of `forecast`. docs/forecasting.md gives the reasons."""

import math

from sparkseq.config.schema import Config
from sparkseq.dataset.manifest import Manifest
from sparkseq.dataset.series.layout import SeriesLayout

_EPOCHS, _STEPS_PER_EPOCH = 8, 40
"""Longer runs overfit. Where the series are many, an epoch has more steps, and there are fewer epochs."""
_VALUES_PER_WINDOW = 400
"""The batch grows with the known values of the target, and with the series once an epoch has `_MOST_STEPS`."""
_SMALLEST_BATCH, _LARGE_BATCH, _LARGEST_BATCH = 32, 512, 8_192
_MOST_STEPS = 1_000
_LR = 0.005
_DECAY, _MOST_DECAY, _MANY_VALUES = 250, 30, 200_000
"""Weight decay keeps a model of few values near its first guess. It falls with their square root."""


def with_forecast_defaults(config: Config, manifest: Manifest, layout: SeriesLayout) -> Config:
    train, series = config.train, manifest.splits["train"].sequences
    window = layout.context + layout.horizon
    usual = max(min(manifest.targets / _VALUES_PER_WINDOW, _LARGE_BATCH), series / _MOST_STEPS, _SMALLEST_BATCH)
    batch = min(2 ** round(math.log2(usual)), _LARGEST_BATCH)
    if train.batch_tokens or train.batch_sequences:
        batch = int(min(train.batch_sequences or math.inf, max((train.batch_tokens or math.inf) / window, 1)))
    windows = train.windows or max(round(_STEPS_PER_EPOCH * batch / series), 1)
    epochs = train.epochs or min(max(round(_EPOCHS * _STEPS_PER_EPOCH * batch / (series * windows)), 2), 100)
    has_later_periods = "validation" in manifest.splits and manifest.splits["validation"].sequences

    config = config.with_defaults("train", windows=windows, epochs=epochs, optimizer="adamw", lr=_LR)
    config = config.with_defaults("train", batch_sequences=batch, batch_tokens=batch * window)
    config = config.with_defaults("train", refit_epochs=math.ceil(epochs / 2) if has_later_periods else 0)
    if manifest.targets < _MANY_VALUES and config.train.optimizer == "adamw" and not train.sparse:
        decay = min(_DECAY / math.sqrt(manifest.targets), _MOST_DECAY) * min(_LR / config.train.lr, 1)
        config = config.with_defaults("train", weight_decay=float(f"{decay:.2g}"))
    if not (train.metric or train.patience):
        config = config.with_defaults("train", keep="last")  # One origin would pick a lucky epoch.
    if not config.model.encoder:
        config = config.with_defaults("model", hidden=64)
    return config.with_defaults("model", embedding=8, memory=1, pooling="last")
