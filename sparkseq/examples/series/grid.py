"""Each key's rows laid out by period. A period that has no row keeps its place, and is missing."""

import re
from collections.abc import Sequence
from functools import cached_property

import numpy as np
import pyarrow as pa

from sparkseq import limits
from sparkseq.columns import arrays
from sparkseq.columns.arrays import Flags, Floats, Ints
from sparkseq.columns.fingerprint import fingerprint
from sparkseq.columns.scale import numbers_of
from sparkseq.errors import InputError
from sparkseq.examples.groups import Groups
from sparkseq.examples.series.frequency import Anchors
from sparkseq.examples.splits import SOURCE, ColumnCutoff, Cutoff, LastCutoff, TimeCutoff

_FEWEST_EVEN_GAPS = 8
"""This many wide gaps of one size, and no others, show a series to have a frequency of its own."""
_MONTHS_VARY = 31 / 28
_ORDER = "data.order_by"


def refuse_repeats(groups: Groups, rows: Ints) -> None:
    """`rows` are those that have the period of the row before."""
    if len(rows):
        spec = groups.rows.spec
        hint = f"If they are different series, add what tells them apart to data.group_by. Or {_summing(groups)}"
        if SOURCE in groups.rows and len(groups.rows[SOURCE][rows[0] - 1 : rows[0] + 1].unique()) > 1:
            hint = "A held-out source carries the training series on, so leave the training rows out of it."
        elif _is_in_the_small_hours(groups.rows[spec.order_by[0]][int(rows[0])]):
            hint += "\nIf the clocks went back that night, give the times their zone, as with tz_localize, or use UTC."
        raise groups.rows.error(int(rows[0]), spec.order_by[0], "a series has two rows for one period", hint, _ORDER)


def _is_in_the_small_hours(time: pa.Scalar) -> bool:
    return bool(re.search(r"[ T]0[123]:\d\d(:\d\d)?$", str(time)))


def _summing(groups: Groups, truncated: bool = False) -> str:
    spec = groups.rows.spec
    *keys, order, target = (f"`{name}`" for name in (*spec.group_by, *spec.order_by, *spec.targets))
    period = f"date_trunc('day', {order}) AS {order}" if truncated else order
    query = f"SELECT {', '.join([*keys, period])}, sum({target}) AS {target} FROM ... GROUP BY ALL"
    grouper = f"pd.Grouper(key={spec.order_by[0]!r}, freq='D')" if truncated else repr(spec.order_by[0])
    return (
        f'sum them up: with {{sql: "{query}"}} as the source, or in pandas with '
        f"frame.groupby([{', '.join([*map(repr, spec.group_by), grouper])}])[{next(iter(spec.targets))!r}].sum()"
        ".reset_index()."
    )


class Grid:
    """A chunk of series. Each begins at its first row, which is period 0. What is by period lies end to end."""

    def __init__(self, groups: Groups, most_periods: int | None = None) -> None:
        """With `most_periods`, a series begins no earlier than that before its end."""
        self.groups = groups
        self.spec = groups.rows.spec
        assert self.spec.series
        assert self.spec.series.frequency
        self.horizon = self.spec.series.horizon
        self.frequency = self.spec.series.frequency

        # For each row that has a key and a time:
        self.rows = arrays.spans(groups.firsts, groups.lengths)
        self.owners = arrays.owners_of(groups.lengths)
        self._order = groups.rows[self.spec.order_by[0]].take(self.rows)
        with groups.rows.row_context(self.spec.order_by[0], self.rows):
            self._ticks = self.frequency.axis.ticks(self._order)
        self._anchors = Anchors.of(self._ticks, groups.lengths, self.frequency.unit)
        self._ordinals = self.frequency.ordinals(self._ticks, self._anchors)
        self._check_is_regular()
        (target,) = self.spec.targets
        with groups.rows.row_context(target, self.rows):
            values = numbers_of(groups.rows[target].take(self.rows))

        self._last_rows = np.cumsum(groups.lengths) - 1
        starts = self._ordinals[arrays.starts_of(groups.lengths)[self.owners]]
        self.periods = (self._ordinals - starts) // self.frequency.stride
        """Negative for a row that is cut off."""
        is_known = ~np.isnan(values)
        if most_periods:
            self.periods -= (self._after_last(is_known) - most_periods).clip(min=0)[self.owners]

        # For each series:
        self.lengths = self._after_last(np.ones(len(self.rows), bool))
        self.ends = self._after_last(is_known)
        """The period after its last known target."""
        self._check_lengths()
        self.offsets = arrays.starts_of(self.lengths)

        # For each period:
        is_kept = self.periods >= 0
        positions = (self.offsets[self.owners] + self.periods)[is_kept]
        self.row_at = np.full(self.lengths.sum(), -1)
        self.row_at[positions] = self.rows[is_kept]
        self.values: Floats = np.full(len(self.row_at), np.nan)
        self.values[positions] = values[is_kept]

    def __len__(self) -> int:
        return len(self.lengths)

    def _after_last(self, chosen: Flags) -> Ints:
        """For each series, the period after the last of these rows."""
        ends = np.zeros(len(self.groups.lengths), np.int64)
        np.maximum.at(ends, self.owners[chosen], self.periods[chosen] + 1)
        return ends

    def _check_is_regular(self) -> None:
        frequency = self.frequency
        follows = np.diff(self.owners, prepend=-1) == 0
        refuse_repeats(self.groups, np.flatnonzero(self.groups.tied))
        gaps = np.diff(self._ordinals, prepend=0)
        is_uneven = gaps % frequency.stride != 0 if frequency.is_regular else gaps != frequency.stride
        is_off = ~frequency.fits(self._ticks, self._ordinals, self._anchors) | (follows & is_uneven)
        if is_off.any():
            row = int(is_off.argmax())
            before = f" after {self._order[row - 1]}" if follows[row] else ""
            problem = f"the commonest gap is {frequency}, which does not fit {self._order[row]}{before}"
            summing = _summing(self.groups, frequency.axis.has_times)
            hint = f"Mend the times, or round them if they only jitter. If the rows are single events, {summing}"
            if frequency.unit == "business_day" and not np.is_busday(self._ticks[row].astype("M8[us]").astype("M8[D]")):
                hint = "That is on a weekend, and the series are of business days. Leave such rows out."
            raise self._error(row, f"the times have no regular frequency: {problem}", hint)
        refuse_repeats(self.groups, self.rows[follows & (gaps == 0)])

        narrowest, widest = np.full(len(self.groups.lengths), np.inf), np.zeros(len(self.groups.lengths))
        np.minimum.at(narrowest, self.owners[follows], gaps[follows] / frequency.stride)
        np.maximum.at(widest, self.owners[follows], gaps[follows] / frequency.stride)
        is_slower = (self.groups.lengths > _FEWEST_EVEN_GAPS) & (narrowest > 1) & (widest <= _MONTHS_VARY * narrowest)
        if is_slower.any():
            row = int(is_slower[self.owners].argmax())
            problem = f"a period is {frequency}, but this series goes from {self._order[row]} to {self._order[row + 1]}"
            hint = "A model serves one frequency. Sum the series up to the same one, or train a model for each."
            raise self._error(row, f"{problem}, and on like that", hint)

    def _check_lengths(self) -> None:
        if not self.spec.max_length and (too_long := self.lengths > limits.TOKENS).any():
            raise self._error(
                int(too_long[self.owners].argmax()),
                f"a series spans {self.lengths[too_long][0]:,} periods of {self.frequency}, and the limit is "
                f"{limits.TOKENS:,}",
                "Check its first and last times. Or set data.max_length, and that many of the latest are kept.",
            )

    def _error(self, row: int, problem: str, hint: str) -> InputError:
        return self.groups.rows.error(int(self.rows[row]), self.spec.order_by[0], problem, hint, _ORDER)

    @cached_property
    def first_ordinals(self) -> Ints:
        """Of each series' period 0."""
        firsts = np.zeros(len(self), np.int64)
        firsts[self.owners] = self._ordinals - self.periods * self.frequency.stride
        return firsts

    def known_before(self, periods: Ints) -> Ints:
        """For each series, how many targets it has before this period."""
        known = np.append(0, np.cumsum(~np.isnan(self.values)))
        return known[self.offsets + periods.clip(0, self.lengths)] - known[self.offsets]

    def constant_rows(self, name: str) -> Ints:
        """For each series, a row with its one value of this input, or -1. Other rows may leave it empty."""
        cells = self.groups.rows.cells(name).take(self.rows)
        has_value = np.flatnonzero(~arrays.missing(cells))
        holders = np.full(len(self), -1)
        np.maximum.at(holders, self.owners[has_value], has_value)
        hashes = fingerprint([cells], len(cells))
        if len(varying := has_value[hashes[has_value] != hashes[holders[self.owners[has_value]]]]):
            problem = "it is marked per: sequence, and differs from a later row of its series"
            raise self.groups.rows.error(int(self.rows[varying[0]]), name, problem, "Remove per: it changes over time.")
        return np.append(self.rows, -1)[holders]

    def rows_of(self, series: Ints, periods: Ints) -> Ints:
        """-1 for a period that has none."""
        is_inside = (periods >= 0) & (periods < self.lengths[series])
        return np.where(is_inside, self.row_at[np.where(is_inside, self.offsets[series] + periods, 0)], -1)

    def times(self, series: Ints, periods: Ints) -> pa.Array:
        """The `order_by` values of any periods. Where a row has the period, they are its own."""
        rows = self.rows_of(series, periods)
        like = self._order.take(self._last_rows[series])
        made = self.frequency.axis.values(self._ticks_at(series, periods), like)
        order = pa.concat_arrays([self.groups.rows[self.spec.order_by[0]], made])
        return order.take(np.where(rows < 0, len(self.groups.rows) + np.arange(len(rows)), rows))

    def _ticks_at(self, series: Ints, periods: Ints) -> Ints:
        """At the time of day of each series' last row."""
        last = self._last_rows[series]
        anchors = self._anchors.take(last)
        ordinals = self.first_ordinals[series] + periods * self.frequency.stride
        drift = self._ticks[last] - self.frequency.ticks(self._ordinals[last], anchors)
        return self.frequency.ticks(ordinals, anchors) + drift

    def period_from(self, cutoff: TimeCutoff) -> Ints:
        """For each series, its first period at or after this time. It may lie before its rows, or after them."""
        axis = self.frequency.axis
        series = np.flatnonzero(self.lengths)
        try:
            (instant,) = axis.ticks(arrays.widened(pa.array([cutoff.at])))
        except arrays.BadValue as bad:
            raise InputError(f"{cutoff.key}: {bad.problem}.\n{bad.hint}") from None
        nearest = self.frequency.ordinals(np.full(len(series), instant), self._anchors.take(self._last_rows[series]))
        near = (nearest - self.first_ordinals[series]) // self.frequency.stride + np.arange(-2, 3)[:, None]
        periods = np.zeros(len(self), np.int64)
        periods[series] = near[0] + sum(axis.instants(self._ticks_at(series, own)) < instant for own in near)
        return periods

    def bounds(self, cutoffs: Sequence[Cutoff]) -> list[Ints]:
        """The period at which each series' training ends, and then each held-out split."""
        bounds = [self.ends]
        for cutoff in reversed(cutoffs):
            bounds.insert(0, self._begin_of(cutoff, bounds[0]).clip(0, bounds[0]))
        return bounds

    def _begin_of(self, cutoff: Cutoff, ends: Ints) -> Ints:
        if isinstance(cutoff, TimeCutoff):
            return self.period_from(cutoff)
        if isinstance(cutoff, ColumnCutoff):
            before = self.groups.before_cutoff(cutoff)
            first = np.append(self.periods, 0)[arrays.starts_of(self.groups.lengths) + before]
            return np.where(before < self.groups.lengths, first, ends)
        if isinstance(cutoff, LastCutoff):  # A short series keeps a horizon to learn from, or half of itself.
            return np.maximum(ends - cutoff.count, np.minimum(self.horizon, (ends + 1) // 2))
        return ends - np.round(cutoff.share * self.ends).astype(np.int64)
