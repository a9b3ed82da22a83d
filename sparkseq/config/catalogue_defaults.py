"""The defaults of `next` for a catalogue: a category with many values. docs/recommending.md gives the reasons."""

from sparkseq.columns.category import Category
from sparkseq.config.schema import Config
from sparkseq.config.size_defaults import with_dropout, with_steps
from sparkseq.dataset.manifest import Manifest
from sparkseq.dataset.preprocessor import Preprocessor
from sparkseq.tasks.next.task import NEGATIVES, Next
from sparkseq.tasks.target import Target
from sparkseq.tasks.task import Task
from sparkseq.tasks.task_list import TaskList

_FEWEST_ITEMS = 1_001
_LATER_SHARE = 0.4
_WIDTH, _LR = 64, 0.005


def ranking_metric(tasks: TaskList, preprocessor: Preprocessor) -> str | None:
    """What picks the epoch, where a catalogue leads. Perplexity turns upward while the ranking still improves."""
    leading = tasks if all(task.is_causal for task in tasks) else [tasks[0]]
    catalogues = (task for task in leading if isinstance(task, Next) and _items(task, preprocessor))
    return next((f"{task.metric_prefix}ndcg_at_{task.top_k}" for task in catalogues), None)


def with_catalogue_defaults(config: Config, manifest: Manifest, preprocessor: Preprocessor) -> Config:
    if not ranking_metric(config.task, preprocessor):
        return config
    tasks = [_with_head_defaults(task, _items(task, preprocessor), config) for task in config.task]
    config = config.model_copy(update={"task": config.task.replaced(tasks)})
    if not (config.model.encoder or config.train.warm_start):
        config = config.with_defaults("model", hidden=_WIDTH, residual=True)
        config = config.with_defaults("model", embedding=config.model.hidden)
        if not config.model.cell_options:  # Those would be the usual cell's.
            config = config.with_defaults("model", cell="gru")
    config = with_dropout(config, manifest.targets, few=(100_000, 0.5), many=(2_000_000, 0.2))
    config = with_steps(config, manifest.splits["train"], batch_factor=2.5, steps=3_000, most_epochs=30)
    return config if config.train.warm_start else config.with_defaults("train", lr=_LR)


def _items(task: Task, preprocessor: Preprocessor) -> int:
    """The size of the catalogue that a task predicts, or 0. The words of a text are none."""
    if not isinstance(task, Next) or type(preprocessor.spec.inputs[task.target]) is not Category:
        return 0
    count = len(Target.of(preprocessor, task.target).vocabulary.values)
    return count if count >= _FEWEST_ITEMS else 0


def _with_head_defaults(task: Task, items: int, config: Config) -> Task:
    if not items:
        return task
    defaults: dict[str, object] = {
        "negatives": NEGATIVES if items > 2 * NEGATIVES else 0,
        "later_share": _LATER_SHARE,
    }
    if not config.train.warm_start:  # Its head must fit that model's.
        defaults |= {"share_embeddings": True, "repeats": True}
    return task.model_copy(update={key: value for key, value in defaults.items() if getattr(task, key) is None})
