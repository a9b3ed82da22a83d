"""A chunk of the user's table, and how to point at one of its rows in an error."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Self

import pyarrow as pa

from sparkseq.columns import arrays
from sparkseq.dataset.recipe import Recipe, matching
from sparkseq.errors import InputError

ROW_NUMBER = "__sparkseq_row__"
"""An optional column with each row's position in its table."""


@dataclass(frozen=True)
class Rows:
    """Rows with all their own columns, of which `recipe`'s are reached by the names that it uses."""

    table: pa.Table
    recipe: Recipe

    def __len__(self) -> int:
        return len(self.table)

    def __getitem__(self, name: str) -> pa.Array:
        return arrays.widened(self.table[self.own_name(name)]).combine_chunks()

    def __contains__(self, name: str) -> bool:
        return bool(matching(name, self.table.column_names))

    def own_name(self, name: str) -> str:
        return matching(name, self.table.column_names)[0]

    def take(self, positions: arrays.Ints) -> Self:
        return type(self)(self.table.take(positions), self.recipe)

    def error(self, row: int, name: str, problem: str, mend: str) -> InputError:
        return InputError(f"{self.recipe.key_of(name)}: {problem}, in {self._describe(row)}.\n{mend}")

    @contextmanager
    def blaming(self, name: str, row_of: arrays.Ints | None = None) -> Iterator[None]:
        """Turn a bad value in column `name` into an error about its row."""
        try:
            yield
        except arrays.BadValue as bad:
            row = bad.position if row_of is None else int(row_of[bad.position])
            raise self.error(row, name, bad.problem, bad.mend) from None

    def _describe(self, row: int) -> str:
        """A distributed table has no row numbers, so a row is named by its keys or its first values."""
        names = [self.own_name(name) for name in self.recipe.group_by + self.recipe.order_by]
        names = names or [name for name in self.table.column_names if name != ROW_NUMBER][:4]
        values = ", ".join(f"{name}={_preview(self.table[name][row].as_py())}" for name in names)
        numbered = ROW_NUMBER in self.table.column_names
        return f"row {self.table[ROW_NUMBER][row]} ({values})" if numbered else f"the row with {values}"


def _preview(value: Any) -> str:
    text = repr(value[:60]) if isinstance(value, str | list) else str(value)
    return text if len(text) <= 60 else f"{text[:57]}..."
