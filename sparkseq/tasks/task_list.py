"""A config's `task`: one task, or a list of named tasks on one encoder. A lone task is a list of one."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, Self

from pydantic import (
    ConfigDict,
    RootModel,
    SerializerFunctionWrapHandler,
    TypeAdapter,
    model_serializer,
    model_validator,
)

from sparkseq.columns.column import Column
from sparkseq.dataset.preprocessor import Inherit, Preprocessor
from sparkseq.dataset.statistics import DatasetStatistics
from sparkseq.errors import InputError
from sparkseq.examples.fields import Field
from sparkseq.examples.spec import DataSpec, matching
from sparkseq.settings import by_type
from sparkseq.tasks.forecast.task import Forecast
from sparkseq.tasks.metrics.names import BASELINE, without_cutoff
from sparkseq.tasks.metrics.sums import Metrics
from sparkseq.tasks.registry import TASKS, AnyTask
from sparkseq.tasks.target import Target
from sparkseq.tasks.task import Task


class TaskList(RootModel[list[AnyTask]]):
    model_config = ConfigDict(frozen=True)

    @model_validator(mode="before")
    @classmethod
    def _from_config(cls, given: Any) -> Any:
        if (
            isinstance(given, dict)
            and given
            and "type" not in given
            and all(isinstance(own, dict) for own in given.values())
        ):
            raise ValueError(
                "several tasks are a list, not a mapping.\nWrite [{name: intent, type: ...}, {name: ...}]."
            )
        if not isinstance(given, list | tuple):
            return [by_type(given, TASKS)]
        if not given:
            raise ValueError("the list is empty.\nGive at least one task.")
        by_name: dict[str, Any] = {}
        for number, task in enumerate(given, 1):
            name = task.get("name") if isinstance(task, dict) else getattr(task, "name", None)
            if not isinstance(name, str):
                raise ValueError(f"task {number} of the list has no name.\nGive each one, as in {{name: intent, ...}}.")
            if matching(name, list(by_name)):
                raise ValueError(
                    f'two tasks are named "{name}", so their metrics and columns would clash.\nRename one of them.'
                )
            by_name[name] = task
        # As a mapping, so that an error in a task is reported under its name.
        return list(TypeAdapter(dict[str, AnyTask]).validate_python(by_name).values())

    @model_serializer(mode="wrap")
    def _as_in_a_config(self, dump: SerializerFunctionWrapHandler) -> Any:
        tasks = dump(self)
        return tasks if self.are_named else tasks[0]

    def __iter__(self) -> Iterator[Task]:  # type: ignore[override]
        return iter(self.root)

    def __len__(self) -> int:
        return len(self.root)

    def __getitem__(self, index: int) -> Task:
        return self.root[index]

    def replaced(self, tasks: list[Task]) -> Self:
        return self.model_copy(update={"root": tasks})

    @property
    def are_named(self) -> bool:
        return self[0].name is not None

    @property
    def causal(self) -> Task | None:
        """A task for which the encoder must never see later tokens."""
        return next((task for task in self if task.is_causal), None)

    @property
    def forecast(self) -> Forecast | None:
        return next((task for task in self if isinstance(task, Forecast)), None)

    @property
    def has_decoder(self) -> bool:
        return any(task.has_decoder for task in self)

    @property
    def read_only_the_pooled(self) -> bool:
        """Whether each learns a target of its own from one vector for the whole sequence."""
        return all(task.takes_histories and task.fields() for task in self)

    @property
    def learns_per_token(self) -> bool:
        return all(task.learns_per_token for task in self)

    @property
    def _loss_weights(self) -> list[float]:
        return [task.loss_weight for task in self] if len(self) > 1 else [1.0]

    def loss_scales(self, preprocessor: Preprocessor) -> list[float]:
        """The factor of each task's summed loss.

        Training divides the total by the first task's targets in a step. A task with ten times as many targets gets a
        tenth of the factor, so that each task's term is its own mean loss, times its weight.
        """
        ratios = [preprocessor.target_ratios.get(task.target, 1) for task in self]
        return [weight / ratio for weight, ratio in zip(self._loss_weights, ratios, strict=True)]

    def gradient_deviation(self, preprocessor: Preprocessor) -> float:
        """Of the weighted sum of the losses."""
        pairs = zip(self._loss_weights, self.with_targets(preprocessor), strict=True)
        return math.hypot(*(weight * task.gradient_deviation(target) for weight, (task, target) in pairs))

    def looks_ahead(self, events: bool) -> bool:
        return all(task.looks_ahead(events) for task in self)

    def check(self, inputs: dict[str, Column], bidirectional: bool | None) -> None:
        """Raise a ValueError for a task that cannot work, or for tasks that cannot share an encoder."""
        for task in self:
            task.check(inputs, bidirectional)
            if not task.target and len(self) > 1:
                raise ValueError(
                    f"{task.section}: {task.type} cannot share an encoder, because it reads slices of the sequences.\n"
                    "Train it in a run of its own. Another run can warm-start from that."
                )
        if self.forecast and self.are_named:
            raise ValueError(
                f"{self.forecast.section}: forecast cannot be in a list of tasks, because it reads windows of series.\n"
                "Train it in a run of its own, with no name."
            )
        earlier: dict[str, Field] = {}
        for task in self:
            for field in task.fields():
                if field.has_own_length and len(self) > 1:
                    raise ValueError(
                        f"{task.section}: {task.type} cannot share an encoder, because its batches are bucketed by "
                        "its target's length too.\nTrain it in a run of its own. Another run can warm-start from that."
                    )
                for name in matching(field.name, list(earlier)):
                    other = earlier[name]
                    if "target" in (field.role, other.role):
                        raise ValueError(
                            f'{field.key}: "{field.name}" is also {other.key}, and a column is encoded in one way.\n'
                            "If it is meant to be both, copy it under another name with {sql: ...}."
                        )
                earlier[field.name] = field

    def fields(self) -> list[Field]:
        """The targets, then the weights. Tasks that name the same weight column share one field."""
        declared = [field for task in self for field in task.fields()]
        weights: dict[str, Field] = {}
        for field in declared:
            if field.role == "weight":
                weights[field.name] = _shared(weights[field.name], field) if field.name in weights else field
        return [*(field for field in declared if field.role == "target"), *weights.values()]

    def paired_inputs(self, spec: DataSpec) -> dict[str, str]:
        """The `pairs` for `DatasetStatistics`."""
        return {task.target: name for task in self if (name := task.paired_input(spec))}

    def fit_preprocessor(self, statistics: DatasetStatistics, inherit: Inherit = dict) -> Preprocessor:
        """With each target checked by its task, and with the task's baseline."""
        for task in self:
            if statistics.known_targets().get(task.target) == 0:
                raise InputError(
                    f'{task.section}.target: the training split has no value of "{task.target}" to learn from.\n'
                    "Check that it is not all null and, for next, that sequences have more than one token."
                )
        preprocessor = Preprocessor.fit(statistics, inherit)
        baselines = {}
        for task, target in self.with_targets(preprocessor):
            task.check_data(target)
            if baseline := task.fit_baseline(statistics, preprocessor):
                baselines[task.target] = baseline
        return replace(preprocessor, baselines=baselines)

    def with_targets(self, preprocessor: Preprocessor) -> list[tuple[Task, Target]]:
        return [(task, Target.of(preprocessor, task.target)) for task in self]

    def resolve(self, preprocessor: Preprocessor) -> Self:
        return self.replaced([task.resolve(target) for task, target in self.with_targets(preprocessor)])

    def metric_names(self, preprocessor: Preprocessor) -> list[str]:
        """The metrics that can pick the best epoch. The first does by default."""
        names = []
        for task, target in self.with_targets(preprocessor):
            own = task.metric_names(target)
            if undeclared := set(map(without_cutoff, own)) - {*task.higher_is_better, *task.lower_is_better}:
                raise TypeError(f"{type(task).__name__} must list {undeclared} in higher_is_better or lower_is_better.")
            names += [task.metric_prefix + name for name in [*own, "loss"]]
        if len(self) > 1 and all(task.is_causal for task in self):  # They are the parts of one event, so none leads.
            return ["loss", *names]
        return [*names, "loss"] if self.are_named else names

    def joined_metrics(self, by_task: list[Metrics]) -> Metrics:
        """Each task's under its name, and as `loss` the weighted sum of those losses that have a value."""
        joined: Metrics = {}
        for task, metrics in zip(self, by_task, strict=True):
            joined |= {task.metric_prefix + name: value for name, value in metrics.items()}
        if self.are_named:
            for name in ("loss", f"{BASELINE}loss"):
                losses = zip(self._loss_weights, (joined[task.metric_prefix + name] for task in self), strict=True)
                known = [weight * loss for weight, loss in losses if loss is not None]
                joined[name] = sum(known) if known else None
        return joined

    def labels(self, preprocessor: Preprocessor) -> Any:
        """A categorical target's labels, or None. For named tasks, a dict of those by name."""
        pairs = self.with_targets(preprocessor)
        labels = {task.name: target.labels.to_pylist() if target.has_labels else None for task, target in pairs}
        return labels if self.are_named else labels[None]


def _shared(first: Field, second: Field) -> Field:
    """One weight for a whole sequence also serves a task with a target at each token, and not the reverse."""
    column = second.column if second.axis == "sequence" else first.column
    return replace(first, column=column, weighs=first.weighs + second.weighs)
