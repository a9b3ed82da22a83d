"""When a history's events happened, which of them share a moment, and the moment of prediction."""

from dataclasses import dataclass

import numpy as np

from sparkseq.columns.time import Time
from sparkseq.dataset.preprocessor import Preprocessor
from sparkseq.errors import InputError
from sparkseq.export.columns import Columns
from sparkseq.export.functions import concat, nan_to_zero
from sparkseq.export.graph import Value
from sparkseq.export.order import check_order, gives_the_order
from sparkseq.export.state import STATE_IN, State

AS_OF = "as_of"


@dataclass(frozen=True)
class Timeline:
    """Each is (events, 1), but for the last two, which are (1, 1)."""

    times: Value
    gaps: Value
    """Since the event before. NaN for a history's first."""
    begins_a_moment: Value
    now: Value
    has_events: Value
    """In this call or in the state."""


def moment_columns(preprocessor: Preprocessor) -> list[str]:
    """The `order_by` columns on which the events of one moment tie."""
    assert preprocessor.history
    return preprocessor.spec.order_by[: 1 if preprocessor.history.kind == "times" else None]


def read_timeline(preprocessor: Preprocessor, columns: Columns, state: State) -> Timeline:
    """It adds the inputs that it needs to `columns`, and leaves only the events before `as_of` there."""
    spec, order = preprocessor.spec, preprocessor.spec.order_by[0]
    _add_inputs(preprocessor, columns)
    length = check_order(order, columns.numbers[order], state, then=columns.length)
    last_time = state.recall([[np.nan]])
    if spec.as_of:
        length = _count_before(columns.numbers[AS_OF], columns.numbers[order], last_time, length, state)
    columns.keep_between(length.like([0]), length)

    names = moment_columns(preprocessor)
    places = concat([columns.numbers[name] for name in names], axis=1)
    earlier = state.before_each(places, np.full((1, len(names)), np.nan))
    begins_a_moment = ~places.equals(earlier)
    if names[1:]:
        is_tied = places.equals(earlier) | ~(places.is_known | earlier.is_known)
        begins_a_moment = is_tied.to(np.float64) @ np.ones((len(names), 1)) < len(names)
    times = columns.numbers[order]
    latest = state.keep(last_time, concat([last_time, times])[-1:])
    now = columns.numbers[AS_OF] if spec.as_of else nan_to_zero(latest)
    return Timeline(times, times - earlier[:, :1], begins_a_moment, now, latest.is_known)


def _add_inputs(preprocessor: Preprocessor, columns: Columns) -> None:
    spec, layout = preprocessor.spec, preprocessor.history
    assert layout
    ranks = dict(zip(preprocessor.summaries, layout.ranks, strict=False))
    if layout.kind == "numbers" and ranks and ranks["since_first"].knots == [0]:
        raise InputError(
            f'export: no time passed along "{spec.order_by[0]}" in training, so data.order_by seems to be text that '
            "sorts by the alphabet.\nTrain with a time or a number as the order, or with data.summaries: false."
        )
    add = columns.add_time if layout.kind == "times" else columns.add_number
    for name in moment_columns(preprocessor):
        if name not in spec.inputs:
            add(name, is_aligned=True)
            continue
        is_on_another_axis = name == spec.order_by[0] and isinstance(spec.inputs[name], Time) != (
            layout.kind == "times"
        )
        if is_on_another_axis or not gives_the_order(preprocessor, name):
            raise InputError(
                f'export: inputs.{name} is read as a {spec.inputs[name].type}, and the summaries read "{name}" in '
                "another way, as data.order_by.\nTrain with a copy of the column as the input."
            )
    if spec.as_of:
        add(AS_OF, is_aligned=False)


def _count_before(as_of: Value, times: Value, last_time: Value, length: Value, state: State) -> Value:
    """How many of the events come before `as_of`. The others do not reach the state, which then must not go on."""
    length = length.unless(~as_of.is_known, f"{AS_OF}: it has no value")
    length = length.unless(last_time >= as_of, f"{AS_OF}: the state has read an event at or after it")
    left_out = state.recall([0], np.int64)
    length = length.unless(left_out > 0, f"{STATE_IN}: it lacks events, which came at or after the {AS_OF} of its call")
    later = state.keep(left_out, concat([[0], (times >= as_of).to(np.int64).reshape(-1)]).sum())
    return length - later
