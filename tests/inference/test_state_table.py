"""Embeddings, surprise, and carrying a history on from a state or from window to window."""

import io
import math

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from sparkseq import InputError, Model
from tests import support

INPUTS = {"page": "category", "spend": "number", "note": "text", "at": "time"}
NEXT_PAGE, CHURN = {"type": "next", "target": "page"}, {"type": "classify", "target": "churned"}
JOBS = {
    "next page": (NEXT_PAGE, {"layers": 2}),
    "surprise at a page": (NEXT_PAGE | {"per": "token"}, {"cell": "gru"}),
    "surprise at a number": ({"type": "next", "target": "spend", "per": "token"}, {}),
    "at each event": (CHURN | {"per": "token"}, {"cell": "peephole_lstm"}),
    **{pooling: (CHURN, {"pooling": pooling, "bidirectional": False}) for pooling in ("max", "mean", "last")},
    "a linear cell": (CHURN, {"cell": "mingru", "residual": True, "pooling": "attention", "bidirectional": False}),
}


def model_of(task, model=None, **data):
    job = support.config(INPUTS, task, data=support.PLAIN_EVENTS | data, model=model)
    model = support.untrained_model(support.clicks(), job)
    if attention := model._network.attention:  # It starts as a plain mean.
        attention.query.data.normal_()
    return model


@pytest.mark.parametrize("name", JOBS)
def test_a_saved_state_and_the_new_events_give_what_the_whole_history_would(name, tmp_path):
    model, frame, state = model_of(*JOBS[name]), support.clicks().to_pandas(), None
    for _, new in frame.groupby(frame["at"].dt.floor("2h")):
        predicted, state = model.advance(new, state, embeddings=True)
        state.to_parquet(tmp_path / "state.parquet")
        state = pd.read_parquet(tmp_path / "state.parquet")
        whole = model.predict(frame[frame["at"] <= new["at"].max()], embeddings=True)
        expected = whole.loc[new.index] if "at" in whole else whole[whole.user.isin(new.user)]
        support.assert_close(*(pa.table(t.reset_index(drop=True)).to_pylist() for t in (predicted, expected)))
    assert sorted(state.user) == sorted(frame.user.unique())
    nothing, same = model.advance(frame[:0], state)
    assert nothing.empty
    pd.testing.assert_frame_equal(same, state)


def test_sequence_rows_carry_on_from_the_state_in_the_same_row():
    table = support.sentences(20)
    model = support.untrained_model(table, support.config({"words": "category"}, {"type": "next", "target": "words"}))
    words = table["words"].to_pylist()
    _, state = model.advance(pa.table({"words": [row[: i % 3] for i, row in enumerate(words)]}))
    _, state = model.advance(pa.table({"words": [[]] * 20}), state)
    predicted, _ = model.advance(pa.table({"words": [row[i % 3 :] for i, row in enumerate(words)]}), state)
    has_new = [len(row) > i % 3 for i, row in enumerate(words)]
    support.assert_close(*(t["top_k"].filter(has_new).to_pylist() for t in (predicted, model.predict(table))))


def test_a_state_that_would_give_a_wrong_answer_is_refused():
    model, frame = model_of(NEXT_PAGE), support.clicks().to_pandas()
    later = frame.assign(at=frame["at"] + pd.Timedelta(days=9))
    _, state = model.advance(frame)
    refused = {
        "not later than the last in the state": lambda: model.advance(frame.sort_values("at").tail(1), state),
        "made by another model": lambda: model_of(NEXT_PAGE).advance(later, state),
        "several rows for one key": lambda: model.advance(later, pd.concat([state, state])),
        'no column "state_bytes"': lambda: model.advance(later, frame),
        "text in only one": lambda: model.advance(later.assign(user=later.user.str[1:].astype(int)), state),
        "Keep the state as Parquet": lambda: model.advance(later, pd.read_csv(io.StringIO(state.to_csv()))),
        "Upgrade sparkseq": lambda: model.advance(later, state.assign(state_bytes=b"\3\0")),
        "reads in both directions": lambda: model_of(CHURN).advance(frame),
        "a state cannot forget": lambda: model_of(NEXT_PAGE, max_length=4).advance(frame),
    }
    for message, call in refused.items():
        with pytest.raises(InputError, match=message):
            call()


def test_surprise_is_minus_the_log_of_the_probability_that_the_token_had():
    frame = support.clicks().to_pandas().sort_values("at")
    model = model_of(NEXT_PAGE)
    predicted = model.predict(frame, per="token")
    for page, top_k, surprise in zip(
        frame.page, predicted.groupby("user").top_k.shift(), predicted.surprise, strict=True
    ):
        chances = {top["label"]: top["probability"] for top in top_k} if isinstance(top_k, np.ndarray) else {}
        assert surprise == pytest.approx(-math.log(chances[page]) if chances else math.nan, abs=1e-5, nan_ok=True)
    assert math.exp(predicted.surprise.mean()) == pytest.approx(model.evaluate(frame)["perplexity"])

    one = frame[frame.user == frame.user.mode()[0]][:2]
    surprises = [model.predict(one.assign(page=[0, page]), per="token").surprise.iloc[1] for page in (*range(5), 99)]
    assert surprises[-1] == pytest.approx(max(surprises[:-1]))


def test_the_surprise_at_a_number_is_its_squared_error_in_deviations():
    frame = support.clicks().to_pandas().sort_values("at")
    predicted = model_of({"type": "next", "target": "spend"}).predict(frame, per="token")
    errors = (predicted.groupby("user").prediction.shift() - frame.spend) / frame.spend.std(ddof=0)
    np.testing.assert_allclose(predicted.surprise, errors**2, rtol=5e-3, atol=1e-5)


@pytest.mark.parametrize(
    "task",
    [
        {"type": "classify", "target": "label"},
        {"type": "regress", "target": "sizes", "per": "token"},
        {"type": "next", "target": "words"},
        {"type": "seq2seq", "target": "tags"},
    ],
    ids=lambda task: task["type"],
)
def test_any_model_gives_the_pooled_outputs_of_its_encoder_as_an_embedding(task):
    table = support.sentences(12)
    network = support.untrained(table, support.config(task=task))
    rows = pa.table({"words": [*table["words"].to_pylist(), []]})
    *embeddings, nothing = Model(network).predict(rows, embeddings=True)["embedding"].to_pylist()
    outputs = network(support.batch_of(table, network.preprocessor)).outputs.to_list()
    support.assert_close(embeddings, [own.amax(dim=0).tolist() for own in outputs])
    assert nothing is None


@pytest.mark.parametrize("name", JOBS)
def test_a_long_sequence_is_predicted_and_scored_in_pieces_as_it_would_be_whole(name, monkeypatch):
    table, whole = support.clicks(), model_of(*JOBS[name])
    expected = whole.predict(table, embeddings=True).to_pylist(), whole.evaluate(table)
    monkeypatch.setattr("sparkseq.inference.scorer._CPU_BATCH", (2, 1 << 24))
    pieces, widths = Model(whole._network), set()
    whole._network.encoder.register_forward_pre_hook(lambda _, given: widths.add(given[0].total_length))
    support.assert_close(pieces.predict(table, embeddings=True).to_pylist(), expected[0])
    assert max(widths) == 2
    support.assert_close(pieces.evaluate(table), expected[1])
