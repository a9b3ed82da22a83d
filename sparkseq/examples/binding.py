"""The check of a table's schema against a data spec, and what the schema settles in it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import pyarrow as pa

from sparkseq.columns import arrays
from sparkseq.columns.category import Category
from sparkseq.columns.column import Column
from sparkseq.columns.number import Number
from sparkseq.errors import InputError
from sparkseq.examples.fields import Field
from sparkseq.examples.names import fields_of
from sparkseq.examples.ordering import Instants
from sparkseq.examples.spec import DataSpec
from sparkseq.examples.splits import Cutoff, TimeCutoff, by_column


@dataclass(frozen=True)
class Schema:
    """A table's columns, and what to call the table in an error."""

    fields: pa.Schema
    table: str

    def types(self, spec: DataSpec, names: list[str]) -> dict[str, pa.DataType]:
        located = spec.locate(names, self.fields.names, self.table)
        dtypes = {name: arrays.widen(self.fields.field(own).type) for name, own in located.items()}
        for name in dtypes:
            if name in (*spec.group_by, *spec.order_by, spec.as_of) and pa.types.is_nested(dtypes[name]):
                raise InputError(
                    f'{spec.key_of(name)}: "{name}" is {_spell(dtypes[name])} in {self.table}.\n'
                    "Events are grouped and ordered by single values."
                )
        return dtypes


def bind(
    spec: DataSpec, main: Schema, with_targets: bool, labels: Schema | None = None, cutoffs: Sequence[Cutoff] = ()
) -> DataSpec:
    """Check the types of the columns, and settle what the config leaves to them."""
    dtypes = main.types(spec, spec.names(with_targets))
    answers, answer_types = (labels, labels.types(spec, spec.label_names(with_targets))) if labels else (main, dtypes)
    inputs = {}
    for name in spec.inputs:
        field = spec.stored[name]
        holder, types = (answers, answer_types) if field.table == "labels" else (main, dtypes)
        inputs[name] = _bind(spec, field, types[name], holder.table)
    if not (spec.history or spec.series) and all(field.axis == "sequence" for field in inputs.values()):
        raise InputError(
            f"inputs: none of them holds a sequence in {main.table}.\n"
            "If each row is one event, set data.group_by and data.order_by. "
            "If a string holds the sequence, give it the type text."
        )
    for name in spec.shifted:
        if inputs[name].axis == "sequence":
            raise InputError(
                f'{spec.targets[name].key}: "{name}" has one value for a whole sequence, so it has no next token.\n'
                "Predict an input that changes from token to token."
            )
    for name in inputs:
        if spec.clock_of(name) and not spec.events:
            raise InputError(f"inputs.{name}.clock: it is for event rows.\nAdd the two up with {{sql: ...}}.")
    for cutoff in cutoffs:
        if isinstance(cutoff, TimeCutoff):
            events = Instants.of(pa.nulls(0, dtypes[spec.order_by[0]]))
            cutoff.instant.beside(events, spec.order_unit, cutoff.key, spec.order_by[0])
    for split in by_column(cutoffs):
        dtype = answer_types[split.column]
        if arrays.is_list(dtype) or not Category().takes(dtype):
            raise InputError(
                f'data.{split.split}.column: "{split.column}" is {_spell(dtype)} in {answers.table}.\n'
                f"A split needs a column of {Category.accepts}. To split by time, write {{after: a time}}."
            )

    fields = list(inputs.values())
    for field in spec.fields[len(inputs) :]:
        if field.is_shifted:
            field = _with_label_type(field, spec.inputs[field.name], dtypes[field.name])
        elif with_targets or spec.series:
            field = _bind(spec, field, answer_types[field.name], answers.table)
            field = _with_label_type(field, field.column, answer_types[field.name])
        fields.append(field)
    return replace(spec, fields=fields)


def _with_label_type(field: Field, column: Column | None, dtype: pa.DataType) -> Field:
    if field.label_type or not isinstance(column, Category):
        return field
    label = arrays.innermost(dtype)
    if arrays.is_text(label) or pa.types.is_null(label):
        return replace(field, label_type="string")
    return replace(field, label_type="double" if pa.types.is_decimal(label) else str(label))


def _second_sequence(field: Field, dtype: pa.DataType, table: str) -> Column:
    if not arrays.is_list(dtype):
        raise InputError(
            f'{field.key}: "{field.name}" is {_spell(dtype)} in {table}, where a sequence is needed.\n'
            f"Use an array column or, for a string, write the target as {{column: {field.name}, type: text}}."
        )
    token = dtype.value_type
    is_quantity = pa.types.is_nested(token) or pa.types.is_floating(token) or pa.types.is_decimal(token)
    return Number(per="token") if is_quantity else Category(per="token")


def _bind(spec: DataSpec, field: Field, dtype: pa.DataType, table: str) -> Field:
    name = field.name
    column = field.column or _second_sequence(field, dtype, table)
    found = f'{field.key}: "{name}" is {_spell(dtype)} in {table}'
    row_per_token = spec.events and not field.has_own_length
    is_sequence = not row_per_token and column.is_sequence(dtype)
    if row_per_token and column.per is None:
        column = column.model_copy(update={"per": "token"})
    elif column.per is None:
        column = column.model_copy(update={"per": "token" if is_sequence else "sequence"})
    unfolds = column.per == "token" and not row_per_token
    token = dtype.value_type if unfolds and arrays.is_list(dtype) and is_sequence else dtype
    if not column.takes(token):
        hint = "Give it a type that fits, or convert it with {sql: ...} as the source."
        if fields := fields_of(pa.field(name, dtype)):
            hint = f"Name its fields instead: {', '.join(fields)}."
        raise InputError(f"{found}, but a {column.type} column takes {column.accepts}.\n{hint}")
    if unfolds and not is_sequence and not pa.types.is_null(dtype):
        raise InputError(
            f"{found}: one value for the row, where one for each token is needed.\n"
            "Use an array column, or `per: sequence`."
        )
    is_bag = arrays.is_list(token) or (column.is_sequence(token) and not unfolds)
    is_one_value = not is_bag or (isinstance(column, Number) and field.role == "input")
    if spec.series and (not is_one_value or (field.role == "target" and pa.types.is_nested(token))):
        raise InputError(
            f"{found}: several values, where a forecast takes one.\n"
            "Give it a row for each period. To take a whole string as one value, make it a category."
        )
    if field.is_set and not (is_bag or pa.types.is_null(token)):
        raise InputError(
            f"{found}: one value, where a list of labels is needed.\n"
            f"Use an array column. For labels in one string, such as a,b, read {{sql: ...}} with split({name}, ',').\n"
            "In pandas, convert a list that was saved as text, such as ['a', 'b'], with ast.literal_eval."
        )
    if name in spec.targets and isinstance(column, Category) and is_bag and not field.is_set:
        hint = f"With a label for each token, set {spec.targets[name].section}.per to token."
        hint += " For a set of labels, the task is multilabel."
        if spec.events or field.has_own_length or column.per == "token":
            hint = "Use a column with one value for each token. To take a whole string as one, make it a category."
        raise InputError(f"{found}: several values, where one label is needed.\n{hint}")
    return replace(field, column=column)


def _spell(dtype: pa.DataType) -> str:
    if arrays.is_list(dtype):
        return f"array<{_spell(dtype.value_type)}>"
    return "string" if arrays.is_text(dtype) else str(dtype)
