"""Which columns of a table make a sequence."""

from collections.abc import Sequence
from typing import Literal, Self

import numpy as np

from sparkseq import limits
from sparkseq.columns import AnyColumn, arrays
from sparkseq.columns.column import Column
from sparkseq.columns.epoch import Unit
from sparkseq.columns.time import Time
from sparkseq.columns.weight import Weight
from sparkseq.examples.names import Names
from sparkseq.settings import Settings

Overlong = Literal["keep_last", "keep_first", "split", "error"]


class DataSpec(Settings):
    """Everything in a config that decides what the prepared sequences are."""

    inputs: dict[str, AnyColumn]
    target: str
    target_column: AnyColumn | None = None
    """None where the target is one of the inputs, a token later, or is left to the table to settle."""
    reduce: Literal["last"] | None = None
    group_by: list[str] = []  # noqa: RUF012
    order_by: list[str] = []  # noqa: RUF012
    max_length: int | None = None
    overlong: Overlong = "keep_last"
    label_type: str | None = None
    """The Arrow type of a categorical target in the training data, which predictions are given in."""
    decodes: bool = False
    """Whether the target is a second sequence, of a length of its own."""
    weight: str | None = None
    weight_column: Weight | None = None
    label_table: bool = False
    """Whether the target and the weight are in a table of their own, whose rows are the examples."""
    as_of: str | None = None

    @property
    def events(self) -> bool:
        """Whether a row is one event, rather than one sequence."""
        return bool(self.order_by)

    @property
    def order_unit(self) -> Unit | None:
        """Of the first `order_by` column, where an input gives it one."""
        column = self.inputs.get(self.order_by[0])
        return column.unit if isinstance(column, Time) else None

    @property
    def predicts_next(self) -> bool:
        return self.target in self.inputs

    @property
    def shortens(self) -> bool:
        """Whether `max_length` leaves tokens out."""
        return bool(self.max_length) and self.overlong.startswith("keep")

    @property
    def keeps_last(self) -> bool:
        return self.overlong != "keep_first"

    @property
    def length_limit(self) -> float:
        """The length past which a sequence is refused."""
        if self.max_length is None:
            return limits.TOKENS
        return {"error": self.max_length, "split": self.most_held}.get(self.overlong, np.inf)

    @property
    def most_held(self) -> int:
        """The tokens of a sequence that is not cut."""
        return max(self.max_length or 0, limits.TOKENS)

    def kept(self, lengths: arrays.Ints) -> arrays.Ints:
        """How many tokens `max_length` leaves of sequences of these lengths."""
        return lengths.clip(max=self.max_length) if self.max_length and self.shortens else lengths

    def unweighted(self) -> Self:
        """For rows that are only scored: weights shape the training, and no metric."""
        return self.model_copy(update={"weight": None, "weight_column": None})

    def columns(self, with_targets: bool) -> dict[str, Column]:
        """The inputs, then if they are wanted the target and its weight, where those are columns of their own."""
        columns: dict[str, Column] = dict(self.inputs)
        if with_targets and self.target_column:
            columns[self.target] = self.target_column
        if with_targets and self.weight and self.weight_column:
            columns[self.weight] = self.weight_column
        return columns

    def is_aligned(self, name: str) -> bool:
        """Whether a column has a value for each token of the input."""
        column = self.column(name)
        return column is not None and column.per == "token" and not (self.decodes and name == self.target)

    def column(self, name: str) -> Column | None:
        """One of `columns`."""
        return self.inputs.get(name) or {self.weight: self.weight_column, self.target: self.target_column}.get(name)

    def clock_of(self, name: str) -> str | None:
        """The column with the time of day that goes with a `time` input."""
        column = self.inputs.get(name)
        return column.clock if isinstance(column, Time) else None

    def names(self, with_targets: bool) -> list[str]:
        """The columns that the table of sequences or of events must have."""
        answers = self._answers() if with_targets and not self.label_table else []
        clocks = filter(None, map(self.clock_of, self.inputs))
        return list(dict.fromkeys([*self.group_by, *self.order_by, *self.inputs, *clocks, *answers]))

    def label_names(self, with_targets: bool) -> list[str]:
        """The columns that the label table must have."""
        answers = self._answers() if with_targets else []
        return list(dict.fromkeys([*self.group_by, *filter(None, [self.as_of]), *answers]))

    def _answers(self) -> list[str]:
        return [self.target, *filter(None, [self.weight])]

    def locate(self, names: Sequence[str], available: Sequence[str], table: str = "the data") -> dict[str, str]:
        """A table's own name for each of these columns. Letter case and outer spaces may differ."""
        columns = Names(available)
        return {name: columns.locate(name, table, self.key_of(name)) for name in names}

    def key_of(self, name: str) -> str:
        """The config key that names this column."""
        if name in self.inputs:
            return f"inputs.{name}"
        keys = {self.as_of: "data.labels.as_of", self.weight: "task.weight", self.target: "task.target"}
        if name in keys:
            return keys[name]
        if name in self.group_by:
            return "data.group_by"
        dated = [own for own in self.inputs if self.clock_of(own) == name and name not in self.order_by]
        return f"inputs.{dated[0]}.clock" if dated else "data.order_by"


def matching(name: str, available: Sequence[str]) -> list[str]:
    """The exact matches of a column name, or else those that differ only in case and outer spaces."""
    return Names(available).matching(name)
