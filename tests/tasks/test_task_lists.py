"""A list of tasks on one encoder."""

import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch
import yaml
from sklearn import metrics as reference

import sparkseq
from sparkseq import InputError
from sparkseq.config.files import read_config
from tests import support

LABEL = {"name": "zero", "type": "classify", "target": "label"}
TAGS = {"name": "parity", "type": "classify", "target": "tags", "per": "token"}
TOTAL = {"name": "sum", "type": "regress", "target": "total"}
PAGE = {"name": "page", "type": "next", "target": "page"}
SPEND = {"name": "spend", "type": "next", "target": "spend"}
CHURN = {"name": "churn", "type": "classify", "target": "churned"}
CLICKS = {"page": "category", "spend": "number"}


def without(table, name, rows):
    values = [None if row in rows else value for row, value in enumerate(table[name].to_pylist())]
    return table.set_column(table.column_names.index(name), name, pa.array(values, table[name].type))


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    output = tmp_path_factory.mktemp("list") / "run"
    train = {"epochs": 12, "lr": 0.02, "metric": "parity.accuracy"}
    support.fit(support.sentences(400), output, task=[LABEL, TAGS, TOTAL], data={"validation": 0.2}, train=train)
    return output


def test_each_task_learns_and_is_scored_on_its_own_columns(run):
    model = sparkseq.load(run)
    frame = model.predict(support.sentences(200, seed=1).to_pandas())
    found = model.evaluate(frame)
    assert model.labels == {"zero": ["no", "yes"], "parity": ["even", "odd"], "sum": None}
    assert list(frame.columns[7:]) == [
        *(
            f"{name}_{column}"
            for name in ("zero", "parity")
            for column in ("prediction", "probability", "probabilities", "positive_probability")
        ),
        "sum_prediction",
    ]
    expected = {
        "zero.accuracy": reference.accuracy_score(frame.label, frame.zero_prediction),
        "parity.accuracy": reference.accuracy_score(np.hstack(frame.tags), np.hstack(frame.parity_prediction)),
        "sum.rmse": reference.root_mean_squared_error(frame.total, frame.sum_prediction),
        "loss": found["zero.loss"] + found["parity.loss"] + found["sum.loss"],
        "sequences": 200,
    }
    assert {name: found[name] for name in expected} == pytest.approx(expected, rel=1e-4)
    assert min(found["zero.accuracy"], found["parity.accuracy"]) > 0.95
    assert found["sum.rmse"] < 0.6 * found["sum.baseline_rmse"]


def test_the_report_has_a_part_for_each_task(run):
    page = (run / "report.html").read_text()
    for name, metric in (("zero", "auc"), ("parity", "accuracy"), ("sum", "rmse")):
        assert f"Where it goes wrong: {name}" in page
        assert f"validation {name}.{metric}" in page
    assert (page.count("Confusion matrix"), page.count(">Residuals")) == (2, 1)
    assert "baseline_" not in page


def test_the_same_call_finds_its_run_and_another_task_is_refused(run):
    before = (run / "metrics.json").stat().st_mtime_ns
    sections = {"data": {"validation": 0.2}, "train": {"epochs": 12, "lr": 0.02, "metric": "parity.accuracy"}}
    support.fit(support.sentences(400), run, task=[LABEL, TAGS, TOTAL], **sections)
    assert (run / "metrics.json").stat().st_mtime_ns == before
    with pytest.raises(InputError, match="another run"):
        support.fit(support.sentences(400), run, task=[LABEL, TAGS, TOTAL | {"loss_weight": 2}], **sections)


def test_only_what_needs_version_2_is_stored_as_that(run, tmp_path):
    support.fit(support.sentences(), tmp_path)
    for folder, version in ((run, 2), (tmp_path, 1)):
        for file in ("data/manifest.json", "model/model.json"):
            assert json.loads((folder / file).read_text())["version"] == version


def test_the_loss_is_the_weighted_sum_of_the_tasks_mean_losses():
    table = without(support.sentences(), "total", range(45))
    network = support.untrained(table, support.config(task=[LABEL, TAGS | {"loss_weight": 3}, TOTAL]))
    batch = support.batch_of(table, network.preprocessor)
    found = network.metrics(network.metric_sums(batch))
    expected = found["zero.loss"] + 3 * found["parity.loss"] + found["sum.loss"]
    assert support.loss_of(network, batch).item() / len(table) == pytest.approx(expected, rel=1e-5)
    assert found["loss"] == pytest.approx(expected)


def test_a_row_is_skipped_only_if_it_has_none_of_the_targets():
    table = without(without(support.sentences(), "label", range(20)), "tags", range(15, 30))
    model = support.fit(table, task=[LABEL, TAGS])
    assert model.metrics["data"]["train"]["skipped"] == {"null_target": 5}
    found, frame = model.evaluate(table), model.predict(table.to_pandas())
    labelled, tagged = frame[frame.label.notna()], frame[frame.tags.notna()]
    assert found["zero.accuracy"] == pytest.approx((labelled.label == labelled.zero_prediction).mean())
    assert found["parity.accuracy"] == pytest.approx(
        (np.hstack(tagged.tags) == np.hstack(tagged.parity_prediction)).mean()
    )


def test_a_weight_may_be_shared_and_is_needed_only_beside_a_target():
    table = without(support.sentences(), "label", range(20))
    network = support.untrained(
        without(table, "total", range(20)), support.config(task=[LABEL | {"weight": "total"}, TAGS])
    )
    assert network.preprocessor.codecs["total"].deviation == pytest.approx([np.mean(table["total"][20:])], rel=1e-3)
    assert support.loss_of(
        network, support.batch_of(without(table, "total", range(20)), network.preprocessor)
    ).isfinite()
    both = [TAGS | {"weight": "total"}, LABEL | {"weight": "total"}]
    assert support.fit(table, task=both).metrics["data"]["train"]["used"] == 60
    with pytest.raises(InputError, match="a weight is missing"):
        support.fit(without(table, "total", [3]), task=both)


def test_on_events_a_keys_prediction_is_on_each_of_its_rows_if_another_task_answers_there():
    table = support.clicks()
    model = support.fit(table, task=[PAGE, CHURN], inputs=CLICKS, data=support.EVENTS)
    by_key = model.predict(table.to_pandas()).set_index("user")
    by_event = model.predict(table.to_pandas(), per="token")
    assert (len(by_key), len(by_event)) == (30, len(table))
    assert by_event.churn_probability.tolist() == pytest.approx(by_key.churn_probability[by_event.user].tolist())
    last = by_event.sort_values("at").groupby("user").last()
    assert last.page_prediction.tolist() == by_key.page_prediction[last.index].tolist()


def test_a_label_that_training_saw_is_not_scored_beside_a_later_event():
    table, at = support.clicks(), pd.Timestamp("2024-01-01 12:00")
    data = support.EVENTS | {"validation": {"after": str(at)}}
    both, alone = (support.fit(table, task=tasks, inputs=CLICKS, data=data) for tasks in ([PAGE, CHURN], [CHURN]))
    assert alone.metrics["data"]["validation"]["skipped"]["label_seen_earlier"]
    assert both.metrics["data"]["validation"]["used"] == (table.to_pandas()["at"] >= at).sum()
    for metric in ("churn.baseline_accuracy", "churn.baseline_loss"):
        assert both.metrics["validation"][metric] == pytest.approx(alone.metrics["validation"][metric])


def test_a_target_that_a_held_out_split_lacks_is_warned_of():
    events = support.clicks().to_pandas()
    events["at"] = events.groupby("user")["at"].rank()
    model = support.fit(events, task=[CHURN, PAGE], inputs=CLICKS, data=support.EVENTS | {"validation": {"after": 3}})
    (warning,) = model.metrics["warnings"]
    assert warning.startswith(
        'no validation sequence has a value of "churned", so task.churn gets no validation scores'
    )
    assert model.metrics["validation"]["churn.auc"] is None


def test_the_loss_weight_of_a_lone_task_has_no_effect(caplog):
    found = support.fit(support.sentences(), task=[TOTAL | {"loss_weight": 5}]).evaluate(support.sentences())
    assert found["loss"] == found["sum.loss"]
    assert "task.sum.loss_weight has no effect" in caplog.text


def test_a_state_carries_every_task_on():
    frame = support.clicks().to_pandas().sort_values("at")
    model = support.fit(frame, task=[PAGE, SPEND], inputs=CLICKS, data=support.EVENTS, train={"truncate": 4})
    _, state = model.advance(frame[:70], per="token")
    later, _ = model.advance(frame[70:], state, per="token")
    whole = model.predict(frame, per="token")[70:]
    for column in ("page_surprise", "spend_surprise", "spend_prediction"):
        np.testing.assert_allclose(later[column], whole[column], atol=1e-5)


def test_windows_change_no_tasks_metrics():
    table = support.clicks()
    network = support.untrained(table, support.config(CLICKS, [PAGE, SPEND], data=support.EVENTS))
    batch = support.batch_of(table, network.preprocessor)
    whole, in_windows = (network.metrics(network.metric_sums(batch, window)) for window in (None, 2))
    assert in_windows == pytest.approx(whole, rel=1e-5)


def test_a_label_table_may_hold_several_targets():
    labels = support.cutoffs().to_pandas().assign(value=np.arange(60.0))
    tasks = [CHURN | {"target": "left"}, TOTAL | {"target": "value"}]
    data = support.EVENTS | {"labels": {"source": labels, "as_of": "cutoff"}}
    model = support.fit(support.clicks(), task=tasks, inputs=CLICKS, data=data)
    scored = model.predict(support.clicks(), labels=labels).dropna()
    rmse = reference.root_mean_squared_error(scored.value, scored.sum_prediction)
    assert model.evaluate(support.clicks(), labels=labels)["sum.rmse"] == pytest.approx(rmse, rel=1e-4)


@pytest.mark.parametrize("tasks", [{"type": "regress", "target": "total"}, [TOTAL, LABEL | {"name": "renamed"}]])
def test_a_warm_start_takes_each_head_by_its_task_and_target(run, tasks):
    table = support.sentences(400)
    train = {"warm_start": str(run), "lr": 1e-9, "epochs": 1}
    model = support.fit(table, task=tasks, data={"validation": 0.2}, train=train)
    predicted = model.predict(table)["sum_prediction" if isinstance(tasks, list) else "prediction"]
    np.testing.assert_allclose(predicted, sparkseq.load(run).predict(table)["sum_prediction"], atol=1e-3)


def test_the_encoder_reads_backward_only_if_every_task_may():
    def is_bidirectional(tasks):
        return support.untrained(
            support.clicks(), support.config(CLICKS, tasks, data=support.EVENTS)
        ).encoder.looks_ahead

    assert is_bidirectional([CHURN])
    assert not is_bidirectional([CHURN, PAGE])


@pytest.mark.parametrize(
    ("tasks", "sections", "message"),
    [
        ({"zero": LABEL, "sum": TOTAL}, {}, "several tasks are a list, not a mapping"),
        ([], {}, "task: the list is empty"),
        ([LABEL, TOTAL | {"name": "Zero"}], {}, 'two tasks are named "Zero"'),
        ([LABEL, {"type": "regress", "target": "total"}], {}, "task 2 of the list has no name"),
        ([LABEL | {"name": "a.b"}], {}, "Use letters, digits and _"),
        ([LABEL | {"name": "skipped"}], {}, "names of other metrics"),
        ([LABEL, TOTAL | {"per": "tokens"}], {}, r'task\.sum\.per: unknown value "tokens"'),
        ([LABEL, TOTAL | {"target": "nope"}], {}, r'task\.sum\.target: .* has no column "nope"'),
        ([LABEL, TOTAL | {"target": "LABEL"}], {}, r'task\.sum\.target: "LABEL" is also task\.zero\.target'),
        ([LABEL | {"weight": "total"}, TOTAL], {}, r'"total" is also task\.zero\.weight'),
        ([LABEL, TAGS | {"type": "seq2seq", "per": "sequence"}], {}, "seq2seq cannot share an encoder, because"),
        ([LABEL, PAGE | {"target": "words"}], {"model": {"bidirectional": True}}, "would see the token it predicts"),
        ([LABEL, TAGS], {"train": {"truncate": 4}}, "needs a target in every window"),
        ([LABEL, TAGS], {"train": {"metric": "accuracy"}}, r'no metric "accuracy".\nDid you mean "zero\.accuracy"'),
    ],
)
def test_a_list_that_cannot_work_is_refused_with_the_reason(tasks, sections, message):
    given = support.settings(**sections) | {"task": tasks, "output": None}
    del given["data"]["train"]
    with pytest.raises(InputError, match=message):
        sparkseq.fit(support.sentences(), **given)


def test_a_frame_and_a_label_cannot_share_a_convolutional_encoder():
    table = pa.table({"frames": torch.rand(8, 3, 4, 4).tolist(), "label": ["a", "b"] * 4})
    with pytest.raises(InputError, match="page and zero cannot share an encoder, because"):
        support.fit(
            table, task=[PAGE | {"target": "frames"}, LABEL], inputs={"frames": "number"}, model={"cell": "convlstm"}
        )


def test_an_override_names_its_task(tmp_path):
    file = tmp_path / "job.yaml"
    file.write_text(yaml.safe_dump(support.settings(task=[LABEL, TOTAL])))
    assert [task.loss_weight for task in read_config(str(file), ["task.sum.loss_weight=2"]).task] == [1, 2]
    for override in ("task.loss_weight=2", "task.total.loss_weight=2"):
        with pytest.raises(InputError, match=r"write task\.NAME\.loss_weight\. Its names: zero, sum"):
            read_config(str(file), [override])
