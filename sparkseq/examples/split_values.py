"""The values of a split's column: counted in the first pass, and checked against those that the config names."""

from collections.abc import Callable, Iterator, Mapping, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from sparkseq.errors import InputError, quoted
from sparkseq.examples.rows import Rows
from sparkseq.examples.splits import ColumnCutoff, Cutoff, by_column

MOST_LISTED = 16


def all_topic(split: str) -> str:
    """Of all the column's values. It may have very many, so only the commonest are kept."""
    return f"split_values/{split}"


def _alike_topic(split: str) -> str:
    """Of the values that are held out, or would be but for their case and outer spaces."""
    return f"split_values_alike/{split}"


def to_count(rows: Rows, cutoffs: Sequence[Cutoff]) -> Iterator[tuple[str, pa.Array]]:
    """Topics, each with the values to count under it."""
    for cutoff in by_column(cutoffs):
        cells = cutoff.cells(rows.labels() if rows.spec.label_table else rows)
        wanted = _folded(pa.array(cutoff.values, pa.large_string()))
        yield all_topic(cutoff.split), cells
        yield _alike_topic(cutoff.split), cells.filter(pc.is_in(_folded(cells), value_set=wanted))


def check(cutoffs: Sequence[Cutoff], counts_of: Callable[[str], Mapping[str, int]]) -> None:
    """Refuse a value that no row has, and rows that would train only because they spell a value differently."""
    for cutoff in by_column(cutoffs):
        alike = counts_of(_alike_topic(cutoff.split))
        for value in cutoff.values:
            if value not in alike:
                raise _no_row(cutoff, value, list(counts_of(all_topic(cutoff.split))))
        held_out = {value for other in by_column(cutoffs) if other.column == cutoff.column for value in other.values}
        for value, rows in alike.items():
            if value not in held_out:
                raise InputError(
                    f'data.{cutoff.split}.value: "{cutoff.column}" is {quoted(value)} in {rows:,} of the rows. That '
                    "differs from a held-out value only in case or outer spaces, and those rows would be trained on.\n"
                    f"Mend the column, or set the value to [{', '.join(map(quoted, [*cutoff.values, value]))}]."
                )


def _no_row(cutoff: ColumnCutoff, value: str, found: list[str]) -> InputError:
    listed = ", ".join(map(quoted, found[:MOST_LISTED])) + (", ..." if len(found) > MOST_LISTED else "")
    hint = f"Set it to one of the column's values: {listed}" if found else "The column is empty in every row."
    return InputError(f'data.{cutoff.split}.value: no row has {quoted(value)} in "{cutoff.column}".\n{hint}')


def _folded(text: pa.Array) -> pa.Array:
    return pc.utf8_lower(pc.utf8_trim_whitespace(text))
