"""One key in one micro-batch of a stream: which of its events are read, which wait, and which are skipped.

Each event comes out exactly once, with a prediction or with the reason why it has none. Times are milliseconds.
"""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np
import pyarrow as pa

from sparkseq.columns import arrays
from sparkseq.columns.arrays import Flags, Ints
from sparkseq.errors import InputError
from sparkseq.examples.ordering import precedes, sort_keys, sorted_by
from sparkseq.examples.rows import RESERVED, Rows
from sparkseq.inference.event_scorer import EventScorer
from sparkseq.inference.key_state import REPLAY, KeyState
from sparkseq.inference.state_table import STATE, model_of

TIME = f"{RESERVED}time__"
"""The events' last column: the time that the watermark follows, or 0 where there is no watermark."""
IS_LATE, SKIP_REASON = "is_late", "skip_reason"
FLAGS = pa.schema([(IS_LATE, pa.bool_()), (SKIP_REASON, pa.string())])
_LATE = "late"


@dataclass(frozen=True)
class StreamSettings:
    columns: list[str]
    """The events' first columns, which the answers keep."""
    expire_after: int | None = None
    """A longer silence ends a key's history."""
    resets_states: bool = False
    """Whether another model's state is forgotten. Otherwise it is refused."""


class KeyStream:
    def __init__(self, scorer: EventScorer, settings: StreamSettings, state: KeyState) -> None:
        self._scorer = scorer
        self._spec = scorer.spec
        self._settings = settings
        self._answers: list[pa.Table] = []
        self.state = state
        if state.saved is not None and model_of(state.saved[STATE][0].as_py()) != scorer.records.model:
            if not settings.resets_states:
                raise InputError(
                    f"the checkpoint has states that another model made.\n{REPLAY} Or set reset_states, and each "
                    "key goes on with an empty history."
                )
            self.state = KeyState(held=state.held)

    def update(self, arrived: pa.Table, watermark: int | None) -> list[pa.Table]:
        """The events that are answered now: their own columns, then the predictions, then the `FLAGS`."""
        self._answers = []
        events = self._usable(arrived, watermark)
        if self.state.held is not None:
            events = pa.concat_tables([_conformed(self.state.held, events.schema), events]).combine_chunks()
        events, moments = self._in_order(self._after_the_last_read(events))

        due = len(events)
        if watermark is not None:  # An event takes along all that come before it in the order, or tie with it.
            last_due = moments[_times(events) < watermark].max(initial=-1)
            due = int(np.searchsorted(moments, last_due, side="right"))
        if due:
            self._read(events[:due], moments[:due])

        self.state = replace(self.state, held=events[due:] if due < len(events) else None)
        if self.state.held is None and watermark is not None and self._has_expired(watermark):
            self.state = KeyState()
        return self._answers

    @property
    def timeout(self) -> int | None:
        """The key needs an `update` when the watermark has passed this time, even if no event arrives."""
        if self.state.held is not None:
            return int(_times(self.state.held).min())
        return self._expiry

    @property
    def _expiry(self) -> int | None:
        if self.state.saved is None or self._settings.expire_after is None:
            return None
        return self.state.last_time + self._settings.expire_after

    def _has_expired(self, time: int) -> bool:
        return self._expiry is not None and self._expiry < time

    def _usable(self, events: pa.Table, watermark: int | None) -> pa.Table:
        """Those that have a key and a place in the order, and are not behind the watermark."""
        if not len(events):
            return events
        no_key = reduce(np.logical_or, map(arrays.missing, Rows(events, self._spec).keys), np.zeros(len(events), bool))
        events = self._without(events, no_key, "null_key")
        events = self._without_refused(events, self._places)
        no_order = arrays.missing(arrays.joined(events[TIME]))
        for keys in self._places(events):
            no_order = no_order | reduce(np.logical_and, map(arrays.missing, keys))
        events = self._without(events, no_order, "null_order")
        return events if watermark is None else self._without(events, _times(events) < watermark, _LATE)

    def _after_the_last_read(self, events: pa.Table) -> pa.Table:
        if self.state.saved is None or not len(events):
            return events
        lasts = self.state.saved.take(np.zeros(len(events), np.int64))
        return self._without(events, ~precedes(self._order(lasts), self._order(events)), _LATE)

    def _in_order(self, events: pa.Table) -> tuple[pa.Table, Ints]:
        """With each one's moment, which those that tie share. The scorer puts these in order, as it does in a table."""
        if len(events) < 2:
            return events, np.arange(len(events))
        events = arrays.take(events, sorted_by([key for keys in self._places(events) for key in keys]))
        order = self._order(events)
        is_later = precedes([values[:-1] for values in order], [values[1:] for values in order])
        return events, np.append(0, is_later.cumsum())

    def _order(self, events: pa.Table) -> list[pa.Array]:
        return list(map(Rows(events, self._spec).order, self._spec.order_by))

    def _places(self, events: pa.Table) -> list[list[pa.Array]]:
        """The sort keys of each `order_by` column."""
        rows, places = Rows(events, self._spec), []
        for name in self._spec.order_by:
            with rows.row_context(name):
                places.append(sort_keys(rows.order(name)))
        return places

    def _read(self, events: pa.Table, moments: Ints) -> None:
        """Answer events that are in order. What cannot be read in one call is read in halves."""
        if moments[0] == moments[-1]:
            self._read_moment(events)
            return
        if moments[-1] - moments[0] < self._scorer.most_moments and not self._may_expire_among(events):
            with suppress(InputError):
                self._advance(events, moments - moments[0])
                return
        half = int(np.searchsorted(moments, (moments[0] + moments[-1]) // 2, side="right"))
        self._read(events[:half], moments[:half])
        self._read(events[half:], moments[half:])

    def _read_moment(self, events: pa.Table) -> None:
        """Events that tie are read in one call, but for any that the model refuses even by themselves."""
        try:
            self._advance(events)
        except InputError as error:
            others = self._without_refused(events, self._predict)
            if len(others) == len(events):
                self._skip(events, _reason(error))
            elif len(others):
                self._read_moment(others)

    def _may_expire_among(self, events: pa.Table) -> bool:
        silence = self._settings.expire_after
        return silence is not None and bool((np.diff(_times(events)) > silence).any())

    def _predict(self, events: pa.Table, moments: Ints | None = None) -> tuple[pa.Table, pa.Table]:
        """Without `moments`, the events all tie."""
        saved = None if self._has_expired(int(_times(events)[0])) else self.state.saved
        moments = np.zeros(len(events), np.int64) if moments is None else moments
        return self._scorer.advance(events, moments, saved, self._settings.columns)

    def _advance(self, events: pa.Table, moments: Ints | None = None) -> None:
        predictions, saved = self._predict(events, moments)
        self.state = replace(self.state, saved=saved, last_time=max(self.state.last_time, int(_times(events).max())))
        self._answer(events, predictions.columns, None)

    def _without(self, events: pa.Table, is_skipped: Flags, reason: str) -> pa.Table:
        if not is_skipped.any():
            return events
        self._skip(events.filter(is_skipped), reason)
        return events.filter(~is_skipped)

    def _without_refused(self, events: pa.Table, attempt: Callable[[pa.Table], object]) -> pa.Table:
        """Skip each event for which `attempt` raises an `InputError`. They are found by halving."""
        try:
            if len(events):
                attempt(events)
        except InputError as error:
            if len(events) == 1:
                self._skip(events, _reason(error))
                return events[:0]
            halves = events[: len(events) // 2], events[len(events) // 2 :]
            return pa.concat_tables([self._without_refused(half, attempt) for half in halves]).combine_chunks()
        return events

    def _skip(self, events: pa.Table, reason: str) -> None:
        nulls = [pa.nulls(len(events), field.type) for field in self._scorer.added(self._settings.columns)]
        self._answer(events, nulls, reason)

    def _answer(self, events: pa.Table, predictions: list[pa.Array], reason: str | None) -> None:
        own = self._settings.columns
        flags = [pa.repeat(reason == _LATE, len(events)), pa.repeat(pa.scalar(reason, pa.string()), len(events))]
        names = [*own, *self._scorer.added(own).names, *(self._scorer.request.prefix + name for name in FLAGS.names)]
        self._answers.append(pa.table([*events.columns[: len(own)], *predictions, *flags], names=names))


def _times(events: pa.Table) -> Ints:
    return events[TIME].to_numpy()


def _reason(error: InputError) -> str:
    """What is wrong, without the words that point to the row."""
    return re.split(r", in (?:row \d+ \(|the row with )|\.\n", str(error))[0]


def _conformed(held: pa.Table, schema: pa.Schema) -> pa.Table:
    """A query may be restarted with other columns than its held events have. A new one is null in those."""
    if held.schema == schema:
        return held
    columns = []
    for field in schema:
        values = held[field.name] if field.name in held.column_names else pa.nulls(len(held), field.type)
        try:
            columns.append(arrays.as_type(values, field.type))
        except pa.ArrowException:
            raise InputError(
                f'the checkpoint holds events in which "{field.name}" is {values.type}, and now it is {field.type}.\n'
                "Cast it to the type that it had, or give it another name."
            ) from None
    return pa.Table.from_arrays(columns, schema=schema)
