"""Examples that are each one split's stretch of a series. They serve to count its rows and its values."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa

from sparkseq.columns import arrays
from sparkseq.columns.arrays import Ints
from sparkseq.examples.examples import ColumnValues, Examples
from sparkseq.examples.groups import Groups
from sparkseq.examples.series.grid import Grid
from sparkseq.examples.spec import DataSpec
from sparkseq.examples.splits import Cutoff
from sparkseq.examples.streams import whole_groups


def read_grids(batches: Iterable[pa.RecordBatch], spec: DataSpec) -> Iterator[Grid]:
    """Of whole series, with nothing held out or cut off."""
    return (Grid(groups) for groups in whole_groups(batches, spec, ()) if len(groups.rows))


def series_examples(groups: Groups, cutoffs: Sequence[Cutoff]) -> Iterator["SeriesRows"]:
    grid = Grid(groups, groups.rows.spec.max_length)
    bounds = [np.zeros(len(grid), np.int64), *grid.bounds(cutoffs)]
    for period in range(len(cutoffs) + 1):
        yield SeriesRows(grid, period, bounds[period], bounds[period + 1])


class SeriesRows(Examples):
    """The rows from the period `begins` to `ends`. Training's also account for the rows that no split has."""

    def __init__(self, grid: Grid, period: int, begins: Ints, ends: Ints) -> None:
        groups = grid.groups
        super().__init__(groups.rows, True, len(grid))
        self.grid, self.begins, self.ends = grid, begins, ends
        self.subjects = self.rows.take(groups.firsts)
        self.periods += period

        if period:  # With nothing to go by, a series' first horizon cannot be forecast.
            scored = np.where(grid.known_before(begins) > 0, begins, np.minimum(begins + grid.horizon, ends))
            self.skipped = {"no_history": self._rows_before(scored) - self._rows_before(begins)}
        else:
            scored = begins
            unplaced = groups.sizes - groups.lengths
            later = groups.lengths - self._rows_before(grid.ends)
            self.skipped = {
                "null_key": unplaced * groups.null_key,
                "null_order": unplaced * ~groups.null_key,
                "overlong": self._rows_before(begins),
                "null_target": later * (grid.ends == 0),
                "future": later * (grid.ends > 0),
            }
        self.firsts = groups.firsts + self._rows_before(scored)
        self.used = self.whole_lengths = self._rows_before(ends) - self._rows_before(scored)
        self.sizes = self.used + sum(self.skipped.values())
        self._make_whole_sequences(self.used > 0)
        for field in self.fields:
            if field.axis == "sequence":
                self._hold(field.name, self.rows, grid.constant_rows(field.name))
            else:
                self.cells[field.name] = ColumnValues(self.rows, groups.values(field.name), self.firsts)

    def _rows_before(self, periods: Ints) -> Ints:
        grid = self.grid
        return np.bincount(grid.owners[grid.periods < periods[grid.owners]], minlength=len(grid))

    @property
    def token_counts(self) -> Ints:
        """In periods, with the missing ones."""
        return (self.ends - self.begins)[self.owners]

    @property
    def positions(self) -> Ints:
        """Of their periods in the grid."""
        return arrays.spans((self.grid.offsets + self.begins)[self.owners], self.token_counts)
