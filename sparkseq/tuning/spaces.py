"""What a search tries where the config names no space: each key around the value that this data gave it."""

import math

from sparkseq.config.schema import Config
from sparkseq.config.tuning import Range, Space
from sparkseq.dataset.preprocessor import Preprocessor
from sparkseq.run.config_changes import leaves

_MOST_DROPOUT = 0.6
_MOST_LATER_SHARE = 0.5
_MOST_DECAY_PER_STEP = 0.5
"""AdamW multiplies the weights by one less the rate times the decay."""


def own_space(given: Config, resolved: Config, preprocessor: Preprocessor) -> tuple[Space, list[str]]:
    """The epochs and the layers decide what a model costs, so those that the config sets stay. Also returns those."""
    epochs = resolved.train.epochs
    assert epochs
    sizes: Space = {"train.epochs": Range(low=math.ceil(epochs / 2), high=2 * epochs, log=True)}
    if not (given.model.encoder or given.train.warm_start):
        sizes |= _layers(given, resolved, preprocessor)
    spelled_out = {key for key, value in leaves(given.stored(exclude_unset=True)) if value is not None}
    free = {key: dimension for key, dimension in sizes.items() if key not in spelled_out}
    return _optimiser(resolved) | _regularisers(resolved) | free, [key for key in sizes if key not in free]


def rounded(number: float) -> float:
    return float(f"{number:.3g}")


def _optimiser(resolved: Config) -> Space:
    train = resolved.train
    rates = _around(train.lr, 4)
    space: Space = {"train.lr": rates}
    if train.weight_decay and train.weight_decay / 5 < (most := _MOST_DECAY_PER_STEP / rates.high):
        decays = _around(train.weight_decay, 5)
        space["train.weight_decay"] = decays.model_copy(update={"high": min(decays.high, rounded(most))})
    return space


def _regularisers(resolved: Config) -> Space:
    model = resolved.model
    space: Space = {"model.dropout": Range(low=0.0, high=_MOST_DROPOUT)}
    if model.noise:
        space["model.noise"] = _around(model.noise, 3)
    if model.sparsity:
        space["model.sparsity"] = _around(model.sparsity, 5)
    for task in resolved.task:
        if getattr(task, "later_share", None):
            space[f"{task.section}.later_share"] = Range(low=0.0, high=_MOST_LATER_SHARE)
    return space


def _layers(given: Config, resolved: Config, preprocessor: Preprocessor) -> Space:
    model = resolved.model
    space: Space = {"model.hidden": [max(model.hidden // 2, 1), model.hidden, 2 * model.hidden]}
    if preprocessor.has_members:  # The summaries do most of the work.
        return space
    space["model.layers"] = Range(low=max(model.layers - 1, 1), high=model.layers + 1)
    if not given.model.cell_options:
        space["model.cell"] = ["lstm", "gru"]
    if resolved.task.read_only_the_pooled:
        space["model.pooling"] = ["max", "mean", "attention"]
    return space


def _around(value: float, factor: float) -> Range:
    return Range(low=rounded(value / factor), high=rounded(value * factor), log=True)
