"""The keys that a config may set, and that have no effect on its job."""

from collections.abc import Iterator

from sparkseq.columns.vocabulary import Vocabulary
from sparkseq.config.schema import Config
from sparkseq.dataset.preprocessor import Preprocessor
from sparkseq.nn import GRUCell, LSTMCell
from sparkseq.nn.cells.names import cell_named
from sparkseq.tasks.next.task import Next
from sparkseq.tasks.seq2seq.task import Seq2seq
from sparkseq.tasks.supervised import Supervised


def unused_keys(config: Config, preprocessor: Preprocessor) -> Iterator[str]:
    """A sentence for each that differs from its default, in a config that is not resolved yet."""
    for key, why in _unused(config, preprocessor):
        yield f"{key} has no effect, because {why}."


def _unused(config: Config, preprocessor: Preprocessor) -> Iterator[tuple[str, str]]:
    model, task, spec = config.model, config.task, preprocessor.spec
    if (model.memory or 1) > 1:
        if config.train.warm_start:
            yield "model.memory", "a warm start takes its weights from another model"
        elif not model.encoder and not issubclass(cell_named(model.cell), LSTMCell | GRUCell):
            yield "model.memory", f"the cell {model.cell} is no LSTM or GRU"
    embeds = task.decodes or any(isinstance(preprocessor.codecs[name], Vocabulary) for name in spec.inputs)
    if model.embedding != type(model).model_fields["embedding"].default and not embeds:
        yield "model.embedding", "no input is a category or a text"
    if isinstance(task, Next) and task.top_k != Next.model_fields["top_k"].default and not spec.label_type:
        yield "task.top_k", f'"{task.target}" is a number'
    if isinstance(task, Supervised) and task.reduce and (spec.label_table or not spec.events):
        yield "task.reduce", "each row has a target of its own"
    if isinstance(task, Seq2seq) and task.target_type and task.target_type.per == "sequence":
        yield "task.target.per", "seq2seq decodes token by token"
