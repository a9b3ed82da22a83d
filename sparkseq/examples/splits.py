"""The splits, and the cutoffs that hold out a part of a source."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkseq.columns import arrays
from sparkseq.columns.arrays import Flags, Ints
from sparkseq.columns.category import as_text
from sparkseq.examples.ordering import Instants
from sparkseq.examples.rows import Rows

SPLITS = ("train", "validation", "test")
SOURCE = "data source"
"""A forecast's held-out sources carry its series on, so all are read as one table. This column tells them apart."""

_USUAL_TIME = re.compile(
    r"\d{4}-\d\d-\d\d([T ]([01]\d|2[0-3]):\d\d(:\d\d(\.\d{1,9})?)?(Z|[+-]\d\d:[0-5]\d)?)?", re.ASCII
)
"""Python reads these as Arrow does, which takes a millisecond to compile its patterns for one value."""
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


@dataclass(frozen=True)
class TimeCutoff:
    """A split by time: what happens at `at` or later belongs to `split`, up to the next cut."""

    split: str
    at: str | float

    @property
    def key(self) -> str:
        """What names it in an error."""
        return f"data.{self.split}.after"

    @cached_property
    def instant(self) -> Instants:
        if isinstance(self.at, str) and _USUAL_TIME.fullmatch(self.at):
            with suppress(ValueError):
                time = datetime.fromisoformat(self.at)
                since = time.replace(tzinfo=time.tzinfo or UTC) - _EPOCH
                return Instants(np.array([since // timedelta(microseconds=1)], np.float64), "times")
        return Instants.of(arrays.widened(pa.array([self.at])))


@dataclass(frozen=True)
class AsOf(TimeCutoff):
    """One moment of prediction for every example. What happens at it, or later, is not read."""

    is_seen: bool = False
    """Whether the model counts ages from it. One that learned with no `as_of` counts them from the last event."""

    def moments(self, count: int) -> Instants | None:
        """For this many histories."""
        return Instants(self.instant.values.repeat(count), self.instant.kind) if self.is_seen else None

    @property
    def key(self) -> str:
        return "as_of"


@dataclass(frozen=True)
class ColumnCutoff:
    """A split by a column: the rows with one of `values` belong to `split`, unless a later cut takes them too."""

    split: str
    column: str
    values: tuple[str, ...]

    def cells(self, rows: Rows) -> pa.Array:
        """The column as text, which is how categories are compared."""
        with rows.row_context(self.column):
            return as_text(rows[self.column])

    def takes(self, rows: Rows) -> Flags:
        return arrays.to_numpy(pc.is_in(self.cells(rows), value_set=pa.array(self.values, pa.large_string())))


@dataclass(frozen=True)
class ShareCutoff:
    """Of a single series, which has no keys to hold out, or of a forecast: the last events, up to the next cut."""

    split: str
    share: float
    until: "Cutoff | None" = None


@dataclass(frozen=True)
class LastCutoff:
    """Each key's last events, or each series' last periods, up to the next cut."""

    split: str
    count: int
    until: "Cutoff | None" = None


Cutoff = TimeCutoff | ColumnCutoff | ShareCutoff | LastCutoff


def as_of_among(cutoffs: Sequence[Cutoff]) -> AsOf | None:
    return next((cutoff for cutoff in cutoffs if isinstance(cutoff, AsOf)), None)


def by_column(cutoffs: Sequence[Cutoff]) -> list[ColumnCutoff]:
    return [cutoff for cutoff in cutoffs if isinstance(cutoff, ColumnCutoff)]


def column_periods(rows: Rows, cutoffs: Sequence[Cutoff]) -> Ints:
    """For each row, the period that the splits by a column put it in, or 0."""
    periods = np.zeros(len(rows), np.int64)
    for period, cutoff in enumerate(cutoffs, 1):
        if isinstance(cutoff, ColumnCutoff):
            periods[cutoff.takes(rows)] = period
    return periods
