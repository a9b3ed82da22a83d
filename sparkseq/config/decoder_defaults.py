"""The defaults of `seq2seq` for tokens. docs/tasks.md gives the reasons."""

from sparkseq.config.schema import Config
from sparkseq.config.size_defaults import with_dropout, with_steps
from sparkseq.dataset.manifest import Manifest
from sparkseq.dataset.preprocessor import Preprocessor

_LR, _LAYERS, _BEAM_WIDTH = 0.008, 2, 4
_WIDEST_AT_THAT_LR = 128


def with_decoder_defaults(config: Config, manifest: Manifest, preprocessor: Preprocessor) -> Config:
    (task, target), *_ = config.task.with_targets(preprocessor)
    if not (task.has_decoder and target.has_labels) or config.train.warm_start:
        return config
    if "beam_width" not in task.model_fields_set:
        tasks = config.task.replaced([task.model_copy(update={"beam_width": _BEAM_WIDTH})])
        config = config.model_copy(update={"task": tasks})
    model, split = config.model, manifest.splits["train"]
    if not model.encoder:  # A tree's states must fit the decoder that its author expects.
        config = config.with_defaults("model", layers=_LAYERS)
    if model.hidden <= _WIDEST_AT_THAT_LR and not (model.encoder or model.residual):
        config = config.with_defaults("train", lr=_LR)
    config = with_dropout(config, split.tokens, few=(100_000, 0.3), many=(1_000_000, 0.1))
    return with_steps(config, split, batch_factor=1.6, steps=7_500, most_epochs=40)
