"""The defaults for histories, which often have only a few thousand labels. docs/quality.md has their measurements."""

import math

from sparkseq.config.schema import Config
from sparkseq.dataset.manifest import Manifest
from sparkseq.dataset.plan import Plan
from sparkseq.dataset.preprocessor import Preprocessor

_FEWEST_SEQUENCES, _MOST_SEQUENCES = 16, 1_024
_FEWEST_TO_CONTRAST = 128
_MOST_TOKENS = 65_536
_MEMBERS = 4
_SPARSITY = 0.5
"""Times the standard error of a useless summary's gradient, which is what a lasso must outweigh."""
_STEPS_PER_RUN = 500
_FEWEST_EPOCHS, _MOST_EPOCHS = 4, 30


def with_history_defaults(config: Config, manifest: Manifest, preprocessor: Preprocessor) -> Config:
    """For the keys that are not set. It changes nothing where there are neither summaries nor contrasts."""
    split, contrasts = manifest.splits["train"], not preprocessor.spec.targets
    if preprocessor.history:
        config = config.with_keys("data", summaries=True)
    elif config.has_summaries:  # A warm start, or data that an earlier release prepared, has turned them off.
        config = config.with_keys("data", summaries=False)
    if (preprocessor.history or contrasts) and not config.train.batch_tokens:
        fewest = _FEWEST_TO_CONTRAST if contrasts else _FEWEST_SEQUENCES
        usual = min(max(2 ** round(math.log2(split.sequences) / 2), fewest), _MOST_SEQUENCES)
        sequences = config.train.batch_sequences or usual
        tokens = min(sequences * split.buckets[-1].total_length, _MOST_TOKENS)
        config = config.with_keys("train", batch_sequences=sequences, batch_tokens=tokens)
    if not preprocessor.has_members:
        return config

    model, train = config.model, config.train
    assert train.batch_tokens
    steps = Plan(split, train.batch_tokens, train.seed, most_rows=train.batch_sequences).steps
    epochs = min(max(round(_STEPS_PER_RUN / steps), _FEWEST_EPOCHS), _MOST_EPOCHS)
    sparsity = float(f"{_SPARSITY * config.task.noise(preprocessor) / math.sqrt(split.sequences):.2g}")
    config = config.with_keys(
        "model", members=model.members or _MEMBERS, sparsity=sparsity if model.sparsity is None else model.sparsity
    )
    return config.with_keys("train", epochs=train.epochs or epochs)
