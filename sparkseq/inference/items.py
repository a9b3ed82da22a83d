"""The values that `next` chooses among: those that a request allows, and their vectors."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa
import torch
from torch import Tensor

from sparkseq.columns import arrays
from sparkseq.columns.category import Category, as_text
from sparkseq.columns.vocabulary import FIRST_ID, UNSEEN
from sparkseq.errors import InputError, quoted, suggest
from sparkseq.examples import tables
from sparkseq.examples.spec import matching
from sparkseq.model.network import Network
from sparkseq.tasks.next.label_head import NextLabel
from sparkseq.tasks.target import Target
from sparkseq.tasks.task import Task
from sparkseq.tasks.task_list import TaskList


def label_heads(network: Network, key: str) -> list[tuple[Task, NextLabel]]:
    """Raises, for what `key` asks, if there are none."""
    found = [(task, head) for task in network.tasks if isinstance(head := network.heads[task.name], NextLabel)]
    if not found:
        raise InputError(f"{key}: it is for a model that predicts the next value of a category.\nLeave it out.")
    return found


def allowed_table(tasks: TaskList, given: Any) -> pa.Table | None:
    """From a table, or from plain values, which then have no column name."""
    if given is None:
        return None
    if isinstance(given, pd.DataFrame | pa.Table | pa.RecordBatch):
        return tables.to_arrow(given, [task.target for task in tasks], "allowed")
    if isinstance(given, str | bytes | Mapping) or not hasattr(given, "__iter__"):
        raise InputError(f"allowed: expected a list of values or a table, got a {type(given).__name__}.")
    try:
        return pa.table(
            {"": given if isinstance(given, pa.Array | pa.ChunkedArray) else pa.array(list(given), from_pandas=True)}
        )
    except pa.ArrowException as error:
        raise InputError(f"allowed: its values are not of one type: {error}") from None


@dataclass(frozen=True)
class Allowed:
    by_target: dict[str, Tensor]
    """Whether each label may be predicted. An end always may."""
    warnings: list[str]

    @classmethod
    def of(cls, network: Network, table: pa.Table | None) -> Self:
        allowed = cls({}, [])
        if table is not None:
            for name, column in allowed_columns(network, table.column_names).items():
                allowed._add(Target.of(network.preprocessor, name), table[column].combine_chunks())
        return allowed

    def _add(self, target: Target, values: pa.Array) -> None:
        values = arrays.widened(values)
        if arrays.is_list(values.type) or not Category().takes(values.type):
            raise InputError(f"allowed: expected {Category.accepts}, one in each row, got {values.type}.")
        try:
            texts = as_text(values).drop_null().unique()
        except arrays.BadValue as bad:
            raise InputError(f"allowed: {bad.problem}.") from None
        ids = arrays.to_numpy(target.vocabulary.encode(texts))
        unseen = texts.filter(ids == UNSEEN)
        if len(unseen) == len(texts):
            what = (
                f"training saw none of its {len(texts):,} value(s), such as {quoted(texts[0].as_py())}"
                if len(texts)
                else "it is empty"
            )
            example = quoted(target.vocabulary.values[0])
            raise InputError(
                f'allowed: {what}, so nothing could be predicted.\nList values of "{target.name}", such as {example}.'
            )
        if len(unseen):
            self.warnings.append(
                f'training never saw {len(unseen):,} of the {len(texts):,} allowed values of "{target.name}", such as '
                f"{quoted(unseen[0].as_py())}. They cannot be predicted."
            )
        is_allowed = np.zeros(len(target.vocabulary.values), bool)
        is_allowed[ids[ids != UNSEEN] - FIRST_ID] = True
        is_allowed[-1] |= bool(target.field.end)
        self.by_target[target.name] = torch.from_numpy(is_allowed)


def allowed_columns(network: Network, columns: list[str]) -> dict[str, str]:
    """The column of each target that a table of allowed values limits."""
    targets = [task.target for task, _ in label_heads(network, "allowed")]
    if columns == [""] and len(targets) == 1:
        return {targets[0]: ""}
    if found := {name: own[0] for name in targets if (own := matching(name, columns))}:
        return found
    hint = "Give a table with that column." if columns == [""] else suggest(targets[0], columns, "Its columns")
    raise InputError(f"allowed: it has no column {' or '.join(map(quoted, targets))}.\n{hint}")


def item_vectors(network: Network, name: str | None) -> pa.Table:
    heads = {task.target: head for task, head in label_heads(network, "vectors")}
    if name is None and len(heads) == 1:
        (name,) = heads
    if name not in heads:
        problem = "this model predicts several categories" if name is None else f'this model does not predict "{name}"'
        raise InputError(f"target: {problem}.\nName one of them: {', '.join(heads)}")
    target = Target.of(network.preprocessor, name)
    table = pa.table([target.labels, as_vectors(heads[name].item_vectors())], names=[name, "vector"])
    return table[:-1] if target.field.end else table


def as_vectors(rows: Tensor) -> pa.Array:
    vectors = rows.float().cpu().numpy()
    return arrays.nest(pa.array(vectors.ravel()), np.full(len(vectors), vectors.shape[1]))
