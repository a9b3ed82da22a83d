"""A model with summaries: what it sees, and carrying its state."""

from itertools import pairwise

import numpy as np
import pandas as pd
import pytest

import sparkseq
from sparkseq.errors import InputError
from tests import histories
from tests.histories import DAY, START

EVENTS, LABELS = histories.tables(60, seed=1)
ABOUT = ["age", "plan", "joined"]
WITH_THEIR_OWN = EVENTS.merge(LABELS[["user", *ABOUT]].drop_duplicates())


@pytest.fixture(scope="module")
def model():
    return histories.trained()


def assert_same(first, second):
    np.testing.assert_allclose(first.positive_probability, second.positive_probability, atol=1e-5)


def test_it_learns_from_the_silence_and_from_an_event_that_the_encoder_never_reads(model):
    assert model.evaluate(EVENTS, labels=LABELS)["auc"] > 0.97
    last = EVENTS[EVENTS.user % 4 > 0].groupby("user")["at"].max()
    quiet = LABELS.drop_duplicates("user").set_index("user").loc[last.index]
    today, later = (
        model.predict(EVENTS, labels=quiet.assign(cutoff=last + days * DAY).reset_index()) for days in (1, 730)
    )
    assert today.positive_probability.mean() < 0.2 < 0.8 < later.positive_probability.mean()


def test_a_key_with_no_events_is_predicted_from_the_label_table():
    events, labels = histories.tables(200)
    labels["left"] = labels.plan == "free"
    model = histories.fit(events[events.user < 150], labels, train={"epochs": 4})
    assert model.metrics["data"]["train"]["without_events"] > 80
    assert "spell their keys alike" in model.metrics["warnings"][0]
    newcomers = labels.assign(user=labels.user + 1000)
    assert (model.predict(events, labels=newcomers).prediction == labels.left).all()
    assert model.evaluate(events, labels=newcomers)["without_events"] == len(labels)
    with pytest.raises(InputError, match="no event comes before any"):
        histories.fit(events, newcomers)


def test_the_moment_as_an_option_is_a_label_row_for_each_key(model, caplog):
    moment = START + 3 * DAY
    labels = LABELS.drop_duplicates("user").assign(cutoff=moment)
    assert (EVENTS.groupby("user")["at"].min() >= moment).any()
    for spelled in (moment, "2024-01-04", np.datetime64("2024-01-04"), moment.date()):
        assert_same(model.predict(WITH_THEIR_OWN, as_of=spelled), model.predict(EVENTS, labels=labels))
    assert_same(
        model.predict(EVENTS, labels=labels.drop(columns="cutoff"), as_of=moment), model.predict(EVENTS, labels=labels)
    )
    assert "no event comes before" in caplog.text
    assert "as of its own last event" not in caplog.text
    assert model.predict(WITH_THEIR_OWN).positive_probability.notna().all()
    assert "as of its own last event" in caplog.text


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"frame": WITH_THEIR_OWN, "as_of": "4 January"}, "as_of: .* is not an ISO time"),
        ({"frame": WITH_THEIR_OWN, "as_of": 17}, "as_of: it is compared with"),
        ({"frame": EVENTS, "as_of": START, "labels": LABELS}, "one or the other"),
        ({"frame": EVENTS, "as_of": START}, "reads .* from a label table"),
        ({"frame": EVENTS, "labels": LABELS.drop(columns="plan")}, 'labels has no column "plan"'),
        ({"frame": WITH_THEIR_OWN.assign(age=WITH_THEIR_OWN.line), "as_of": START}, "describes a whole example"),
    ],
)
def test_what_cannot_be_answered_is_refused(model, arguments, message):
    with pytest.raises(InputError, match=message):
        model.predict(**arguments)


def test_a_state_gives_what_the_whole_history_would_even_when_a_moment_is_cut_in_two(model):
    state, order = None, EVENTS.sort_values(["at", "line"]).index
    assert EVENTS.loc[order].duplicated(["user", "at"]).any()
    cuts = [0, *np.flatnonzero(EVENTS.loc[order].duplicated(["user", "at"]))[::40], len(order)]
    for start, end in pairwise(cuts):
        new, so_far = WITH_THEIR_OWN.loc[order[start:end]], WITH_THEIR_OWN.loc[order[:end]]
        moment = so_far["at"].max() + DAY
        found, state = model.advance(new, state, as_of=moment)
        assert_same(found, model.predict(so_far[so_far.user.isin(new.user)], as_of=moment))
    assert len(state) == 60


def test_a_state_answers_label_rows_of_keys_that_have_been_silent_since(model):
    is_old = EVENTS["at"] < START + 20 * DAY
    labels = LABELS[LABELS.cutoff >= START + 20 * DAY]
    _, state = model.advance(EVENTS[is_old], labels=LABELS[:0])
    found, state = model.advance(EVENTS[~is_old], state, labels=labels)
    assert_same(found, model.predict(EVENTS, labels=labels))
    later = LABELS.assign(cutoff=START + 90 * DAY)
    found, unchanged = model.advance(EVENTS[:0], state, labels=later)
    assert_same(found, model.predict(EVENTS, labels=later))
    pd.testing.assert_frame_equal(unchanged, state)

    with pytest.raises(InputError, match="has read events at or after the moment"):
        model.advance(EVENTS[:0], state, labels=LABELS)
    with pytest.raises(InputError, match="not later than the last in the state"):
        model.advance(EVENTS, state, labels=later)
    for change, message in (
        (lambda own: own[:-9], "damaged"),
        (lambda own: own[:2] + bytes(8) + own[10:], "another model"),
        (lambda own: b"\x03" + own[1:], "Upgrade"),
    ):
        with pytest.raises(InputError, match=message):
            model.advance(EVENTS[:0], state.assign(state_bytes=state.state_bytes.map(change)), labels=later)


def test_summaries_are_written_out_by_name_and_survive_saving(model, tmp_path):
    model.save(tmp_path)
    found = sparkseq.load(tmp_path).predict(EVENTS, labels=LABELS, summaries=True, embeddings=True)
    assert_same(found, model.predict(EVENTS, labels=LABELS))
    summaries = pd.DataFrame(found.summaries.tolist())
    assert ((summaries.kind_complaint_count > 0) == LABELS.complained).all()
    assert (summaries.joined_age == (LABELS.cutoff - LABELS.joined) / DAY).all()
    assert np.isfinite(np.stack(found.embedding)).all()


def test_a_label_table_whose_moment_is_not_named_gets_a_warning():
    model = histories.fit(EVENTS, LABELS, {"amount": "number"}, data={"labels": LABELS}, train={"epochs": 1})
    assert 'If "cutoff" is the moment' in model.metrics["warnings"][0]


def test_advancing_to_a_moment_says_that_silent_keys_get_no_prediction(model, caplog):
    _, state = model.advance(WITH_THEIR_OWN[WITH_THEIR_OWN.user > 0], as_of="2025-01-01")
    assert len(model.advance(WITH_THEIR_OWN[WITH_THEIR_OWN.user == 0], state, as_of="2025-01-01")[0]) == 1
    assert "59 key(s) of the state have no new event" in caplog.text


def test_times_are_refused_where_training_had_plain_numbers():
    steps = EVENTS.assign(at=EVENTS.line, left=EVENTS.user % 2 == 0)
    job = {"inputs": {"amount": "number"}, "task": histories.LEFT, "data": histories.DATA, "train": {"epochs": 1}}
    with pytest.raises(InputError, match="holds times, where the training data had plain numbers"):
        sparkseq.fit(steps, **job).predict(EVENTS)
    by_the_alphabet = steps.assign(at="e" + steps.line.astype(str))
    assert sparkseq.fit(by_the_alphabet, **job).predict(by_the_alphabet).positive_probability.notna().all()
