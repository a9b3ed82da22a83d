"""Which table an input is read from."""

import pytest

from sparkseq.errors import InputError
from sparkseq.examples.placement import placed
from tests import support

DATA = support.EVENTS | {"labels": {"source": "/labels", "as_of": "at"}}
EVENTS = ["user", "at", "page", "country", "Weight"]
LABELS = ["user", "at", "label", "age", "country", "weight", "profile"]


def from_labels(inputs):
    return placed(support.config(inputs, data=DATA).spec(), LABELS, lambda: EVENTS).label_inputs


@pytest.mark.parametrize(
    ("inputs", "expected"),
    [
        ({"page": "category", "at": "time", "AGE": "number", "profile.plan": "category"}, ["AGE", "profile.plan"]),
        ({"country": {"type": "category", "table": "events"}}, []),
        ({"country": {"type": "category", "table": "labels"}}, ["country"]),
        ({"Weight": "number", "weight": "number"}, ["weight"]),
        ({"Weight": "number"}, []),
    ],
)
def test_an_input_comes_from_the_table_that_has_it(inputs, expected):
    assert from_labels(inputs) == expected


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({"country": "category"}, r"(?s)both the events and the label table.*\{type: category, table: labels\}"),
        ({"weight": "number"}, "both the events and the label table"),
        ({"agee": "number"}, '(?s)neither the events nor the label table.*Did you mean "age"'),
        ({"age": {"type": "number", "per": "token"}}, "describes a whole example"),
    ],
)
def test_an_input_that_is_in_both_tables_or_in_neither_is_refused(inputs, message):
    with pytest.raises(InputError, match=message):
        from_labels(inputs)


def test_a_table_is_named_only_where_there_are_two():
    with pytest.raises(InputError, match="there is no label table"):
        support.config({"age": {"type": "number", "table": "labels"}})
