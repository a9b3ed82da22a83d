"""The summaries of a history at its moment of prediction. Their order is a stored format, and never changes."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from sparkseq.columns.arrays import Floats
from sparkseq.dataset.history.layout import EVENTS, GAPS, MOMENTS, HistoryLayout
from sparkseq.dataset.history.totals import Totals, fading
from sparkseq.examples.spec import DataSpec

DAY = 86_400e6
_WINDOWS = ("recent", "latest")
"""The names of the half-lives."""


class Summaries(NamedTuple):
    """Some summaries of one input. The timing of the events belongs to the first `order_by` column."""

    input: str
    names: list[str]
    values: Floats
    """(histories, names), with NaN where a history has none."""
    witnesses: Callable[[], tuple[Floats, Floats]]
    """Of the same shape: the position of the event that does most to make each low, or -1; and likewise high."""


@dataclass(frozen=True)
class Summariser:
    """Each statistic is computed for all the signals at once, as (histories, signals)."""

    layout: HistoryLayout
    spec: DataSpec
    totals: Totals
    nows: Floats
    """Each history's moment of prediction."""
    dates: Mapping[str, Floats]
    """The label table's `time` inputs, in microseconds."""

    def summaries(self) -> list[Summaries]:
        found = [self._of_the_timing()]
        for name, width in self.layout.numbers.items():
            for feature, signal in enumerate(self.layout.signals[name]):
                found.append(self._of_a_number(name, f"{name}_{feature}" if width > 1 else name, signal))
        for index, name in enumerate(self.layout.values):
            found += self._of_a_category(name, index)
        return [*found, *self._of_the_times()]

    @cached_property
    def _counts(self) -> Floats:
        return self.totals["count"]

    @cached_property
    def _known(self) -> dict[str, Floats]:
        """NaN where a signal has no value."""
        has_any = self._counts > 0
        fields = ("count", "sum", "low", "high", "first", "last", "first_time", "last_time")
        return {field: np.where(has_any, self.totals[field], np.nan) for field in fields}

    @cached_property
    def _fading(self) -> Floats:
        """(histories, signals, windows): since each signal's last value."""
        return fading(self.nows[:, None] - self.totals["last_time"], self.layout)

    @cached_property
    def _recent_counts(self) -> Floats:
        """(histories, signals, windows)"""
        return self.totals["recent_count"] * self._fading

    @cached_property
    def _means(self) -> Floats:
        return self._bounded(self._known["sum"] / self._known["count"])

    @cached_property
    def _recent_means(self) -> list[Floats]:
        """For each window."""
        means = self.totals["recent_sum"] / np.maximum(self.totals["recent_count"], 1)
        return [self._bounded(means[..., window]) for window in range(len(_WINDOWS))]

    @cached_property
    def _deviations(self) -> Floats:
        squares = np.where(self._counts > 1, self.totals["squares"], np.nan)
        return np.sqrt(squares / self._known["count"]) * (self.totals["low"] < self.totals["high"])

    def _bounded(self, means: Floats) -> Floats:
        """Within the extremes, so that rounding cannot tell one constant history from another."""
        return np.minimum(np.maximum(means, self._known["low"]), self._known["high"])

    def _at(self, field: str, signal: int) -> Floats:
        return np.where(self._counts[:, signal] > 0, self.totals[f"{field}_at"][:, signal], -1)

    def _in_days(self, durations: Floats) -> Floats:
        """Or, where the order is plain numbers, in their own unit."""
        return durations / DAY if self.layout.kind == "times" else durations

    def _age(self, field: str, signal: int) -> Floats:
        return np.maximum(self.nows - self._known[f"{field}_time"][:, signal], 0)

    def _of_the_timing(self) -> Summaries:
        tenure = self._age("first", EVENTS)
        silence = self._age("last", EVENTS)
        gap = self._means[:, GAPS]
        moments = self._known["count"][:, MOMENTS]
        found = {
            "events": self._counts[:, EVENTS],
            "moments": self._counts[:, MOMENTS],
            "events_per_moment": self._counts[:, EVENTS] / moments,
            "moments_per_span": moments / (tenure / self.layout.span + 0.01),
            "since_first": self._in_days(tenure),
            "since_last": self._in_days(silence),
            "gap_mean": self._in_days(gap),
            "gap_deviation": self._in_days(self._deviations[:, GAPS]),
            "gap_max": self._in_days(self._known["high"][:, GAPS]),
            "since_last_in_gaps": silence / np.where(gap > 0, gap, np.nan),
        }
        for name, signal in (("events", EVENTS), ("moments", MOMENTS)):
            for index, window in enumerate(_WINDOWS):
                found[f"{name}_{window}"] = self._recent_counts[:, signal, index]

        def witnesses() -> Floats:
            others = {"since_first": ("first", EVENTS), "gap_max": ("high", GAPS)}
            return _columns(self._at(*others.get(name, ("last", EVENTS))) for name in found)

        return Summaries(self.spec.order_by[0], list(found), _columns(found.values()), _either_way(witnesses))

    def _of_a_number(self, name: str, stem: str, signal: int) -> Summaries:
        known = {field: own[:, signal] for field, own in self._known.items()}
        counts = self._counts[:, signal]
        mean = self._means[:, signal]
        recent, latest = (own[:, signal] for own in self._recent_means)
        recent_sum = self.totals["recent_sum"][:, signal, 0] * self._fading[:, signal, 0]
        # Each with its witness, unless that is the extreme value.
        found: dict[str, tuple[Floats, str | None]] = {
            "sum": (known["sum"], None),
            "mean": (mean, None),
            "deviation": (self._deviations[:, signal], None),
            "min": (known["low"], "low"),
            "max": (known["high"], "high"),
            "first": (known["first"], "first"),
            "last": (known["last"], "last"),
            "recent_sum": (np.where(counts > 0, recent_sum, np.nan), None),
            "recent_mean": (recent, None),
            "latest_mean": (latest, "last"),
            "trend": (np.where(counts > 1, (recent + latest) / 2 - mean, np.nan), "last"),
        }
        if name in self.layout.sparse:  # Otherwise these are those of the events.
            found["count"] = counts, "last"
            found["recent_count"] = self._recent_counts[:, signal, 0], "last"
            found["age"] = self._in_days(self._age("last", signal)), "last"

        def witnesses(extreme: str) -> Floats:
            return _columns(self._at(witness or extreme, signal) for _, witness in found.values())

        names = [f"{stem}_{ending}" for ending in found]
        values = _columns(own for own, _ in found.values())
        return Summaries(name, names, values, lambda: (witnesses("low"), witnesses("high")))

    def _of_a_category(self, name: str, index: int) -> Iterator[Summaries]:
        yield _with_no_witness(name, f"{name}_distinct", self.totals["seen"][:, index].sum(axis=1, dtype=np.float64))
        slots = slice(self.layout.slots[name].start, self.layout.slots[name].stop)
        counts = self.totals["value_count"][:, slots]
        found = {
            "count": counts,
            "share": counts / self._known["count"][:, EVENTS, None],
            "recent_count": self.totals["value_recent"][:, slots] * self._fading[:, EVENTS, :1],
        }

        def witnesses() -> Floats:
            return np.where(counts > 0, self.totals["value_at"][:, slots], -1).repeat(len(found), axis=1)

        names = [f"{name}_{value}_{ending}" for value in self.layout.values[name] for ending in found]
        values = np.stack(list(found.values()), axis=2).reshape(len(counts), len(names))
        yield Summaries(name, names, values, _either_way(witnesses))

    def _of_the_times(self) -> Iterator[Summaries]:
        if self.layout.kind != "times":
            return
        for name in self.layout.times:
            if name != self.spec.order_by[0]:
                (signal,) = self.layout.signals[name]
                ages = self._in_days(self.nows - self._known["last"][:, signal])
                last = self._at("last", signal)
                yield Summaries(name, [f"{name}_age"], ages[:, None], _either_way(last[:, None].copy))
        for name, dates in self.dates.items():
            yield _with_no_witness(name, f"{name}_age", self._in_days(self.nows - dates))


def _columns(each: Iterable[Floats]) -> Floats:
    return np.array(list(each)).T


def _either_way(witnesses: Callable[[], Floats]) -> Callable[[], tuple[Floats, Floats]]:
    return lambda: (witnesses(), witnesses())


def _with_no_witness(input_name: str, name: str, values: Floats) -> Summaries:
    return Summaries(input_name, [name], values[:, None], _either_way(partial(np.full, (len(values), 1), -1.0)))
