"""Predicting without Spark."""

import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch

import sparkseq
from sparkseq.columns.vocabulary import UNSEEN
from sparkseq.dataset.batch import Batch
from sparkseq.model.store import save_network
from sparkseq.storage import Folder
from tests import support

MIXED_EVENTS = {"page": "category", "spend": "number", "note": "text", "at": "time"}

SEQUENCE_JOBS = {
    "classify": ({"text": "text", "id": "number"}, {"type": "classify", "target": "label"}),
    "bag": ({"sizes": "number", "text": {"type": "text", "per": "sequence"}}, {"type": "regress", "target": "total"}),
    "tag": ({"words": "category", "label": "category"}, {"type": "classify", "target": "tags", "per": "token"}),
    "regress tokens": ({"words": "category"}, {"type": "regress", "target": "sizes", "per": "token"}),
    "next word": ({"text": "text"}, {"type": "next", "target": "text"}),
    "next number": ({"sizes": "number"}, {"type": "next", "target": "sizes", "per": "token"}),
}
EVENT_TASKS = {
    "churn": {"type": "classify", "target": "churned"},
    "churn at each event": {"type": "classify", "target": "churned", "per": "token"},
    "next page": {"type": "next", "target": "page"},
    "next spend at each event": {"type": "next", "target": "spend", "per": "token"},
}


@pytest.mark.parametrize("name", SEQUENCE_JOBS)
def test_a_row_gets_the_same_prediction_alone_and_after_saving(name, tmp_path):
    table = support.sentences(20)
    network = support.untrained(table, support.config(*SEQUENCE_JOBS[name]))
    save_network(network, Folder.at(tmp_path))
    together, loaded = sparkseq.Model(network).predict(table), sparkseq.load(tmp_path)
    assert together.select(table.column_names) == table
    support.assert_close([loaded.predict(table[i : i + 1]).to_pylist()[0] for i in range(20)], together.to_pylist())


@pytest.mark.parametrize("name", EVENT_TASKS)
def test_a_group_gets_the_same_predictions_alone(name):
    table, task = support.clicks(8), EVENT_TASKS[name]
    model = support.untrained_model(table, support.config(MIXED_EVENTS, task, data=support.EVENTS))
    together = model.predict(table.drop_columns("churned"))
    assert len(together) == (len(table) if "per" in task else 8)
    for user in table["user"].unique():
        mine = pa.compute.field("user") == user
        alone = model.predict(table.filter(mine)).select(together.column_names)
        support.assert_close(alone.to_pylist(), together.filter(mine).to_pylist())


@pytest.mark.parametrize("name", ["churn at each event", "next spend at each event"])
def test_a_prediction_at_an_event_never_sees_later_events(name):
    frame = support.clicks().to_pandas()
    model = support.untrained_model(
        support.clicks(), support.config(MIXED_EVENTS, EVENT_TASKS[name], data=support.EVENTS)
    )
    early = frame[frame["at"] < frame["at"].median()]
    pd.testing.assert_frame_equal(model.predict(early), model.predict(frame).loc[early.index], atol=1e-5)


@pytest.mark.parametrize("name", SEQUENCE_JOBS)
def test_total_length_changes_no_loss_and_an_empty_batch_has_none(name):
    table = support.sentences(20)
    network = support.untrained(table, support.config(*SEQUENCE_JOBS[name]))
    losses = [support.loss_of(network, support.batch_of(table, network.preprocessor, total)) for total in (None, 40)]
    torch.testing.assert_close(*losses)
    nothing = support.loss_of(network, Batch.empty(network.preprocessor, 5))
    nothing.backward()
    assert nothing == 0


@pytest.mark.parametrize(
    ("shape", "options", "task", "predicted"),
    [
        ((4, 3), {}, {"type": "next", "target": "frames"}, (4, 3)),
        ((2, 4, 3), {"peepholes": True}, {"type": "regress", "target": "mask", "per": "sequence"}, (4, 3)),
        ((2, 4, 3), {"dims": 3}, {"type": "classify", "target": "label"}, ()),
    ],
)
def test_a_convolutional_cell_reads_frames_beside_other_inputs(shape, options, task, predicted, tmp_path):
    random = np.random.default_rng(0)
    frames = [random.normal(size=(length, *shape)).tolist() for length in (3, 1, 2)]
    table = pa.table({"frames": frames, "site": list("aab"), "mask": [[[0.0, 1, 2]] * 4] * 3, "label": list("xyx")})
    model = {"cell": "ConvLSTM", "cell_options": options, "hidden": 2, "pooling": "last"}
    network = support.untrained(table, support.config({"frames": "number", "site": "category"}, task, model=model))
    save_network(network, Folder.at(tmp_path))
    together = sparkseq.Model(network).predict(table).to_pylist()
    assert np.shape(together[0]["prediction"]) == predicted
    support.assert_close([sparkseq.load(tmp_path).predict(table[i : i + 1]).to_pylist()[0] for i in range(3)], together)


GRU = {"type": "recurrent.v1", "cell": {"type": "gru_cell.v1", "hidden_size": 4}}
NEXT_WORD = {"type": "next", "target": "words"}


@pytest.mark.parametrize(
    ("task", "model", "message"),
    [
        (NEXT_WORD, {"batch_norm": True}, "batch normalisation would let a next model see"),
        (NEXT_WORD, {"encoder": GRU | {"batch_norm": True}}, "Remove batch_norm"),
        (NEXT_WORD, {"encoder": {"type": "bidirectional.v1", "forward_layer": GRU}}, "reading in both directions"),
        (None, {"encoder": GRU, "layers": 2}, "layers and encoder both describe"),
        (None, {"encoder": GRU | {"type": "recurent.v1"}}, r'(?s)^model.encoder: .*Did you mean "recurrent.v1"'),
        (None, {"encoder": GRU | {"mask": True}}, "^model.encoder: recurrent.v1: .*'mask'"),
        (None, {"encoder": GRU["cell"]}, "expected a layer, got GRUCell"),
        (None, {"encoder": GRU | {"cell": GRU["cell"] | {"input_size": 99}}}, r"\(batch, time, 99\), got \(1, 1, 8\)"),
        (None, {"cell": "convlstm"}, "a convolutional cell needs number inputs"),
        (None, {"cell_options": {"reset_after": False}}, '^model: .*"reset_after".\nIts options: gate_activation$'),
        (None, {"cell": "mingru", "cell_options": {"reset_after": False}}, "It has none"),
        (None, {"cell": "mingru", "penalties": {"recurrent": {"l2": 0.1}}}, "^model: .*no recurrent weights"),
    ],
)
def test_an_encoder_that_cannot_work_is_refused(task, model, message):
    with pytest.raises(sparkseq.InputError, match=message):
        support.untrained(support.sentences(), support.config(task=task, model={"hidden": 128} | model))


def test_what_cannot_be_scored_gets_a_null_in_its_own_row():
    model = support.untrained_model(support.sentences(), support.config({"text": "text"}))
    frame = pd.DataFrame({"text": ["w1 w2", "   ", None, "w3"], "other": [object()] * 4}, index=[9, 9, 2, 1])
    predicted = model.predict(frame)
    assert list(predicted.index) == [9, 9, 2, 1]
    assert list(predicted.prediction.isna()) == list(predicted.probability.isna()) == [False, True, True, False]
    assert list(model.predict(frame[2:3]).prediction) == [None]
    assert list(model.predict(frame[:0]).columns) == list(predicted.columns)


def test_an_event_alone_may_lack_anything():
    job = support.config(MIXED_EVENTS, EVENT_TASKS["next page"], data=support.EVENTS)
    model, event = support.untrained_model(support.clicks(), job), support.clicks().to_pandas()[:1]
    for name in ("user", *MIXED_EVENTS):
        (prediction,) = model.predict(event.assign(**{name: float("nan")})).prediction
        assert (prediction is None) == (name in ("user", "at"))


def test_events_that_are_cut_off_or_unplaced_get_nulls():
    task = {"type": "next", "target": "page", "per": "token"}
    job = support.config({"page": "category"}, task, data=support.EVENTS | {"max_length": 2})
    table = pa.table({"user": ["a", "a", None, "a", "a"], "at": [3, 1, 1, 2, None], "page": [0] * 5})
    predicted = support.untrained_model(support.clicks(), job).predict(table)["prediction"]
    assert predicted.is_null().to_pylist() == [False, True, True, False, True]
    assert predicted.type == pa.int64()


@pytest.mark.parametrize(
    ("overlong", "scored"), [("keep_last", [0, 1, 1]), ("keep_first", [1, 1, 0]), ("split", [1] * 3)]
)
def test_predictions_for_tokens_stay_in_line_with_them(overlong, scored):
    job = support.config(*SEQUENCE_JOBS["regress tokens"], data={"max_length": 2, "overlong": overlong})
    model = support.untrained_model(support.sentences(), job)
    long, empty = model.predict(pa.table({"words": [["w1", "w2", "w3"], []]}))["prediction"].to_pylist()
    assert ([value is not None for value in long], empty) == (scored, None)


@pytest.mark.parametrize("labels", [pa.array([3, 10], pa.int16()), pa.array([False, True]), pa.array([0.0, 1.0])])
def test_a_prediction_has_the_targets_own_type(labels):
    table = pa.table({"words": [["a"], ["b"]], "label": labels})
    model = support.untrained_model(table, support.config())
    assert model.predict(table)["prediction"].type == labels.type
    assert model.labels == labels.to_pylist()


def test_a_clash_of_names_is_settled_by_a_prefix():
    table = support.sentences().append_column("Prediction", pa.array([0] * 60))
    model = support.untrained_model(table, support.config())
    with pytest.raises(sparkseq.InputError, match="--prefix"):
        model.predict(table)
    assert model.predict(table.to_batches()[0], prefix="new_").schema.names[-1] == "new_positive_probability"


def test_frames_may_be_numpy_arrays_in_a_pandas_column():
    frames = [np.random.default_rng(i).normal(size=(i + 1, 3)) for i in range(4)]
    table = pa.table({"frames": [frame.tolist() for frame in frames], "label": list("xyxy")})
    model = support.untrained_model(table, support.config({"frames": "number"}))
    found = model.predict(pd.DataFrame({"frames": pd.Series(frames, dtype=object)}))
    assert list(found.probability) == model.predict(table)["probability"].to_pylist()


def test_missing_numbers_are_marked_and_give_a_finite_loss():
    table = pa.table({"x": [[1.0, None], [float("nan"), 3.0]], "flat": [[5.0] * 2] * 2, "label": ["a", "b"]})
    network = support.untrained(table, support.config({"x": "number", "flat": "number"}))
    support.loss_of(network, support.batch_of(table, network.preprocessor)).backward()
    assert all(parameter.grad.isfinite().all() for parameter in network.parameters())
    missing, mean = sparkseq.Model(network).predict(pa.table({"x": [[None], [2.0]], "flat": [[5.0]] * 2}))[
        "probability"
    ]
    assert missing != mean


@pytest.mark.parametrize(("dropout", "exercised"), [(0.3, True), (0, False)])
def test_training_exercises_the_unseen_id_unless_dropout_is_off(dropout, exercised):
    table = support.sentences(400)
    network = support.untrained(table, support.config(model={"dropout": dropout})).train()
    support.loss_of(network, support.batch_of(table, network.preprocessor)).backward()
    assert network.inputs[0].weight.grad[UNSEEN].any() == exercised


def test_a_column_of_more_than_two_billion_elements_is_read_in_pieces():
    length = 2**24
    chunk = pa.ListArray.from_arrays([0, length], pa.array(np.zeros(length, np.int8)))
    table = pa.table({"x": pa.chunked_array([chunk] * 129)})
    job = support.config({"x": "number"}, {"type": "next", "target": "x"}, data={"max_length": 3})
    predicted = support.untrained_model(pa.table({"x": [[0, 1]]}), job).predict(table)["prediction"]
    assert len(table) * length > 2**31
    assert (len(predicted), predicted.null_count) == (129, 0)


@pytest.fixture
def saved(tmp_path):
    save_network(support.untrained(support.sentences(), support.config()), Folder.at(tmp_path))
    return tmp_path


def test_a_model_predicts_with_no_spark_horovod_or_java(saved):
    program = (
        "import sys; sys.modules['pyspark'] = sys.modules['horovod'] = None\n"
        "import pandas, sparkseq\n"
        "print(sparkseq.load(sys.argv[1]).predict(pandas.DataFrame({'words': [['w1']]})).prediction[0])"
    )
    said = subprocess.check_output([sys.executable, "-c", program, saved], env={"PATH": ""}, text=True)
    assert said.strip() in ("yes", "no")


def test_a_model_from_a_later_release_is_refused(saved):
    description = json.loads((saved / "model.json").read_text())
    (saved / "model.json").write_text(json.dumps(description | {"version": 99}))
    with pytest.raises(sparkseq.InputError, match="format version 99"):
        sparkseq.load(saved)


def test_damaged_weights_are_refused(saved):
    (saved / "weights.safetensors").write_bytes(b"short")
    with pytest.raises(sparkseq.InputError, match=r"weights\.safetensors is damaged"):
        sparkseq.load(saved)
