"""Which columns of a table make a sequence."""

import re
import unicodedata
from collections.abc import Sequence
from typing import Literal, Self

import numpy as np

from sparkseq import limits
from sparkseq.columns import AnyColumn, arrays
from sparkseq.columns.column import Column
from sparkseq.columns.weight import Weight
from sparkseq.errors import InputError, suggest
from sparkseq.settings import Settings

Overlong = Literal["keep_last", "keep_first", "split", "error"]


class Recipe(Settings):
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
        return bool(self.group_by)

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

    def columns(self, labelled: bool) -> dict[str, Column]:
        """The inputs, then if they are wanted the target and its weight, where those are columns of their own."""
        columns: dict[str, Column] = dict(self.inputs)
        if labelled and self.target_column:
            columns[self.target] = self.target_column
        if labelled and self.weight and self.weight_column:
            columns[self.weight] = self.weight_column
        return columns

    def is_aligned(self, name: str) -> bool:
        """Whether a column has a value for each token of the input."""
        return self.columns(labelled=True)[name].per == "token" and not (self.decodes and name == self.target)

    def names(self, labelled: bool) -> list[str]:
        """The columns that the table of sequences or of events must have."""
        answers = self._answers() if labelled and not self.label_table else []
        return list(dict.fromkeys([*self.group_by, *self.order_by, *self.inputs, *answers]))

    def label_names(self, labelled: bool) -> list[str]:
        """The columns that the label table must have."""
        answers = self._answers() if labelled else []
        return list(dict.fromkeys([*self.group_by, *filter(None, [self.as_of]), *answers]))

    def _answers(self) -> list[str]:
        return [self.target, *filter(None, [self.weight])]

    def locate(self, names: Sequence[str], available: Sequence[str], table: str = "the data") -> dict[str, str]:
        """A table's own name for each of these columns. Letter case and outer spaces may differ."""
        return {name: locate(name, available, table, self.key_of(name)) for name in names}

    def key_of(self, name: str) -> str:
        """The config key that names this column."""
        if name in self.inputs:
            return f"inputs.{name}"
        keys = {self.as_of: "data.labels.as_of", self.weight: "task.weight", self.target: "task.target"}
        return keys.get(name, "data.group_by" if name in self.group_by else "data.order_by")


def locate(name: str, available: Sequence[str], table: str, key: str) -> str:
    matches = matching(name, available)
    if not matches:
        raise InputError(f'{key}: {table} has no column "{name}".\n{suggest(name, available, "Its columns")}')
    if len(matches) > 1:
        raise InputError(f'{key}: {table} has {len(matches)} columns named "{name}".\nRename all but one.')
    return matches[0]


def matching(name: str, available: Sequence[str]) -> list[str]:
    """The exact matches of a column name, or else those that differ only in case and outer spaces."""
    exact = [own for own in available if own == name]
    return exact or [own for own in available if _folded(own) == _folded(name)]


def _folded(name: str) -> str:
    """A file's first column, if it has no name, is `_c0` to Spark and `Unnamed: 0` to pandas."""
    return re.sub(r"^unnamed: (?=\d+$)", "_c", unicodedata.normalize("NFC", name).strip().casefold())
