"""Event rows, gathered into groups and put in order.

Spark only brings each key's rows together. The order within a key is decided here, so it is the same in
prepare, in Spark's predict and in predict without Spark.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkseq.columns import arrays
from sparkseq.columns.arrays import Flags, Ints
from sparkseq.columns.fingerprint import fingerprint
from sparkseq.columns.time import ISO_HELP, ISO_TIME, microseconds
from sparkseq.dataset.recipe import LENGTH_LIMIT, Recipe
from sparkseq.dataset.rows import ROW_NUMBER, Rows
from sparkseq.errors import InputError

_NUMBER = r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$"
_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_OTHER_TIME = rf"(?i)^\d{{1,4}}[/.-]\d\d?[/.-]\d|^\d:\d\d|\d[ -]{_MONTH}|\b{_MONTH}[ .-]+\d|\d ?[ap]m$|^-?\d+,\d+$"


@dataclass(frozen=True)
class Groups:
    """Rows by group. Within a group come its events in order, then any rows that cannot be placed."""

    rows: Rows
    sizes: Ints
    """The rows of each group."""
    lengths: Ints
    """The events of each group: its rows that have a key and a place in the order."""
    null_key: Flags
    tied: Flags
    """For each row, whether `order_by` does not tell it from the one before."""
    surplus: bool = False
    """Whether these are only the rows that a long group shed. The rest of it comes in a later chunk."""


def whole_groups(batches: Iterable[pa.RecordBatch], recipe: Recipe) -> Iterator[Groups]:
    """Cut a stream in which each key's rows are adjacent into chunks of whole groups, in bounded memory."""
    unfinished: list[pa.Table] = []
    for batch in filter(len, batches):
        table = pa.concat_tables([*unfinished, pa.table(batch)])
        last_start = int(np.flatnonzero(_starts_group(Rows(table, recipe)))[-1])
        if last_start:
            yield _order(Rows(table[:last_start], recipe))
        rest = Rows(table[last_start:], recipe)
        if len(rest) > _most_held(recipe):
            rest, surplus = _shed(rest)
            yield surplus
        unfinished = [rest.table]
    if unfinished:
        yield _order(Rows(unfinished[0], recipe))


def too_long(rows: Rows, row: int, length: str) -> InputError:
    recipe = rows.recipe
    if recipe.max_length and recipe.overlong == "error":
        limit, mend = (
            f"data.max_length is {recipe.max_length:,}",
            "Raise it, or set data.overlong to keep_last.",
        )
    else:
        limit = f"the limit is {length_limit(recipe):,}"
        mend = "Set data.max_length, with data.overlong at keep_last or keep_first."
    name = (recipe.group_by or list(recipe.inputs))[0]
    return rows.error(row, name, f"a sequence has {length} tokens and {limit}", mend)


def length_limit(recipe: Recipe) -> float:
    """The length past which a sequence is refused."""
    if recipe.max_length is None:
        return LENGTH_LIMIT
    limits = {"error": recipe.max_length, "split": max(recipe.max_length, LENGTH_LIMIT)}
    return limits.get(recipe.overlong, np.inf)


def _most_held(recipe: Recipe) -> float:
    cuts = recipe.max_length and recipe.overlong.startswith("keep")
    return 2 * (recipe.max_length or 0) + 1_000 if cuts else length_limit(recipe)


def _shed(group: Rows) -> tuple[Rows, Groups]:
    """Part one long group's rows into those that can still matter, and those that cannot."""
    recipe, ordered = group.recipe, _order(group)
    rows, length = ordered.rows, int(ordered.lengths[0])
    if length > length_limit(recipe):
        raise too_long(rows, 0, f"at least {length:,}")
    kept = min(length, recipe.max_length or length) if recipe.overlong.startswith("keep") else length
    first = length - kept if recipe.overlong == "keep_last" else 0
    keep = np.zeros(len(rows), bool)
    keep[first : first + max(kept, 1)] = True
    if recipe.target_column and recipe.target_column.per == "sequence" and recipe.target in rows:
        # The group's label is its last one, and one that differs must survive to be refused.
        labels = rows[recipe.target][:length]
        known = np.flatnonzero(~arrays.missing(labels))
        hashes = fingerprint([labels], length)[known]
        keep[known[-1:]] = keep[known[hashes != hashes[-1:]][-1:]] = True
    dropped = np.flatnonzero(~keep)
    sizes, lengths = np.array([len(dropped)]), np.array([(dropped < length).sum()])
    surplus = Groups(rows.take(dropped), sizes, lengths, ordered.null_key, ordered.tied[dropped], True)
    return rows.take(np.flatnonzero(keep)), surplus


def _starts_group(rows: Rows) -> Flags:
    return _differs([rows[name] for name in rows.recipe.group_by])


def _differs(columns: list[pa.Array]) -> Flags:
    """Whether each row differs from the one before it. Two nulls are alike."""
    differs = np.arange(len(columns[0])) == 0
    for values in columns:
        absent = arrays.missing(values)
        if not absent.all():
            unequal = arrays.to_numpy(pc.not_equal(values[1:], values[:-1]).fill_null(True))
            differs[1:] |= unequal & ~(absent[1:] & absent[:-1])
    return differs


def _order(rows: Rows) -> Groups:
    recipe = rows.recipe
    starts = _starts_group(rows)
    group = np.cumsum(starts) - 1
    null_key = np.any([arrays.missing(rows[name]) for name in recipe.group_by], axis=0)
    unplaced, places = null_key.copy(), []
    for name in recipe.order_by:
        with rows.blaming(name):
            keys = _sort_keys(rows[name])
        unplaced |= np.all([arrays.missing(key) for key in keys], axis=0)
        places += keys
    columns = [pa.array(group), pa.array(unplaced), *places]
    order = _sorted(columns)
    tied = ~_differs([column.take(order) for column in columns]) & ~unplaced[order]
    if tied.any():
        among = np.flatnonzero(tied | np.append(tied[1:], False))
        order[among] = _break_ties(rows.take(order[among]), order[among], np.cumsum(~tied)[among], places)
    sizes = np.bincount(group)
    lengths = np.bincount(group[~unplaced], minlength=len(sizes))
    return Groups(rows.take(order), sizes, lengths, null_key[starts], tied)


def _break_ties(tied: Rows, positions: Ints, runs: Ints, places: list[pa.Array]) -> Ints:
    """Order tied events by a hash of their content, which no partitioning can change.

    The hash takes in the time, or one value would always precede another and a model would learn that.
    The inputs decide first, so that a model sees the same sequence whether the target is there or not.
    """
    recipe, inputs = tied.recipe, []
    for name, column in recipe.inputs.items():
        with tied.blaming(name):
            inputs.append(column.comparable(tied[name]))
    first = fingerprint([place.take(positions) for place in places] + inputs, len(tied))
    target = [tied[recipe.target]] if recipe.target in tied else []
    everything = [tied[name] for name in sorted(set(tied.table.column_names) - {ROW_NUMBER})]
    second, third = (fingerprint([pa.array(first), *columns], len(tied)) for columns in (target, everything))
    return positions[np.lexsort([third, second, first, runs])]


def _sorted(columns: list[pa.Array]) -> Ints:
    table = pa.table(columns, names=[str(i) for i in range(len(columns))])
    order = pc.sort_indices(table, [(name, "ascending") for name in table.column_names])
    return arrays.to_numpy(order).astype(np.int64)


def _sort_keys(values: pa.Array) -> list[pa.Array]:
    """Keys that sort as the values mean: numbers and ISO times in strings by value, and other strings after."""
    if arrays.is_time(values.type):
        values = microseconds(values)
    if not arrays.is_text(values.type):
        return [values, pa.nulls(len(values), pa.large_string())]
    text = pc.utf8_trim_whitespace(values)

    def only(pattern: str) -> pa.Array:
        return pc.if_else(pc.match_substring_regex(text, pattern), text, None)

    times = microseconds(only(ISO_TIME)).cast(pa.float64(), safe=False)
    numbers = pc.coalesce(times, only(_NUMBER).cast(pa.float64()))
    arrays.refuse(
        ~arrays.missing(only(_OTHER_TIME)) & arrays.missing(numbers),
        lambda i: f'"{text[i]}" looks like a time or a number, but would be ordered as text',
        ISO_HELP,
    )
    # A number keeps its text, which orders ids of equal width that are too long for a float to tell apart.
    return [numbers, pc.if_else(times.is_null(), only(r"."), None)]
