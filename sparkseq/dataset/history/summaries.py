"""The summaries of a history at its moment of prediction. Their order is a stored format, and never changes."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sparkseq.columns.arrays import Floats
from sparkseq.dataset.history.layout import EVENTS, GAPS, MOMENTS, HistoryLayout
from sparkseq.dataset.history.totals import Totals, fading
from sparkseq.examples.spec import DataSpec

_DAY = 86_400e6
_WINDOWS = ("recent", "latest")
"""The names of the half-lives."""


class Summary(NamedTuple):
    input: str
    """What it summarises. The timing of the events belongs to the first `order_by` column."""
    name: str
    values: Floats
    """For each history, and NaN where it has none."""
    if_low: Floats
    """The position of the event that does most to make it low, or -1."""
    if_high: Floats


@dataclass(frozen=True)
class Summariser:
    layout: HistoryLayout
    spec: DataSpec
    totals: Totals
    nows: Floats
    """Each history's moment of prediction."""
    dates: Mapping[str, Floats]
    """The label table's `time` inputs, in microseconds."""

    def summaries(self) -> list[Summary]:
        found = list(self._of_the_timing())
        for name, width in self.layout.numbers.items():
            for feature, signal in enumerate(self.layout.signals[name]):
                found += self._of_a_number(name, f"{name}_{feature}" if width > 1 else name, signal)
        for index, name in enumerate(self.layout.values):
            found += self._of_a_category(name, index)
        return [*found, *self._of_the_times()]

    def _known(self, field: str, signal: int, fewest: int = 1) -> Floats:
        return np.where(self.totals["count"][:, signal] >= fewest, self.totals[field][:, signal], np.nan)

    def _at(self, field: str, signal: int) -> Floats:
        return np.nan_to_num(self._known(f"{field}_at", signal), nan=-1)

    def _in_days(self, durations: Floats) -> Floats:
        """Or, where the order is plain numbers, in their own unit."""
        return durations / _DAY if self.layout.kind == "times" else durations

    def _age(self, field: str, signal: int) -> Floats:
        return (self.nows - self._known(f"{field}_time", signal)).clip(min=0)

    def _faded(self, field: str, signal: int) -> Floats:
        """(histories, windows)"""
        return self.totals[field][:, signal] * fading(self.nows - self.totals["last_time"][:, signal], self.layout)

    def _mean(self, signal: int, means: Floats | None = None) -> Floats:
        """Within the extremes, so that rounding cannot tell one constant history from another."""
        if means is None:
            means = self._known("sum", signal) / self._known("count", signal)
        return means.clip(self._known("low", signal), self._known("high", signal))

    def _deviation(self, signal: int) -> Floats:
        varies = self.totals["low"][:, signal] < self.totals["high"][:, signal]
        return np.sqrt(self._known("squares", signal, fewest=2) / self._known("count", signal)) * varies

    def _of_the_timing(self) -> Iterator[Summary]:
        order, last = self.spec.order_by[0], self._at("last", EVENTS)
        tenure, silence, gap = self._age("first", EVENTS), self._age("last", EVENTS), self._mean(GAPS)
        moments = self._known("count", MOMENTS)
        found = {
            "events": self.totals["count"][:, EVENTS],
            "moments": self.totals["count"][:, MOMENTS],
            "events_per_moment": self.totals["count"][:, EVENTS] / moments,
            "moments_per_span": moments / (tenure / self.layout.span + 0.01),
            "since_first": self._in_days(tenure),
            "since_last": self._in_days(silence),
            "gap_mean": self._in_days(gap),
            "gap_deviation": self._in_days(self._deviation(GAPS)),
            "gap_max": self._in_days(self._known("high", GAPS)),
            "since_last_in_gaps": silence / np.where(gap > 0, gap, np.nan),
        }
        for name, signal in (("events", EVENTS), ("moments", MOMENTS)):
            for window, counts in zip(_WINDOWS, self._faded("recent_count", signal).T, strict=True):
                found[f"{name}_{window}"] = counts
        witnesses = {"since_first": self._at("first", EVENTS), "gap_max": self._at("high", GAPS)}
        for name, values in found.items():
            yield Summary(order, name, values, witnesses.get(name, last), witnesses.get(name, last))

    def _of_a_number(self, name: str, stem: str, signal: int) -> Iterator[Summary]:
        at = {field: self._at(field, signal) for field in ("low", "high", "first", "last")}

        def summary(ending: str, values: Floats, witness: str | None = None) -> Summary:
            return Summary(name, f"{stem}_{ending}", values, at[witness or "low"], at[witness or "high"])

        sums = self._known("sum", signal)
        weights = self.totals["recent_count"][:, signal].clip(min=1)
        recent, latest = (self._mean(signal, own) for own in (self.totals["recent_sum"][:, signal] / weights).T)
        yield summary("sum", sums)
        yield summary("mean", self._mean(signal))
        yield summary("deviation", self._deviation(signal))
        for ending, field in (("min", "low"), ("max", "high"), ("first", "first"), ("last", "last")):
            yield summary(ending, self._known(field, signal), field)
        yield summary("recent_sum", np.where(np.isnan(sums), np.nan, self._faded("recent_sum", signal)[:, 0]))
        yield summary("recent_mean", recent)
        yield summary("latest_mean", latest, "last")
        trend = (recent + latest) / 2 - self._mean(signal)
        yield summary("trend", np.where(self.totals["count"][:, signal] > 1, trend, np.nan), "last")
        if name in self.layout.sparse:  # Otherwise these are those of the events.
            yield summary("count", self.totals["count"][:, signal], "last")
            yield summary("recent_count", self._faded("recent_count", signal)[:, 0], "last")
            yield summary("age", self._in_days(self._age("last", signal)), "last")

    def _of_a_category(self, name: str, index: int) -> Iterator[Summary]:
        marks = self.totals["seen"][:, index].sum(axis=1)
        nowhere = np.full(len(marks), -1.0)
        yield Summary(name, f"{name}_distinct", marks.astype(np.float64), nowhere, nowhere)
        events = self._known("count", EVENTS)
        faded = fading(self.nows - self.totals["last_time"][:, EVENTS], self.layout)[:, 0]
        for value, slot in zip(self.layout.values[name], self.layout.slots[name], strict=True):
            counts = self.totals["value_count"][:, slot]
            last = np.where(counts > 0, self.totals["value_at"][:, slot], -1)
            recent = self.totals["value_recent"][:, slot] * faded
            for ending, values in (("count", counts), ("share", counts / events), ("recent_count", recent)):
                yield Summary(name, f"{name}_{value}_{ending}", values, last, last)

    def _of_the_times(self) -> Iterator[Summary]:
        if self.layout.kind != "times":
            return
        for name in self.layout.times:
            if name != self.spec.order_by[0]:
                (signal,) = self.layout.signals[name]
                last = self._at("last", signal)
                yield Summary(name, f"{name}_age", self._in_days(self.nows - self._known("last", signal)), last, last)
        for name, dates in self.dates.items():
            nowhere = np.full(len(dates), -1.0)
            yield Summary(name, f"{name}_age", self._in_days(self.nows - dates), nowhere, nowhere)
