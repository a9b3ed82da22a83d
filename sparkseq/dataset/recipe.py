"""Which columns of a table make a sequence, and the check of a table's schema against that."""

from collections.abc import Sequence
from typing import Literal, Self

import pyarrow as pa

from sparkseq.columns import AnyColumn, arrays
from sparkseq.columns.category import Category
from sparkseq.columns.column import Column
from sparkseq.errors import InputError, suggest
from sparkseq.settings import Settings

Overlong = Literal["keep_last", "keep_first", "split", "error"]

LENGTH_LIMIT = 500_000
"""The most tokens of one sequence that are held in memory, unless `max_length` allows more."""


class Recipe(Settings):
    """Everything in a config that decides what the prepared sequences are."""

    inputs: dict[str, AnyColumn]
    target: str
    target_column: AnyColumn | None = None
    """None where the target is one of the inputs, a token later."""
    reduce: Literal["last"] | None = None
    group_by: list[str] = []  # noqa: RUF012
    order_by: list[str] = []  # noqa: RUF012
    max_length: int | None = None
    overlong: Overlong = "keep_last"
    label_type: str | None = None
    """The Arrow type of a categorical target in the training data, which predictions are given in."""

    @property
    def events(self) -> bool:
        """Whether a row is one event, rather than one sequence."""
        return bool(self.group_by)

    def columns(self, labelled: bool) -> dict[str, Column]:
        """The inputs, then the target if it is wanted and is a column of its own."""
        if labelled and self.target_column:
            return self.inputs | {self.target: self.target_column}
        return dict(self.inputs)

    def names(self, labelled: bool) -> list[str]:
        return list(dict.fromkeys([*self.group_by, *self.order_by, *self.columns(labelled)]))

    def locate(self, available: Sequence[str], labelled: bool, table: str = "the data") -> dict[str, str]:
        """The table's own name for each column that is needed. Letter case and outer spaces may differ."""
        found = {}
        for name in self.names(labelled):
            matches = matching(name, available)
            if not matches:
                hint = suggest(name, available, "Its columns")
                raise InputError(f'{self.key_of(name)}: {table} has no column "{name}".\n{hint}')
            if len(matches) > 1:
                raise InputError(
                    f'{self.key_of(name)}: {table} has {len(matches)} columns named "{name}".\nRename all but one.'
                )
            found[name] = matches[0]
        return found

    def bind(self, schema: pa.Schema, labelled: bool, table: str) -> Self:
        """Check the types of a table's columns, and settle what the config leaves to them."""
        located = self.locate(schema.names, labelled, table)
        dtypes = {name: arrays.widen(schema.field(own).type) for name, own in located.items()}
        for name in self.group_by + self.order_by:
            if pa.types.is_nested(dtypes[name]):
                raise InputError(
                    f'{self.key_of(name)}: "{name}" is {_spell(dtypes[name])} in {table}.\n'
                    "Events are grouped and ordered by single values."
                )
        bound = {name: self._bind(name, column, dtypes[name], table) for name, column in self.columns(labelled).items()}
        inputs = {name: bound[name] for name in self.inputs}
        if all(column.per == "sequence" for column in inputs.values()):
            raise InputError(
                f"inputs: none of them holds a sequence in {table}.\n"
                "If each row is one event, set data.group_by and data.order_by. "
                "If a string holds the sequence, give it the type text."
            )
        if self.target_column is None and inputs[self.target].per == "sequence":
            raise InputError(
                f'task.target: "{self.target}" has one value for a whole sequence, so it has no next token.\n'
                "Predict an input that changes from token to token."
            )
        label_type = self.label_type
        if label_type is None and isinstance(bound.get(self.target), Category):
            label = arrays.innermost(dtypes[self.target])
            textual = arrays.is_text(label) or pa.types.is_null(label)
            label_type = "string" if textual else "double" if pa.types.is_decimal(label) else str(label)
        return self.model_copy(update={"inputs": inputs, "label_type": label_type})

    def _bind(self, name: str, column: Column, dtype: pa.DataType, table: str) -> Column:
        found = f'{self.key_of(name)}: "{name}" is {_spell(dtype)} in {table}'
        is_sequence = not self.events and column.is_sequence(dtype)
        if self.events and name in self.inputs:
            column = column.model_copy(update={"per": "token"})
        elif column.per is None:
            column = column.model_copy(update={"per": "token" if is_sequence else "sequence"})
        unfolds = column.per == "token" and not self.events
        token = dtype.value_type if unfolds and arrays.is_list(dtype) and is_sequence else dtype
        if not column.takes(token):
            mend = "Give it a type that fits, or convert it with {sql: ...} as the source."
            raise InputError(f"{found}, but a {column.type} column takes {column.accepts}.\n{mend}")
        if unfolds and not is_sequence and not pa.types.is_null(dtype):
            raise InputError(
                f"{found}: one value for the row, where one for each token is needed.\n"
                "Use an array column, or `per: sequence`."
            )
        is_bag = arrays.is_list(token) or (column.is_sequence(token) and not unfolds)
        if name == self.target and isinstance(column, Category) and is_bag:
            mend = "With a label for each token, set task.per to token." if not self.events else ""
            raise InputError(f"{found}: several values, where one label is needed.\n{mend}".strip())
        return column

    def key_of(self, name: str) -> str:
        """The config key that names this column."""
        if name in self.inputs:
            return f"inputs.{name}"
        if name == self.target:
            return "task.target"
        return "data.group_by" if name in self.group_by else "data.order_by"


def matching(name: str, available: Sequence[str]) -> list[str]:
    """The exact matches of a column name, or else those that differ only in case and outer spaces."""
    exact = [own for own in available if own == name]
    return exact or [own for own in available if own.strip().casefold() == name.strip().casefold()]


def _spell(dtype: pa.DataType) -> str:
    if arrays.is_list(dtype):
        return f"array<{_spell(dtype.value_type)}>"
    return "string" if arrays.is_text(dtype) else str(dtype)
