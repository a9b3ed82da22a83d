"""The defaults for histories, which often have only a few thousand labels. docs/events.md gives the reasons."""

import math

from sparkseq.config.schema import Config
from sparkseq.dataset.manifest import Manifest, Split
from sparkseq.dataset.plan import Plan
from sparkseq.dataset.preprocessor import Preprocessor

_FEWEST_SEQUENCES, _MOST_SEQUENCES = 16, 1_024
_FEWEST_TO_CONTRAST = 128
_MOST_TOKENS = 65_536
_STEPS_PER_RUN = 500
_FEWEST_EPOCHS, _MOST_EPOCHS = 4, 15

_MEMBERS = 6
_SPARSITY = 0.5
"""Times the standard error of a useless summary's gradient, which is what a lasso must outweigh."""
_MOST_REPEATS = 4
"""The lasso grows with the label rows of a key, up to this many. They let a useless summary fit by naming the key."""
_NOISY_UP_TO = 5_000
_EXAMPLES_PER_VALUE, _FEWEST_VALUES = 100, 32
_MANY_EXAMPLES = 50_000
_SMALL_HIDDEN, _SMALL_EMBEDDING, _SHORT_RUN_LR = 48, 16, 0.01


def with_history_defaults(config: Config, manifest: Manifest, preprocessor: Preprocessor) -> Config:
    """For the keys that are not set. `embed` has a part in them, whatever a row is."""
    split = manifest.splits["train"]
    if preprocessor.history or config.has_summaries:  # A warm start, or data of an earlier release, may rule them out.
        config = config.with_keys("data", summaries=bool(preprocessor.history))
    if preprocessor.spec.targets and not preprocessor.history:
        return config
    config = _with_batch(config, split, _FEWEST_SEQUENCES if preprocessor.spec.targets else _FEWEST_TO_CONTRAST)
    if preprocessor.has_members:
        repeats = min(split.sequences / (manifest.keys or split.sequences), _MOST_REPEATS)
        sparsity = _SPARSITY * repeats * config.task.gradient_deviation(preprocessor) / math.sqrt(split.sequences)
        config = _with_members(config, split.sequences, sparsity)
    if preprocessor.history and config.train.batch_tokens:
        steps = Plan(split, config.train.batch_tokens, config.train.seed, most_rows=config.train.batch_sequences).steps
        epochs = min(max(round(_STEPS_PER_RUN / steps), _FEWEST_EPOCHS), _MOST_EPOCHS)
        config = config.with_defaults("train", epochs=epochs)
    return config


def _with_batch(config: Config, split: Split, fewest: int) -> Config:
    """By sequences, since each has one target and summaries of one size, however short it is."""
    if config.train.batch_tokens:
        return config
    usual = min(max(2 ** round(math.log2(split.sequences) / 2), fewest), _MOST_SEQUENCES)
    sequences = config.train.batch_sequences or usual
    tokens = min(sequences * split.buckets[-1].total_length, _MOST_TOKENS)
    return config.with_keys("train", batch_sequences=sequences, batch_tokens=tokens)


def _with_members(config: Config, examples: int, sparsity: float) -> Config:
    config = config.with_defaults(
        "model",
        members=_MEMBERS,
        sparsity=_rounded(sparsity),
        noise=_rounded(1.5 * config.model.dropout * min(math.sqrt(_NOISY_UP_TO / examples), 1)),
        learned_values=max(examples // _EXAMPLES_PER_VALUE, _FEWEST_VALUES),
        memory=1,
    )
    train = config.train
    if not (train.epochs or train.metric or train.patience):
        config = config.with_defaults("train", keep="last")  # A small validation split would pick a lucky epoch.
    if not config.model.encoder:
        config = config.with_defaults("model", bidirectional=False)
    if examples < _MANY_EXAMPLES:
        config = config.with_defaults("model", embedding=_SMALL_EMBEDDING)
        config = config.with_defaults("train", lr=_SHORT_RUN_LR)
        if not config.model.encoder:
            config = config.with_defaults("model", hidden=_SMALL_HIDDEN)
    return config


def _rounded(number: float) -> float:
    return float(f"{number:.2g}")
