"""The check of a table's schema against a recipe, and what the schema settles in it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from sparkseq.columns import arrays
from sparkseq.columns.category import Category
from sparkseq.columns.column import Column
from sparkseq.columns.number import Number
from sparkseq.errors import InputError
from sparkseq.examples.names import fields_of
from sparkseq.examples.ordering import Instants
from sparkseq.examples.spec import Recipe
from sparkseq.examples.splits import AnyCut, Cut


@dataclass(frozen=True)
class Schema:
    """A table's columns, and what to call the table in an error."""

    fields: pa.Schema
    table: str

    def types(self, recipe: Recipe, names: list[str]) -> dict[str, pa.DataType]:
        located = recipe.locate(names, self.fields.names, self.table)
        dtypes = {name: arrays.widen(self.fields.field(own).type) for name, own in located.items()}
        for name in dtypes:
            if name in (*recipe.group_by, *recipe.order_by, recipe.as_of) and pa.types.is_nested(dtypes[name]):
                raise InputError(
                    f'{recipe.key_of(name)}: "{name}" is {_spell(dtypes[name])} in {self.table}.\n'
                    "Events are grouped and ordered by single values."
                )
        return dtypes


def bind(
    recipe: Recipe, main: Schema, labelled: bool, labels: Schema | None = None, cuts: Sequence[AnyCut] = ()
) -> Recipe:
    """Check the types of the columns, and settle what the config leaves to them."""
    dtypes = main.types(recipe, recipe.names(labelled))
    answers, answer_types = (labels, labels.types(recipe, recipe.label_names(labelled))) if labels else (main, dtypes)
    inputs = {name: _bind(recipe, name, column, dtypes[name], main.table) for name, column in recipe.inputs.items()}
    if all(column.per == "sequence" for column in inputs.values()):
        raise InputError(
            f"inputs: none of them holds a sequence in {main.table}.\n"
            "If each row is one event, set data.group_by and data.order_by. "
            "If a string holds the sequence, give it the type text."
        )
    if recipe.predicts_next and inputs[recipe.target].per == "sequence":
        raise InputError(
            f'task.target: "{recipe.target}" has one value for a whole sequence, so it has no next token.\n'
            "Predict an input that changes from token to token."
        )
    for name in inputs:
        if recipe.clock_of(name) and not recipe.events:
            raise InputError(f"inputs.{name}.clock: it is for event rows.\nAdd the two up with {{sql: ...}}.")
    for cut in cuts:
        if isinstance(cut, Cut):
            events = Instants.of(pa.nulls(0, dtypes[recipe.order_by[0]]))
            cut.instant.beside(events, recipe.order_unit, f"data.{cut.split}.after", recipe.order_by[0])

    settled: dict[str, Any] = {"inputs": inputs}
    target = inputs.get(recipe.target)
    if labelled and target is None:
        dtype = answer_types[recipe.target]
        target = recipe.target_column or _second_sequence(recipe.target, dtype, answers.table)
        settled["target_column"] = target = _bind(recipe, recipe.target, target, dtype, answers.table)
    if labelled and recipe.weight and recipe.weight_column:
        dtype = answer_types[recipe.weight]
        settled["weight_column"] = _bind(recipe, recipe.weight, recipe.weight_column, dtype, answers.table)
    if recipe.label_type is None and isinstance(target, Category):
        label = arrays.innermost(answer_types[recipe.target])
        textual = arrays.is_text(label) or pa.types.is_null(label)
        settled["label_type"] = "string" if textual else "double" if pa.types.is_decimal(label) else str(label)
    return recipe.model_copy(update=settled)


def _second_sequence(name: str, dtype: pa.DataType, table: str) -> Column:
    if not arrays.is_list(dtype):
        raise InputError(
            f'task.target: "{name}" is {_spell(dtype)} in {table}, where a sequence is needed.\n'
            f"Use an array column or, for a string, write the target as {{column: {name}, type: text}}."
        )
    token = dtype.value_type
    is_quantity = pa.types.is_nested(token) or pa.types.is_floating(token) or pa.types.is_decimal(token)
    return Number(per="token") if is_quantity else Category(per="token")


def _bind(recipe: Recipe, name: str, column: Column, dtype: pa.DataType, table: str) -> Column:
    found = f'{recipe.key_of(name)}: "{name}" is {_spell(dtype)} in {table}'
    row_per_token = recipe.events and not (recipe.decodes and name == recipe.target)
    is_sequence = not row_per_token and column.is_sequence(dtype)
    if row_per_token and column.per is None:
        column = column.model_copy(update={"per": "token"})
    elif column.per is None:
        column = column.model_copy(update={"per": "token" if is_sequence else "sequence"})
    unfolds = column.per == "token" and not row_per_token
    token = dtype.value_type if unfolds and arrays.is_list(dtype) and is_sequence else dtype
    if not column.takes(token):
        mend = "Give it a type that fits, or convert it with {sql: ...} as the source."
        if fields := fields_of(pa.field(name, dtype)):
            mend = f"Name its fields instead: {', '.join(fields)}."
        raise InputError(f"{found}, but a {column.type} column takes {column.accepts}.\n{mend}")
    if unfolds and not is_sequence and not pa.types.is_null(dtype):
        raise InputError(
            f"{found}: one value for the row, where one for each token is needed.\n"
            "Use an array column, or `per: sequence`."
        )
    is_bag = arrays.is_list(token) or (column.is_sequence(token) and not unfolds)
    if name == recipe.target and isinstance(column, Category) and is_bag:
        mend = "With a label for each token, set task.per to token."
        if recipe.events or recipe.decodes or column.per == "token":
            mend = "Use a column with one value for each token. To take a whole string as one, make it a category."
        raise InputError(f"{found}: several values, where one label is needed.\n{mend}")
    return column


def _spell(dtype: pa.DataType) -> str:
    if arrays.is_list(dtype):
        return f"array<{_spell(dtype.value_type)}>"
    return "string" if arrays.is_text(dtype) else str(dtype)
