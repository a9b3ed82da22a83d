"""The defaults that depend on the data. None depends on the workers."""

import math

from sparkseq.columns.vocabulary import Vocabulary
from sparkseq.config.schema import Config
from sparkseq.dataset.encoding import Encoding
from sparkseq.dataset.manifest import Manifest
from sparkseq.dataset.plan import Plan
from sparkseq.errors import InputError, suggest

_STEPS_PER_EPOCH = 400
_STEPS_PER_RUN = 2_500
_LONGEST_MEMORY = 500
_TARGETS_TO_PICK_BY = 100
_LARGE_VOCABULARY = 8_192


def check_fits(config: Config, encoding: Encoding) -> None:
    """Refuse the settings that only the data can show to be wrong."""
    metrics = [*config.task.resolve(encoding).metric_names(encoding), "loss"]
    if config.train.metric not in (None, *metrics):
        hint = suggest(str(config.train.metric), metrics, "Its metrics")
        raise InputError(f'train.metric: this task has no metric "{config.train.metric}".\n{hint}')


def resolve(config: Config, manifest: Manifest, encoding: Encoding) -> Config:
    """The config with every value filled in."""
    check_fits(config, encoding)
    train, model, task = config.train, config.model, config.task.resolve(encoding)
    split, decoded = manifest.splits["train"], encoding.target_lengths.mean if encoding.target_lengths else 0
    mean_length = min(split.tokens / split.sequences, train.truncate or math.inf)
    metric = train.metric or task.metric_names(encoding)[0]
    batch_tokens = train.batch_tokens or _batch_tokens(split.tokens, mean_length)
    epochs = train.epochs or _epochs(Plan(split, batch_tokens, train.seed, train.truncate).updates)
    bidirectional = model.bidirectional
    if bidirectional is None and not model.encoder:
        bidirectional = task.looks_ahead(encoding.recipe.events) and not train.truncate
    # A tree of layers may have initial weights of its author's choosing, and `next` lives on the latest tokens.
    span = 1 if model.encoder or task.is_causal else min(max(round(mean_length - decoded), 1), _LONGEST_MEMORY)
    memory = model.memory or span
    keep = train.keep or ("best" if train.metric or train.patience or _can_pick_an_epoch(manifest) else "last")
    sparse = _is_worth_sparse(encoding) and not train.weight_decay if train.sparse is None else train.sparse
    filled = {"sparse": sparse, "batch_tokens": batch_tokens, "epochs": epochs, "metric": metric, "keep": keep}
    return config.model_copy(
        update={
            "task": task,
            "model": model.model_copy(update={"bidirectional": bidirectional, "memory": memory}),
            "train": train.model_copy(update=filled),
        }
    )


def _is_worth_sparse(encoding: Encoding) -> bool:
    codecs = (encoding.codecs[name] for name in encoding.recipe.inputs)
    return any(isinstance(codec, Vocabulary) and len(codec.values) > _LARGE_VOCABULARY for codec in codecs)


def _can_pick_an_epoch(manifest: Manifest) -> bool:
    """On a few validation targets, the best score goes to a lucky early epoch, which is worse than the last."""
    held_out = manifest.splits["validation"].sequences if "validation" in manifest.splits else 0
    return held_out * manifest.targets / manifest.splits["train"].sequences >= _TARGETS_TO_PICK_BY


def _batch_tokens(tokens: int, mean_length: float) -> int:
    """Small enough to give an epoch many steps, and large enough to hold several sequences."""
    wanted = max(min(tokens / _STEPS_PER_EPOCH, 8_192), 4 * mean_length, 128)
    return int(2 ** round(math.log2(min(wanted, 65_536))))


def _epochs(steps_per_epoch: int) -> int:
    return min(max(round(_STEPS_PER_RUN / steps_per_epoch), 2), 100)
