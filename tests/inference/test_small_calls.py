"""The short cuts that keep a call on a few rows cheap, each against the long way."""

import datetime
import decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sparkseq import InputError
from sparkseq.columns import arrays
from sparkseq.examples.ordering import Instants
from sparkseq.examples.splits import TimeCutoff
from sparkseq.inference.frames import pandas_columns, taken_columns
from sparkseq.inference.model import Model
from tests import histories

_NOON = datetime.datetime(2024, 1, 31, 12)
COLUMNS = {
    "whole": pa.array([1, 2, 2**60 + 1]),
    "whole with a gap": pa.array([1, None, 2**60 + 1]),
    "float": pa.array([0.5, None, np.nan]),
    "narrow": pa.array([0.5, None, np.nan], pa.float32()),
    "flag": pa.array([True, False, True]),
    "flag with a gap": pa.array([True, None, False]),
    "text": pa.array(["a", None, "2024-01-31"], pa.large_string()),
    "bytes": pa.array([b"a", None, b""], pa.large_binary()),
    "time": pa.array([_NOON, None, _NOON], pa.timestamp("us")),
    "zoned": pa.array([_NOON, None, _NOON], pa.timestamp("ms", "Asia/Tokyo")),
    "date": pa.array([_NOON.date(), None, _NOON.date()]),
    "decimal": pa.array([decimal.Decimal("1.5"), None, decimal.Decimal(2)]),
    "nothing": pa.nulls(3),
    "lists": pa.array([[0.5], None, []], pa.large_list(pa.float32())),
    "lists with a gap": pa.array([[1, None], None, [2]], pa.large_list(pa.int64())),
    "pairs": arrays.widened(pa.array([[{"label": 1, "probability": 0.5}], None, []])),
    "struct": pa.array([{"label": None, "text": "a"}, {"label": 2, "text": None}, None]),
}


@pytest.mark.parametrize("rows", [slice(0, 3), slice(1, 2), slice(2, 3), slice(0, 0)], ids=str)
@pytest.mark.parametrize("keeps_integers", [True, False])
def test_a_frame_is_the_one_that_arrow_makes(rows, keeps_integers):
    table = pa.concat_tables([pa.table(COLUMNS)[:1], pa.table(COLUMNS)[1:]])[rows]
    frame = pd.DataFrame(pandas_columns(table, keeps_integers), copy=False)
    expected = table.combine_chunks().to_pandas(integer_object_nulls=keeps_integers)
    pd.testing.assert_frame_equal(frame, expected)
    assert repr(frame.to_numpy().tolist()) == repr(expected.to_numpy().tolist())
    frame.iloc[:1, 0] = 7  # It is the user's to change.


def test_taken_columns_keep_their_names_and_types():
    frame = pa.table(COLUMNS).to_pandas().set_axis([7, 7, 5])
    frame[3] = pd.Series([_NOON] * 3, frame.index, dtype=object)
    frame = frame.astype({"text": "category", "whole": "Int64"})
    rows, places = np.array([2, 0]), list(range(frame.shape[1]))[::-1]
    expected = frame.iloc[rows, places].reset_index(drop=True)
    pd.testing.assert_frame_equal(pd.DataFrame(taken_columns(frame, rows, places)), expected)


@pytest.mark.parametrize("values", COLUMNS.values(), ids=COLUMNS)
@given(positions=st.lists(st.integers(0, 2), max_size=4), start=st.integers(0, 3))
def test_the_short_cuts_on_arrays_give_what_arrow_does(values, positions, start):
    positions = np.array(positions, np.int64)
    assert repr(arrays.take(values, positions).to_pylist()) == repr(values.take(positions).to_pylist())
    part = values[start:]
    assert arrays.missing(part).tolist() == pc.is_null(part, nan_is_null=True).to_pylist()
    if arrays.is_list(part.type):
        assert arrays.lengths_of(part).tolist() == [len(own or []) for own in part.to_pylist()]
        assert arrays.flat(part).equals(part.flatten())
    if arrays.is_numeric(part.type):
        np.testing.assert_array_equal(arrays.to_floats(part), arrays.to_numpy(part.cast(pa.float64(), safe=False)))


def test_a_position_out_of_range_is_still_refused():
    for positions in ([2, 3], [-1, 0]):
        with pytest.raises(IndexError):
            arrays.take(COLUMNS["whole"], np.array(positions))


@given(
    st.sampled_from(["2024-02-29", "2023-02-29", "1969-12-31", "0001-01-01", "0000-01-01", "9999-12-31", "2024-13-01"]),
    st.sampled_from(["", "T13:45", " 00:00:59", "T24:00", "T23:59:60", "T01:02:03.5", "T01:02:03.999999999", "T12:60"]),
    st.sampled_from(["", "Z", "+09:00", "-00:30", "+23:59", "+24:00", "+01:60", "+0900"]),
)
def test_a_moment_is_read_as_a_column_of_it_would_be(date, time, zone):
    def outcome(read):
        try:
            instants = read()
        except arrays.BadValue as bad:
            return bad.problem
        return instants.values.tolist(), instants.kind

    text = date + time + zone
    in_a_column = outcome(lambda: Instants.of(pa.array([text], pa.large_string())))
    assert outcome(lambda: TimeCutoff("", text).instant) == in_a_column


@pytest.fixture(scope="module")
def served():
    events, labels = histories.tables(12)
    return histories.fit(events, labels, histories.EVENT_INPUTS, train={"epochs": 1}), events


def test_a_model_that_has_served_other_calls_answers_and_refuses_as_a_new_one(served):
    model, events = served
    calls = [
        (events, "2024-02-01"),
        (events, pd.Timestamp("2024-01-10")),
        (events, 17),
        (events.assign(amount="much"), "2024-02-01"),
        (events.rename(columns={"user": "User"}), "2024-01-20"),
        (events.drop(columns="kind"), "2024-01-20"),
        (events[events.columns[::-1]], None),
        (events, 1_705_000_000),
    ]

    def outcome(own, frame, as_of):
        try:
            return own.predict(frame, as_of=as_of).to_json()
        except InputError as error:
            return error.args

    expected = [outcome(Model(model._network), *call) for call in calls]
    assert len(set(expected)) == len(calls)
    assert [outcome(model, *call) for call in calls * 2] == expected * 2


@pytest.mark.parametrize("as_of", ["2024-01-15", "2024-06-01"], ids=["among the events", "after them"])
def test_a_state_is_the_same_however_its_call_predicted(served, as_of):
    model, events = served
    predicted, state = model.advance(events, as_of=as_of)
    labels = pd.DataFrame({"user": [3], "cutoff": pd.Timestamp(as_of)})
    pd.testing.assert_frame_equal(state, model.advance(events, labels=labels)[1])
    pd.testing.assert_frame_equal(predicted, model.predict(events, as_of=as_of))
