"""Defaults that follow from the size of the training split, for the models that have rules of their own."""

import math

from sparkseq.config.schema import Config
from sparkseq.dataset.manifest import Split

_LARGEST_BATCH = 4_096
"""Data that would get more has the usual batch, which goes by the device."""


def with_dropout(config: Config, count: int, few: tuple[int, float], many: tuple[int, float]) -> Config:
    """From one count's rate to the other's, on a logarithmic scale."""
    plenty = min(max(math.log(count / few[0], many[0] / few[0]), 0), 1)
    return config.with_defaults("model", dropout=round(few[1] + plenty * (many[1] - few[1]), 2))


def with_steps(config: Config, split: Split, batch_factor: float, steps: int, most_epochs: int) -> Config:
    """A batch that grows with the square root of the tokens, and the epochs that make about this many steps of it."""
    batch = 2 ** round(
        math.log2(max(batch_factor * math.sqrt(split.tokens), 4 * split.mean_length(config.train.truncate)))
    )
    if batch <= _LARGEST_BATCH:
        config = config.with_defaults("train", batch_tokens=batch)
    epochs = steps * (config.train.batch_tokens or batch) / split.tokens
    return config.with_defaults("train", epochs=min(max(round(epochs), 2), most_epochs))
