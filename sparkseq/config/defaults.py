"""The defaults that depend on the data, and the batch on the kind of device too. None depends on the workers."""

import math

from sparkseq.columns.scale import Scale
from sparkseq.columns.vocabulary import Vocabulary
from sparkseq.config.catalogue_defaults import ranking_metric, with_catalogue_defaults
from sparkseq.config.decoder_defaults import with_decoder_defaults
from sparkseq.config.forecast_defaults import with_forecast_defaults
from sparkseq.config.history_defaults import with_history_defaults
from sparkseq.config.schema import Config, ModelConfig
from sparkseq.dataset.manifest import Manifest
from sparkseq.dataset.plan import Plan
from sparkseq.dataset.preprocessor import Preprocessor
from sparkseq.errors import InputError, suggest
from sparkseq.nn.cells.cell import GatedCell
from sparkseq.nn.cells.names import CELLS

_STEPS_PER_EPOCH = 400
_STEPS_PER_RUN = 2_500
_CPU_BATCH, _LARGEST_BATCH = 8_192, 65_536
_GPU_UNITS = 1 << 26
"""Tokens times units in a step. The backward pass needs about ten numbers of each, so this is under 3 GB."""
_LONGEST_MEMORY = 500
_TARGETS_TO_PICK_BY = 100
_LARGE_VOCABULARY = 8_192


def check_fits(config: Config, preprocessor: Preprocessor) -> None:
    """Refuse the settings that only the data can show to be wrong."""
    metrics = config.task.resolve(preprocessor).metric_names(preprocessor)
    if config.train.metric not in (None, *metrics):
        hint = suggest(str(config.train.metric), metrics, "Its metrics")
        raise InputError(f'train.metric: this task has no metric "{config.train.metric}".\n{hint}')


def resolve(config: Config, manifest: Manifest, preprocessor: Preprocessor, *, on_gpus: bool = False) -> Config:
    """The config with every value filled in. A run stores it, and so keeps its batch wherever it resumes."""
    check_fits(config, preprocessor)
    config = with_history_defaults(config, manifest, preprocessor)
    if manifest.splits["train"].is_shared:
        config = config.with_keys("data", labels_together=True)
    if preprocessor.series:
        config = with_forecast_defaults(config, manifest, preprocessor.series)
    config = with_catalogue_defaults(config, manifest, preprocessor)
    config = with_decoder_defaults(config, manifest, preprocessor)
    train, model = config.train, config.model
    task = config.task.replaced([own.for_new_run() for own in config.task.resolve(preprocessor)])
    split, decoded = manifest.splits["train"], preprocessor.target_lengths.mean if preprocessor.target_lengths else 0
    mean_length = split.mean_length(train.truncate)
    metric = train.metric or ranking_metric(task, preprocessor) or task.metric_names(preprocessor)[0]
    bidirectional = model.bidirectional
    if bidirectional is None and not model.encoder:
        bidirectional = task.looks_ahead(preprocessor.spec.events) and not train.truncate
    most = _gpu_batch(model, bool(bidirectional), preprocessor) if on_gpus else _CPU_BATCH
    batch_tokens = train.batch_tokens or _batch_tokens(split.tokens, mean_length, most)
    epochs = train.epochs or _epochs(
        Plan(split, batch_tokens, train.seed, train.truncate, train.batch_sequences).updates
    )
    # A tree of layers may have initial weights of its author's choosing, and `next` lives on the latest tokens.
    span = 1 if model.encoder or task.causal else min(max(round(mean_length - decoded), 1), _LONGEST_MEMORY)
    memory = model.memory or span
    keep = train.keep or ("best" if train.metric or train.patience or _can_pick_an_epoch(manifest) else "last")
    sparse = _is_worth_sparse(preprocessor) and not train.weight_decay if train.sparse is None else train.sparse
    filled = {"sparse": sparse, "batch_tokens": batch_tokens, "epochs": epochs, "metric": metric, "keep": keep}
    if train.warm_start and train.grow_vocabularies is None:
        filled["grow_vocabularies"] = True
    return config.model_copy(
        update={
            "task": task,
            "model": model.model_copy(update={"bidirectional": bidirectional, "memory": memory}),
            "train": train.model_copy(update=filled),
        }
    )


def _is_worth_sparse(preprocessor: Preprocessor) -> bool:
    codecs = (preprocessor.codecs[name] for name in preprocessor.spec.inputs)
    return any(isinstance(codec, Vocabulary) and len(codec.values) > _LARGE_VOCABULARY for codec in codecs)


def _can_pick_an_epoch(manifest: Manifest) -> bool:
    """On a few validation targets, the best score goes to a lucky early epoch, which is worse than the last."""
    held_out = manifest.splits["validation"].sequences if "validation" in manifest.splits else 0
    return held_out * manifest.targets / manifest.splits["train"].sequences >= _TARGETS_TO_PICK_BY


def _gpu_batch(model: ModelConfig, bidirectional: bool, preprocessor: Preprocessor) -> int:
    """As large as fits, since a GPU waits for Python on less. What other cells and trees need is not known."""
    cell = CELLS.get(model.cell)
    if model.encoder or not (cell and issubclass(cell, GatedCell)):
        return _CPU_BATCH
    codecs = (preprocessor.codecs[name] for name in preprocessor.spec.inputs)
    inputs = sum(codec.width if isinstance(codec, Scale) else model.embedding for codec in codecs)
    units = inputs + model.hidden * model.layers * (2 if bidirectional else 1)
    return max(int(2 ** math.floor(math.log2(_GPU_UNITS / units))), _CPU_BATCH)


def _batch_tokens(tokens: int, mean_length: float, most: int) -> int:
    """Small enough to give an epoch many steps, and large enough to hold several sequences."""
    wanted = max(min(tokens / _STEPS_PER_EPOCH, most), 4 * mean_length, 128)
    return int(2 ** round(math.log2(min(wanted, _LARGEST_BATCH))))


def _epochs(steps_per_epoch: int) -> int:
    return min(max(round(_STEPS_PER_RUN / steps_per_epoch), 2), 100)
