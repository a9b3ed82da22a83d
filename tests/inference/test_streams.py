"""A stream's logic for each key, driven as Spark drives it, against `predict` on whole tables."""

from collections import defaultdict
from functools import cache
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import sparkseq
from sparkseq.errors import InputError
from sparkseq.inference.event_scorer import EventScorer
from sparkseq.inference.key_state import KeyState
from sparkseq.inference.key_stream import TIME, KeyStream, StreamSettings
from sparkseq.inference.request import Request
from tests import support
from tests.events import MINUTE, START, arriving, assert_predicted, at_each_event, milliseconds, per_token, visits

STORED = Path(__file__).parents[1] / "stored"
INPUTS = {"page": "category", "spend": "number", "at": "time"}
NEXT = {"type": "next", "target": "page"}
CHURN = {"type": "classify", "target": "churned"}
ONE_WAY = {"data": support.PLAIN_EVENTS, "model": {"bidirectional": False}}
JOBS = {
    "next": {"task": NEXT},
    "retrained": {"task": NEXT, "train": {"seed": 7}},
    "summaries": {"task": CHURN},
    "one direction": {"task": CHURN, **ONE_WAY},
    "a list": {"task": [NEXT | {"name": "page", "per": "token"}, CHURN | {"name": "churn"}], **ONE_WAY},
    "one series": {"task": NEXT, "data": {"order_by": ["at"]}},
    "short": {"task": NEXT, "data": support.EVENTS | {"max_length": 4}},
    "both directions": {"task": CHURN, "data": support.PLAIN_EVENTS},
}
END = 2 * START


@cache
def model_of(job):
    sections = {"inputs": INPUTS, "data": support.EVENTS} | JOBS[job]
    return support.fit(visits(60, users=6), **sections)


class Query:
    """It keeps only bytes between micro-batches, and calls a key that has no new event only at its timeout."""

    def __init__(self, model, delay=None, expire_after=None, resets_states=False, **options):
        self.scorer = EventScorer(model._network, Request(**options))
        self.delay = delay
        self.options = expire_after and expire_after * MINUTE, resets_states
        self.watermark = None if delay is None else 0
        self.states, self.timeouts = {}, {}

    def push(self, events, times=None):
        times = milliseconds(events) if times is None else times
        self.settings = StreamSettings(events.column_names, *self.options)
        timed = events.append_column(TIME, pa.repeat(0, len(events)) if self.delay is None else times)
        self.nothing, by_user, answers = timed[:0], defaultdict(list), []
        for row, user in enumerate(events["user"].to_pylist()):
            by_user[user].append(row)
        for user, rows in by_user.items():
            answers += self._update(user, timed.take(rows))
        if self.delay is not None:
            answers += self.wait_until(pc.max(times).as_py() - self.delay * MINUTE)
        return answers

    def wait_until(self, time):
        self.watermark = max(self.watermark, time)
        due = [user for user, timeout in self.timeouts.items() if timeout is not None and timeout < self.watermark]
        return [row for user in due for row in self._update(user, self.nothing)]

    def run(self, batches):
        answers = [row for batch in batches for row in self.push(batch)]
        return answers if self.delay is None else answers + self.wait_until(END)

    def _update(self, user, arrived):
        before = KeyState.from_bytes(self.states[user]) if user in self.states else KeyState()
        stream = KeyStream(self.scorer, self.settings, before)
        answers = stream.update(arrived, self.watermark)
        self.states[user], self.timeouts[user] = stream.state.to_bytes(), stream.timeout
        assert stream.timeout is None or stream.timeout >= self.watermark, "Spark would refuse it"
        if stream.state.is_empty:
            del self.states[user]
        return [row for table in answers for row in table.to_pylist()]


def among(events, ids):
    return events.filter(pc.field("id").isin(pa.array(ids, pa.int64())))


def reasons(answers):
    return {row["id"]: row["skip_reason"] for row in answers if row["skip_reason"]}


@settings(max_examples=25)
@given(st.integers(0, 999), st.integers(1, 8), st.integers(0, 20), st.none() | st.integers(0, 20))
def test_each_event_comes_out_once_either_late_or_with_the_prediction_of_a_table(seed, count, lag, delay):
    model, events = model_of("next"), visits(seed=seed)
    batches, late, before = arriving(events, count, lag, seed), [], []
    for batch in batches:
        rows = list(
            zip(batch["id"].to_pylist(), batch["user"].to_pylist(), milliseconds(batch).to_pylist(), strict=True)
        )
        for id_, user, time in rows:
            if delay is None:
                is_late = any(time <= earlier for _, other, earlier in before if other == user)
            else:
                is_late = any(time < earlier - delay * MINUTE for _, _, earlier in before)
            if is_late:
                late.append(id_)
        before += rows

    answers = Query(model, delay).run(batches)
    assert sorted(row["id"] for row in answers) == list(range(len(events)))
    assert reasons(answers) == dict.fromkeys(late, "late")
    assert_predicted(answers, per_token(model, among(events, set(range(len(events))) - set(late))))


@pytest.mark.parametrize(
    ("job", "options"),
    [
        ("summaries", {}),
        ("one direction", {"embeddings": True}),
        ("a list", {}),
        ("next", {"per": "sequence", "steps": 2}),
        ("next", {"per": "token", "embeddings": True}),
    ],
)
def test_an_answer_for_a_whole_sequence_is_that_for_the_events_so_far(job, options):
    model, events = model_of(job), visits(50, users=1, minutes=150)
    expected = at_each_event(model, events, **options)
    for count in (1, 7):  # In one micro-batch, they are more moments than one call takes.
        assert_predicted(Query(model, 10, **options).run(arriving(events, count, lag=10)), expected)


def test_an_input_of_the_label_table_is_read_from_each_event_and_may_change():
    labels = pa.table({"user": [2**60 + user for user in range(6)], "age": range(6), "left": [True, False] * 3})
    data, task = support.EVENTS | {"labels": {"source": labels}}, CHURN | {"target": "left"}
    model = support.fit(visits(60, users=6), inputs=INPUTS | {"age": "number"}, task=task, data=data)
    events = visits(6, users=1, minutes=1_000)
    young, old = (at_each_event(model, events.append_column("age", pa.repeat(age, 6))) for age in (0, 5))
    assert young != old
    answers = Query(model).push(events.append_column("age", pa.array([0, 0, 5, 5, 5, 5])))
    assert_predicted(answers, old | {0: young[0], 1: young[1]})


def test_a_table_with_no_key_is_one_series():
    model, events = model_of("one series"), visits(12, users=1)
    answers = Query(model, 10, per="sequence").run(arriving(events, 2, lag=10))
    assert_predicted(answers, at_each_event(model, events))


def test_a_quiet_keys_events_are_released_by_the_time_of_the_others():
    events, query = visits(2, minutes=1), Query(model_of("next"), delay=5)
    assert query.push(events) == []
    assert query.wait_until(START) == []
    assert len(query.wait_until(START + 1)) == 2


def test_a_watermark_on_the_time_of_arrival_puts_events_in_order_too():
    model, events = model_of("next"), visits(users=1)
    query, answers = Query(model, delay=2), []
    for minute, batch in enumerate(arriving(events, 5, lag=8)):
        answers += query.push(batch, pa.repeat(START + minute * MINUTE, len(batch)))
    assert_predicted(answers + query.wait_until(END), per_token(model, events))


@pytest.mark.parametrize("count", [1, 3, 20])
def test_a_long_silence_ends_a_history_however_the_events_are_batched(count):
    model, events = model_of("next"), visits(minutes=200)
    frame = events.to_pandas()
    is_first = ~(frame.groupby("user")["at"].diff().dt.total_seconds() <= 15 * 60)
    sessions = is_first.groupby(frame.user).cumsum() * 10 + frame.user % 10
    assert 6 < sessions.nunique() < 30

    query = Query(model, delay=5, expire_after=15)
    answers = query.run(arriving(events, count, lag=5))
    assert_predicted(answers, per_token(model, events.set_column(1, "user", pa.array(sessions))))
    assert query.states == {}


@pytest.mark.parametrize("job", ["next", "summaries"])
def test_a_bad_row_gets_its_reason_and_the_others_are_read_without_it(job):
    good = visits(14, users=2, minutes=8)
    good = good.set_column(4, "spend", pa.array([[value, 1.0] for value in good["spend"].to_pylist()]))
    good = good.set_column(2, "at", pc.strftime(good["at"], "%Y-%m-%dT%H:%M:%S"))
    model = support.fit(good, inputs=INPUTS, data=support.EVENTS, **JOBS[job])
    changes = [
        ({"user": None}, "null_key"),
        ({"at": None}, "null_order"),
        ({"at": ""}, "null_order"),
        ({"at": "1/2/24"}, 'inputs.at: "1/2/24" looks like a time or a number, but would be ordered as text'),
        ({"at": "2024-13-45T00:00:00"}, "2024-13-45"),
        ({"at": "soon"}, "is not a"),
        ({"spend": [1.0, 2.0, 3.0]}, "inputs.spend: a value has 3 numbers"),
        ({"spend": [1.0, float("inf")]}, "inputs.spend: a value is infinite"),
    ]
    bad = [good.to_pylist()[5] | {"id": 100 + i} | change for i, (change, _) in enumerate(changes)]

    answers = Query(model).push(pa.concat_tables([good, pa.Table.from_pylist(bad, good.schema)]), times=())
    for i, (_, reason) in enumerate(changes):
        assert reason in reasons(answers)[100 + i]
        assert "row" not in reasons(answers)[100 + i]
    assert_predicted(answers, per_token(model, good) if job == "next" else at_each_event(model, good))


def test_the_events_past_max_length_are_warned_of_and_get_the_reason():
    model, events = model_of("short"), visits(6, users=1, minutes=1_000)
    query = Query(model)
    assert "after the first 4 will get no prediction" in query.scorer.warnings[0]
    answers = query.push(events)
    assert_predicted(answers, per_token(model, events[:4]))
    assert ["data.max_length of 4" in reason for reason in reasons(answers).values()] == [True, True]


def test_another_models_state_is_refused_or_forgotten_and_no_held_event_is_lost():
    events, old = visits(users=1), Query(model_of("next"), delay=10)
    read = old.push(events[:20])
    assert 0 < len(read) < 20

    refusing, resetting = (Query(model_of("retrained"), 10, resets_states=resets) for resets in (False, True))
    refusing.states, resetting.states = dict(old.states), dict(old.states)
    with pytest.raises(InputError, match=r"another model made.\n.*new checkpoint.*reset_states"):
        refusing.push(events[20:])
    assert_predicted(resetting.run([events[20:]]), per_token(model_of("retrained"), events[len(read) :]))


def test_held_events_follow_a_change_of_columns():
    events, query = visits(6, users=1), Query(model_of("next"), delay=100)
    query.push(events[:3])
    with pytest.raises(InputError, match=r'"churned" is bool, and now it is list'):
        query.push(events[3:].set_column(5, "churned", pa.array([[1]] * 3)))
    answers = query.run([events[3:].drop_columns("churned").append_column("shop", pa.array(["a"] * 3))])
    assert [row["shop"] for row in answers] == [None] * 3 + ["a"] * 3
    assert_predicted(answers, per_token(model_of("next"), events))


def test_what_cannot_stream_is_refused_by_name():
    for option in ("label_table", "as_of", "explain", "evidence", "summaries"):
        with pytest.raises(InputError, match=f"{option}: it does not go with a stream"):
            Query(model_of("summaries"), **{option: True})
    with pytest.raises(InputError, match="reads in both directions"):
        Query(model_of("both directions"))
    with pytest.raises(InputError, match="a forecast carries no state"):
        Query(sparkseq.load(STORED / "v4" / "run"))


def test_a_damaged_state_is_told_from_a_later_releases():
    query = Query(model_of("next"), delay=10)
    query.push(visits(users=1))
    (content,) = query.states.values()
    for damaged in (b"", b"garbage", content[:6], content[:-1], content[:99] + b"?" + content[100:]):
        with pytest.raises(InputError, match="damaged"):
            KeyState.from_bytes(damaged)
    with pytest.raises(InputError, match="Upgrade sparkseq"):
        KeyState.from_bytes(b"\2" + content[1:])


@pytest.mark.parametrize("job", ["next", "summaries"])
def test_advance_too_calls_a_damaged_state_damaged(job):
    model, events = model_of(job), visits(users=1, minutes=1_000)
    _, state = model.advance(events[:20])
    record = state["state_bytes"][0].as_py()
    for damaged in (b"", b"garbage", record[::-1], record[:-1], record[:5], b"\xfe" + record[1:], b"\0" + record[1:]):
        with pytest.raises(InputError, match="it is damaged"):
            model.advance(events[20:], state.set_column(2, "state_bytes", pa.array([damaged])))


def test_stored_states_carry_their_histories_and_their_held_events_on():
    folder = STORED / "stream-v1"
    query, stored = Query(sparkseq.load(folder / "model"), delay=10), pq.read_table(folder / "states.parquet")
    query.states = {row["user"]: row["state"] for row in stored.to_pylist()}
    expected = {row.pop("id"): row for row in pq.read_table(folder / "predictions.parquet").to_pylist()}
    assert_predicted(query.run([pq.read_table(folder / "new-events.parquet")]), expected)
