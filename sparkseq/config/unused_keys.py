"""The keys that a config may set, and that have no effect on its job."""

from collections.abc import Iterator

from sparkseq.columns.vocabulary import Vocabulary
from sparkseq.config.schema import Config
from sparkseq.dataset.preprocessor import Preprocessor
from sparkseq.nn import GRUCell, LSTMCell, MinGRUCell
from sparkseq.nn.cells.names import cell_named


def unused_keys(config: Config, preprocessor: Preprocessor) -> Iterator[str]:
    """A sentence for each that differs from its default, in a config that is not resolved yet."""
    for key, why in _unused(config, preprocessor):
        yield f"{key} has no effect, because {why}."


def _unused(config: Config, preprocessor: Preprocessor) -> Iterator[tuple[str, str]]:
    model = config.model
    spec = preprocessor.spec
    if (model.memory or 1) > 1:
        if config.train.warm_start:
            yield "model.memory", "a warm start takes its weights from another model"
        elif not model.encoder and not issubclass(cell_named(model.cell), LSTMCell | GRUCell | MinGRUCell):
            yield "model.memory", f"the cell {model.cell} is no LSTM or GRU"
    embeds = config.task.has_decoder or any(isinstance(preprocessor.codecs[name], Vocabulary) for name in spec.inputs)
    if model.embedding != type(model).model_fields["embedding"].default and not embeds:
        yield "model.embedding", "no input is a category or a text"
    if not spec.history:
        if not config.data.merge_moments:
            yield "data.merge_moments", "there are no summaries"
    elif not spec.targets:
        for name in spec.inputs:
            if not spec.is_aligned(name):
                yield f"inputs.{name}", "an embedding is of the events alone"
    for key in ("members", "sparsity", "noise"):
        if getattr(model, key) is not None and not preprocessor.has_members:
            yield f"model.{key}", "the model reads no summaries"
    for key in ("windows", "refit_epochs"):
        if getattr(config.train, key) and not spec.series:
            yield f"train.{key}", "the task is no forecast"
    if config.train.refit_epochs and spec.series and not config.data.validation:
        yield "train.refit_epochs", "no period is held out for validation"
    for task, target in config.task.with_targets(preprocessor):
        for key, why in task.unused_keys(target, spec):
            yield f"{task.section}.{key}", why
        if task.loss_weight != 1 and len(config.task) == 1:
            yield f"{task.section}.loss_weight", "there is no other task"
