"""A chunk of the user's table, and how to point at one of its rows in an error."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from dataclasses import field as attribute
from functools import cached_property
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkseq.columns import arrays, clock, keys
from sparkseq.columns.fingerprint import fingerprint
from sparkseq.columns.hashing import Hashes
from sparkseq.columns.time import Time
from sparkseq.errors import InputError
from sparkseq.examples.names import Names, names_of
from sparkseq.examples.spec import DataSpec

RESERVED = "__sparkseq_"
"""How the names of the columns that sparkseq adds on the way begin."""
ROW_NUMBER = f"{RESERVED}row__"
"""An optional column with each row's position in its table."""
IS_LABEL, LABEL_PREFIX = f"{RESERVED}is_label__", f"{RESERVED}label__"
"""Among event rows, a label row has its keys, a true in `IS_LABEL`, and all its own columns under this prefix."""
KEY_PREFIX = f"{RESERVED}key__"
"""Where events and labels give a key different types, its one spelling is in a column with this prefix."""


@dataclass(frozen=True)
class Rows:
    """Rows with all their own columns, of which `spec`'s are reached by the names that it uses."""

    table: pa.Table
    spec: DataSpec
    _columns: dict[str, pa.Array] = attribute(init=False, compare=False, repr=False, default_factory=dict)

    def __len__(self) -> int:
        return len(self.table)

    def __getitem__(self, name: str) -> pa.Array:
        if name not in self._columns:
            self._columns[name] = arrays.joined(arrays.widened(self.table.column(self.own_name(name))))
        return self._columns[name]

    def __contains__(self, name: str) -> bool:
        return bool(self._names.matching(name))

    @cached_property
    def _names(self) -> Names:
        return names_of(tuple(self.table.schema.names))

    @property
    def keys(self) -> list[pa.Array]:
        """What tells the groups apart."""
        return [self[KEY_PREFIX + name if KEY_PREFIX + name in self else name] for name in self.spec.group_by]

    def spelled_key(self, name: str, other: pa.DataType) -> pa.Array:
        with self.row_context(name):
            return keys.spelled(self[name], other)

    def cells(self, name: str) -> pa.Array:
        """A column as the model reads it: a date with its clock, or at midnight where that is empty."""
        own_clock = self.spec.clock_of(name)
        if own_clock is None:
            return self[name]
        clocks = self[own_clock]
        read = clock.since_midnight(clocks)
        with self.row_context(own_clock):
            unread = arrays.missing(read) & ~arrays.missing(clocks)
            arrays.refuse(unread, lambda i: f'"{clocks[i]}" is not a time of day', "Write it as 13:45 or 1:45 PM.")
        with self.row_context(name):
            return pc.add(self.spec.inputs[name].comparable(self[name]), read.fill_null(0)).cast(pa.timestamp("us"))

    def target_hashes(self, name: str) -> Hashes:
        """Equal in the rows that have the same value of a target. The order within a set does not count."""
        field = self.spec.targets[name]
        values = self[name]
        if field.is_set and field.column:
            with self.row_context(name):
                values = arrays.as_sets(field.column.comparable(values))
        return fingerprint([values], len(self))

    def order(self, name: str) -> pa.Array:
        """An `order_by` column. Numbers that an input reads as times are times here too."""
        column = self.spec.inputs.get(name)
        values = self[name]
        if not (isinstance(column, Time) and arrays.is_numeric(values.type)):
            return values
        with self.row_context(name):
            return column.comparable(values).cast(pa.timestamp("us"))

    @property
    def own_columns(self) -> list[str]:
        return [name for name in self.table.column_names if not name.startswith(RESERVED)]

    @property
    def is_label(self) -> arrays.Flags:
        return ~arrays.missing(self[IS_LABEL]) if self.spec.label_table else np.zeros(len(self), bool)

    def labels(self) -> Self:
        """These label rows as they were in their own table."""
        own = [index for index, name in enumerate(self.table.column_names) if name.startswith(LABEL_PREFIX)]
        table = self.table.select(own)
        names = [name.removeprefix(LABEL_PREFIX) for name in table.column_names]
        return type(self)(table.rename_columns(names), self.spec)

    def own_name(self, name: str) -> str:
        return self._names.matching(name)[0]

    def take(self, positions: arrays.Ints) -> Self:
        table = arrays.take(self.table, positions)
        return self if table is self.table else type(self)(table, self.spec)

    def error(self, row: int, name: str, problem: str, hint: str, key: str | None = None) -> InputError:
        return InputError(f"{key or self.spec.key_of(name)}: {problem}, in {self._describe(row)}.\n{hint}")

    def too_long(self, row: int, length: str) -> InputError:
        spec = self.spec
        if spec.max_length and spec.overlong == "error":
            limit = f"data.max_length is {spec.max_length:,}"
            hint = "Raise it, or set data.overlong to keep_last."
        else:
            limit = f"the limit is {spec.length_limit:,}"
            hint = "Set data.max_length: higher to allow it, or lower, with data.overlong at keep_last, to cut it."
        name = (spec.group_by or list(spec.inputs))[0]
        return self.error(row, name, f"a sequence has {length} tokens and {limit}", hint)

    @contextmanager
    def row_context(self, name: str, row_of: arrays.Ints | None = None) -> Iterator[None]:
        """Turn a bad value in column `name` into an error about its row."""
        try:
            yield
        except arrays.BadValue as bad:
            row = bad.position if row_of is None else int(row_of[bad.position])
            raise self.error(row, name, bad.problem, bad.hint) from None

    def _describe(self, row: int) -> str:
        """A distributed table has no row numbers, so a row is named by its keys or its first values."""
        naming = [*self.spec.group_by, *self.spec.order_by, self.spec.as_of]
        names = list(dict.fromkeys(self.own_name(name) for name in naming if name and name in self))
        names = names or self.own_columns[:4]
        values = ", ".join(
            f"{name}={_preview(self.table[self.table.column_names.index(name)][row].as_py())}" for name in names
        )
        numbered = ROW_NUMBER in self.table.column_names
        return f"row {self.table[ROW_NUMBER][row]} ({values})" if numbered else f"the row with {values}"


def _preview(value: Any) -> str:
    text = repr(value[:60]) if isinstance(value, str | list) else str(value)
    return text if len(text) <= 60 else f"{text[:57]}..."
