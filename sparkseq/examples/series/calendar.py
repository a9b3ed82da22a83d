"""Finding a table's frequency. Each partition counts the gaps between rows in every unit, and the driver chooses."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import NamedTuple, get_args

import numpy as np
import pyarrow as pa

from sparkseq.columns import arrays
from sparkseq.columns.arrays import Ints
from sparkseq.columns.statistics import Statistics
from sparkseq.errors import InputError
from sparkseq.examples.groups import Groups
from sparkseq.examples.ordering import Instants
from sparkseq.examples.series.frequency import Anchors, Frequency, Unit
from sparkseq.examples.series.grid import refuse_repeats
from sparkseq.examples.series.time_axis import Spelling, TimeAxis, spelling_of
from sparkseq.examples.spec import DataSpec

MOST_KEYS = {f"gaps/{unit}": 256 for unit in get_args(Unit)}

_LATEST_ROWS = 256
"""Of each series. The others are checked against the frequency when they are read."""
_FEWEST_ADJACENT = 0.15
"""The share of the gaps that must be one period. Any dates at all lie a whole number of days apart."""
_MISFIT = -1


def count_gaps(groups: Groups, topics: defaultdict[str, Statistics]) -> None:
    spec = groups.rows.spec
    lengths = groups.lengths.clip(max=_LATEST_ROWS)
    rows = arrays.spans(groups.firsts + groups.lengths - lengths, lengths)
    if not len(rows):
        return
    refuse_repeats(groups, np.flatnonzero(groups.tied))
    values = groups.rows[spec.order_by[0]].take(rows)
    follows = np.diff(arrays.owners_of(lengths)) == 0
    with groups.rows.row_context(spec.order_by[0], rows):
        for axis in _axes(values, spec):
            topics["axes"].add(axis.model_dump_json(), len(rows))
            candidates = list(_candidates(axis))
            ticks = {own: own.ticks(values) for own in {frequency.axis for frequency in candidates}}
            for frequency in candidates:
                gaps = _gaps(frequency, ticks[frequency.axis], lengths)
                topics[f"gaps/{frequency.unit}"].count(pa.array(gaps[follows]))
        topics["rows"].add("all", len(rows))
        topics["rows"].add("weeks", _count_weeks(values))


def _axes(values: pa.Array, spec: DataSpec) -> Iterator[TimeAxis]:
    """Numbers that could be times are counted both ways, since other partitions may show that they are not."""
    if Instants.of(values).kind == "times":
        zone = getattr(values.type, "tz", None)
        yield TimeAxis(has_times=True, zone=None if zone in ("UTC", "Etc/UTC", "+00:00") else zone)
        return
    yield TimeAxis(has_times=False)
    spelling: Spelling | None = spec.order_unit or spelling_of(values)
    if spelling:
        yield TimeAxis(has_times=True, spelling=spelling)


def _candidates(axis: TimeAxis) -> Iterator[Frequency]:
    for unit in get_args(Unit):
        if (unit != "step") == axis.has_times:  # Hours go on evenly where a zone's clocks jump.
            yield Frequency(axis=axis.model_copy(update={"zone": None}) if unit == "microsecond" else axis, unit=unit)


def _gaps(frequency: Frequency, ticks: Ints, lengths: Ints) -> Ints:
    anchors = Anchors.of(ticks, lengths, frequency.unit)
    ordinals = frequency.ordinals(ticks, anchors)
    fits = frequency.fits(ticks, ordinals, anchors)
    gaps = np.diff(ordinals)
    return np.where(fits[1:] & fits[:-1] & (gaps > 0), gaps, _MISFIT)


def _count_weeks(values: pa.Array) -> int:
    """Numbers such as 202453, which read as steps would have a gap at each new year."""
    years, weeks = np.divmod(Instants.of(values).values, 100)
    return int(((years >= 1900) & (years < 2100) & (weeks >= 1) & (weeks <= 53)).sum())


class _Fit(NamedTuple):
    frequency: Frequency
    adjacent: int
    """The gaps of one period."""
    holds_all: bool


def choose_frequency(topics: Mapping[str, Statistics], spec: DataSpec) -> Frequency:
    """The one that has the most gaps of a single period, among those that all the rows fit if there are any."""
    name = spec.order_by[0]
    rows = topics["rows"].counts()
    axes = [TimeAxis.model_validate_json(key) for key, count in topics["axes"].counts().items() if count == rows["all"]]
    if not rows:
        raise InputError(f'data.train: no row has both a key and a value of "{name}".\nCheck the columns.')
    if not axes:
        raise InputError(f'data.order_by: "{name}" holds times in some rows, and numbers in others.\nMake them alike.')
    axis = max(axes, key=lambda own: own.has_times)
    if not axis.has_times and rows["weeks"] == rows["all"]:
        raise InputError(
            f'data.order_by: "{name}" seems to hold years and weeks, as 202453 does, which are no even steps.\n'
            "Order by each week's first day, or number the weeks through."
        )
    gaps = {own: topics[f"gaps/{own.unit}"].counts() for own in _candidates(axis)}
    fits = [_fit(own, counts) for own, counts in gaps.items() if counts.keys() - {str(_MISFIT)}]
    if not fits:
        raise InputError(
            "data.train: no series has two rows, so there is nothing to learn from.\n"
            "Check that data.group_by names a series, and not a single row."
        )
    enough = _FEWEST_ADJACENT * max(sum(counts.values()) for counts in gaps.values())
    best = max(fits, key=lambda fit: (fit.holds_all and fit.adjacent >= enough, fit.adjacent))
    return best.frequency.model_copy(update={"is_regular": best.adjacent >= enough})


def _fit(frequency: Frequency, counted: dict[str, int]) -> _Fit:
    """The period is the shortest of the common gaps."""
    counts = {int(gap): count for gap, count in counted.items()}
    gaps = {gap: count for gap, count in counts.items() if gap != _MISFIT}
    stride = min(gap for gap, count in gaps.items() if 2 * count >= max(gaps.values()))
    holds_all = _MISFIT not in counts and all(gap % stride == 0 for gap in gaps)
    return _Fit(frequency.model_copy(update={"stride": stride}), gaps[stride], holds_all)
