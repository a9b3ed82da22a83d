"""The data spec: which columns of a table make an example, and how its rows are grouped, ordered and cut."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from dataclasses import field as attribute
from functools import cached_property
from typing import Any, Literal, Self

from sparkseq import limits
from sparkseq.columns import arrays
from sparkseq.columns.column import Column
from sparkseq.columns.epoch import Unit
from sparkseq.columns.time import Time
from sparkseq.errors import InputError, suggest
from sparkseq.examples.fields import Field
from sparkseq.examples.names import names_of
from sparkseq.examples.series.frequency import Frequency
from sparkseq.settings import Settings

Overlong = Literal["keep_last", "keep_first", "split", "error"]


class HistorySpec(Settings):
    """An example is read as summaries of all its events, and its latest moments. It is stored, so its keys stay."""

    window: int
    """The most moments that the encoder reads."""
    merges: bool
    """Whether the events of one moment are one token."""


class SeriesSpec(Settings):
    """An example is a series with a regular frequency, to be forecast. It is stored, so its keys stay."""

    horizon: int
    season: int | None = None
    context: int | None = None
    frequency: Frequency | None = None
    """Prepare finds it, and then whichever of the two above the config leaves open."""


@dataclass(frozen=True)
class DataSpec:
    """Everything in a config that decides what the prepared sequences are."""

    fields: list[Field]
    """The inputs, then the targets, then the weights."""
    group_by: list[str]
    order_by: list[str]
    max_length: int | None
    overlong: Overlong
    label_table: bool
    """Whether the examples are the rows of a second table, each with its key's events."""
    as_of: str | None
    history: HistorySpec | None = None
    series: SeriesSpec | None = None
    split_columns: dict[str, str] = attribute(default_factory=dict, compare=False)
    """The columns that say which rows are held out, each with its config key. Only prepare has them: they are
    never stored, so a model does not ask for them."""
    reads_prefixes: bool = attribute(default=False, compare=False)
    """Whether the model can answer for any prefix of a sequence as it reads the whole. It is never stored."""

    @cached_property
    def inputs(self) -> dict[str, Column]:
        return {field.name: field.column for field in self.fields if field.role == "input" and field.column}

    @cached_property
    def label_inputs(self) -> list[str]:
        """The inputs that training took from the label table."""
        return [name for name, column in self.inputs.items() if column.table == "labels"]

    @cached_property
    def known_ahead(self) -> list[str]:
        """A series' inputs are of this kind and the next two. Its `order_by` column is the calendar, and of none."""
        return [name for name in self._by_period if self.inputs[name].known_ahead]

    @cached_property
    def past_only(self) -> list[str]:
        return [name for name in self._by_period if not self.inputs[name].known_ahead]

    @cached_property
    def constants(self) -> list[str]:
        return [name for name, column in self.inputs.items() if column.per == "sequence"]

    @property
    def _by_period(self) -> list[str]:
        return [name for name in self.inputs if name not in self.constants and not matching(name, self.order_by)]

    def with_series(self, **found: Any) -> Self:
        assert self.series
        return replace(self, series=self.series.model_copy(update=found))

    @cached_property
    def targets(self) -> dict[str, Field]:
        return {field.name: field for field in self.fields if field.role == "target"}

    @cached_property
    def stored(self) -> dict[str, Field]:
        """The fields that are read from a column of their own, in the order in which a shard holds them."""
        return {field.name: field for field in self.fields if not field.is_shifted}

    @cached_property
    def shifted(self) -> list[str]:
        """The inputs that are targets too, one token later."""
        return [field.name for field in self.fields if field.is_shifted]

    @cached_property
    def has_end(self) -> bool:
        """Whether a target has a label for a sequence's end."""
        return any(field.end for field in self.fields)

    @cached_property
    def second_sequence(self) -> str | None:
        """The one field that may have a length of its own."""
        return next((field.name for field in self.fields if field.axis == "own"), None)

    @property
    def events(self) -> bool:
        """Whether a row is one event, rather than one sequence."""
        return bool(self.order_by)

    @property
    def shares_sequences(self) -> bool:
        """Whether label rows whose events begin alike share one sequence. Their own inputs would set them apart."""
        is_in_pieces = bool(self.max_length) and self.overlong == "split"
        return self.reads_prefixes and self.label_table and not (self.history or self.label_inputs or is_in_pieces)

    @property
    def order_unit(self) -> Unit | None:
        """Of the first `order_by` column, where an input gives it one."""
        column = self.inputs.get(self.order_by[0])
        return column.unit if isinstance(column, Time) else None

    @property
    def shortens(self) -> bool:
        """Whether `max_length` leaves tokens out. Summaries are of all the events, and a series is cut by periods."""
        return bool(self.max_length) and self.overlong.startswith("keep") and not (self.history or self.series)

    @property
    def keeps_last(self) -> bool:
        return self.overlong != "keep_first"

    @property
    def length_limit(self) -> float:
        """The length past which a sequence is refused."""
        if self.max_length is None:
            return limits.TOKENS
        if self.overlong == "error":
            return self.max_length
        return self.most_held if self.overlong == "split" else math.inf

    @property
    def most_held(self) -> int:
        """The tokens of a sequence that is not cut."""
        return max(self.max_length or 0, limits.TOKENS)

    def kept(self, lengths: arrays.Ints) -> arrays.Ints:
        """How many tokens `max_length` leaves of sequences of these lengths."""
        return lengths.clip(max=self.max_length) if self.max_length and self.shortens else lengths

    def unweighted(self) -> Self:
        """For rows that are only scored: weights shape the training, and no metric."""
        return replace(self, fields=[field for field in self.fields if field.role != "weight"])

    def with_label_table(self, label_table: bool) -> Self:
        """A label table holds the targets, their weights and its own inputs. Without one, the main table does."""
        table: Literal["main", "labels"] = "labels" if label_table else "main"

        def moves(field: Field) -> bool:
            return field.name in self.label_inputs if field.role == "input" else not field.is_shifted

        fields = [replace(field, table=table) if moves(field) else field for field in self.fields]
        return replace(self, fields=fields, label_table=label_table)

    def read(self, with_targets: bool) -> list[Field]:
        """The stored fields: all of them or, for rows that are only predicted, the inputs and a forecast's target."""
        return [field for field in self.stored.values() if with_targets or field.role == "input" or self.series]

    def columns(self, with_targets: bool) -> dict[str, Column]:
        return {field.name: field.column for field in self.read(with_targets) if field.column}

    def column(self, name: str) -> Column | None:
        return self.stored[name].column if name in self.stored else None

    def is_aligned(self, name: str) -> bool:
        """Whether a column has a value for each token of the input."""
        return name in self.stored and self.stored[name].axis == "token"

    def clock_of(self, name: str) -> str | None:
        """The column with the time of day that goes with a `time` input."""
        column = self.inputs.get(name)
        return column.clock if isinstance(column, Time) else None

    def names(self, with_targets: bool) -> list[str]:
        """The columns that the table of sequences or of events must have."""
        own = self._read_from("main", with_targets)
        splits = self.split_columns if with_targets and not self.label_table else {}
        return list(dict.fromkeys([*self.group_by, *self.order_by, *own, *splits]))

    def label_names(self, with_targets: bool) -> list[str]:
        """The columns that the label table must have."""
        own = self._read_from("labels", with_targets)
        splits = self.split_columns if with_targets else {}
        return list(dict.fromkeys([*self.group_by, *filter(None, [self.as_of]), *own, *splits]))

    def _read_from(self, table: str, with_targets: bool) -> list[str]:
        """The inputs, their clocks, and then the other fields."""
        names = [field.name for field in self.read(with_targets) if field.table == table]
        inputs = [name for name in names if name in self.inputs]
        return [*inputs, *filter(None, map(self.clock_of, inputs)), *names[len(inputs) :]]

    def locate(self, names: Sequence[str], available: Sequence[str], table: str = "the data") -> dict[str, str]:
        """A table's own name for each of these columns. Letter case and outer spaces may differ."""
        columns = names_of(tuple(available))
        for name in names:
            if self.label_table:
                if self.only_splits(name) and not columns.matching(name):
                    raise InputError(
                        f'{self.key_of(name)}: {table} has no column "{name}".\n'
                        "With a label table, its rows are what is held out, so the column must be there and not only "
                        f"in the events. {suggest(name, available, 'Its columns')}"
                    )
            elif name in self.label_inputs and set(columns.matching(name)) <= set(self.inputs) - {name}:
                raise InputError(
                    f'inputs.{name}: this model reads "{name}" from a label table, and {table} has no such column.\n'
                    "Pass a label table with it: --labels, or labels= in Python. Or add it to each key's events."
                )
        return {name: columns.locate(name, table, self.key_of(name)) for name in names}

    def only_splits(self, name: str) -> bool:
        """Whether a column is read for nothing but to say which rows are held out."""
        return name in self.split_columns and name not in (*self.group_by, *self.order_by, self.as_of)

    def key_of(self, name: str) -> str:
        """The config key that names this column."""
        if name in self.stored:
            return self.stored[name].key
        if self.only_splits(name):
            return self.split_columns[name]
        if name == self.as_of:
            return "data.labels.as_of"
        if name in self.group_by:
            return "data.group_by"
        dated = [own for own in self.inputs if self.clock_of(own) == name and name not in self.order_by]
        return f"inputs.{dated[0]}.clock" if dated else "data.order_by"


def matching(name: str, available: Sequence[str]) -> list[str]:
    """The exact matches of a column name, or else those that differ only in case and outer spaces."""
    return names_of(tuple(available)).matching(name)
