"""A call that an exported model cannot answer rightly fails, and says why."""

from functools import cache

import numpy as np
import pytest

from tests import support
from tests.export import cases

INPUTS = {"at": "time", "kind": "category", "amount": "number", "note": "text"}
EVENTS = {"at": [10.0, 20.0], "kind": ["buy", "view"], "amount": [1.0, 2.0], "note": [["good"], []], "as_of": 30.0}


@cache
def service(kind):
    table, task = cases.events(), {"type": "classify", "target": "left"}
    if kind == "summaries":
        data = cases.EVENTS | {"labels": {"source": cases.labels(table), "as_of": "cutoff"}}
        return cases.serve(support.fit(table, inputs=INPUTS, task=task | {"target": "churned"}, data=data))
    data = cases.EVENTS | {"summaries": False, "max_length": 3, "overlong": kind}
    job = support.config(INPUTS, task, data=data, model={"bidirectional": False})
    return cases.serve(support.untrained_model(table.take(np.unique(table["user"], return_index=True)[1]), job))


def state_after(kind, **changes):
    return service(kind).run(service(kind).feed(EVENTS | changes))["state_out"]


def assert_fails(kind, message, changes=None, state=(), tensors=None):
    feed = service(kind).feed(EVENTS | (changes or {}), state=state) | (tensors or {})
    with pytest.raises(Exception, match=f"Name:'{message}"):
        service(kind).run(feed)


@pytest.mark.parametrize("kind", ["summaries", "keep_last"])
@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"kind": ["buy"]}, "kind: it is not as long as the other columns"),
        ({"amount": [1.0, 2.0, 3.0]}, "amount: it is not as long as the other columns"),
        ({"note": [["good"]]}, "note.sizes: it is not as long as the other columns"),
        ({"amount": [1.0, np.inf]}, "amount: a value is infinite"),
        ({"at": [1.7e12, 1.8e12]}, "at: a time is too large to be seconds"),
        ({"at": [20.0, 10.0]}, "at: an event is earlier than one before it"),
        ({"at": [10.0, None]}, "at: an event has no value"),
    ],
)
def test_bad_columns(kind, changes, message):
    assert_fails(kind, message, changes)


@pytest.mark.parametrize("sizes", [[1, 1], [0, 0], [2, -1]])
def test_sizes_that_do_not_fit_the_values(sizes):
    assert_fails("summaries", "note.sizes: they must add up", tensors={"note.sizes": np.array(sizes)})


def test_a_state_of_another_model_or_with_later_events():
    assert_fails("summaries", "state_in: it did not come from this model", state=state_after("keep_last"))
    assert_fails("summaries", "at: an event is earlier than one before it", state=state_after("summaries"))


def test_a_moment_of_prediction_that_the_state_cannot_serve():
    nothing = {name: [] for name in INPUTS}
    assert_fails("summaries", "as_of: it has no value", {"as_of": None})
    assert_fails("summaries", "as_of: the state has read an event", nothing | {"as_of": 20.0}, state_after("summaries"))
    assert_fails("summaries", "state_in: it lacks events", nothing, state_after("summaries", as_of=20.0))


def test_a_sequence_that_is_empty_or_too_long():
    assert_fails("keep_last", "the sequence has no token", {name: [] for name in INPUTS})
    assert_fails("keep_last", ".* of 3, and a state cannot forget", {"at": [30.0, 40.0]}, state_after("keep_last"))
    longer = {name: EVENTS[name][:1] * 4 for name in INPUTS}
    assert_fails("error", "the sequence is longer than the data.max_length of 3'", longer)
