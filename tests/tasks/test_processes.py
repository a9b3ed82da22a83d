"""`next` over cases: their ends, the time until the next activity, and their continuations."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from sparkseq import InputError
from tests import support

CASES = {"group_by": ["case"], "order_by": ["at"]}
INPUTS = {"activity": "category", "at": "time"}
ACTIVITY = {"type": "next", "target": "activity", "end": True}
BOTH = ACTIVITY | {"target": ["activity", "at"]}
ROUTES = (["mail", "check", "approve", "pay"], ["phone", "check", "reject"])
HOURS = {"mail": 0, "phone": 0, "check": 1, "approve": 24, "reject": 6, "pay": 72}
"""Since the activity before."""


def cases(count=80):
    rows = []
    for case in range(count):
        route, start = ROUTES[case % 2], pd.Timestamp("2024-01-01") + pd.Timedelta(hours=17 * case)
        hours = np.cumsum([HOURS[activity] for activity in route])
        rows += [(case, start + pd.Timedelta(hours=own), name) for own, name in zip(hours, route, strict=True)]
    return pd.DataFrame(rows, columns=["case", "at", "activity"])


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return tmp_path_factory.mktemp("process")


@pytest.fixture(scope="module")
def model(run):
    train = {"epochs": 40, "lr": 0.02, "batch_tokens": 64}
    return support.fit(
        cases(), run, inputs=INPUTS, task=BOTH, data=CASES | {"validation": 0.25}, model={"hidden": 24}, train=train
    )


def test_it_learns_each_next_activity_its_time_and_the_end(model):
    scores, predicted = model.metrics["validation"], model.predict(cases(2), per="token")
    assert predicted.activity_prediction.tolist() == ["check", "approve", "pay", "(end)", "check", "reject", "(end)"]
    assert (predicted.activity_end_probability > 0.9).tolist() == (predicted.activity_prediction == "(end)").tolist()
    assert predicted.at_prediction[[0, 1, 2, 4, 5]].tolist() == pytest.approx(
        3600 * np.array([1, 24, 72, 1, 6]), rel=0.15
    )
    assert scores["activity.accuracy"] == 1 > scores["activity.baseline_accuracy"] > 0.75
    assert scores["at.mae"] < 0.1 * scores["at.baseline_mae"]


def test_the_metrics_equal_a_count_of_the_predictions():
    events = cases(9)
    model = support.untrained_model(pa.table(events), support.config(INPUTS, BOTH, data=CASES))
    metrics, predicted, later = (
        model.evaluate(events),
        model.predict(events, per="token"),
        events.groupby("case").shift(-1),
    )
    errors = (predicted.at_prediction - (later["at"] - events["at"]).dt.total_seconds()).dropna()
    assert metrics["activity.accuracy"] == (predicted.activity_prediction == later.activity.fillna("(end)")).mean()
    assert metrics["activity.baseline_accuracy"] == pytest.approx(1 - 4 / len(events))  # It approves every case.
    assert (metrics["at.mae"], metrics["at.rmse"]) == pytest.approx(
        (errors.abs().mean(), (errors**2).mean() ** 0.5), rel=1e-5
    )


def test_a_case_is_continued_to_its_end_which_gives_its_remaining_time(model):
    events = cases(4)
    begun = events[events.groupby("case").cumcount() <= events.case]
    predicted = model.predict(begun, steps=20)
    assert predicted.activity_continuation.map(list).tolist() == [ROUTES[0][1:], ["reject"], ["pay"], []]
    assert predicted.at_remaining_seconds.tolist() == pytest.approx(3600 * np.array([97, 6, 72, 0]), rel=0.15)
    assert predicted.ended.all()

    short = model.predict(begun, steps=2)
    assert (short.ended.tolist(), short.at_remaining_seconds.isna().tolist()) == (
        [False, True, True, True],
        [True, False, False, False],
    )
    assert list(short.activity_continuation[0]) == ["check", "approve"]
    assert model.predict(begun, steps=3).ended.all()  # The longest has three to come, and its end takes no step.


def test_each_step_is_what_predict_gives_once_the_step_before_has_happened():
    events = cases(6).assign(cost=np.arange(21.0), note="a few words")
    inputs = INPUTS | {"cost": "number", "note": "text"}
    task = {"type": "next", "target": ["activity", "at", "cost"], "repeats": True}
    model = support.untrained_model(pa.table(events), support.config(inputs, task, data=CASES))
    continued = model.predict(events, steps=4)
    _, state = model.advance(events.groupby("case").head(1))
    carried, _ = model.advance(events[events.groupby("case").cumcount() > 0], state, steps=4)
    np.testing.assert_allclose(np.stack(carried.cost_continuation), np.stack(continued.cost_continuation), rtol=1e-4)
    for step in range(4):
        new = model.predict(events)
        assert new.activity_prediction.tolist() == [own[step] for own in continued.activity_continuation]
        for name in ("at", "cost"):
            np.testing.assert_allclose(
                new[f"{name}_prediction"], np.stack(continued[f"{name}_continuation"])[:, step], rtol=1e-3
            )
        at = events.groupby("case")["at"].max().to_numpy() + pd.to_timedelta(new.at_prediction.round(3), "s")
        happened = {"at": at, "activity": new.activity_prediction, "cost": new.cost_prediction, "note": "a few words"}
        events = pd.concat([events, new[["case"]].assign(**happened)], ignore_index=True)


def test_a_loop_ends_once_it_has_more_likely_than_not_ended_and_with_no_end_at_the_limit(caplog):
    table = pa.table({"activity": [["wait"] * 10] * 20, "cost": [[1.0] * 10] * 20})
    model = support.untrained_model(table, support.config({"activity": "category"}, ACTIVITY))
    model._network.head.output.weight.data.zero_()  # So an end has the probability 1/11, whatever came before.
    assert model.predict(table[:1], steps=100)["continuation"].to_pylist() == [["wait"] * 7]

    job = support.config({"activity": "category", "cost": "number"}, {"type": "next", "target": "cost"})
    endless = support.untrained_model(table, job)
    assert len(endless.predict(table[:1], steps=30)["continuation"][0]) == 30
    assert 'does not predict "activity"' in caplog.text
    for steps in (0, 10_001, 2.5):
        with pytest.raises(InputError, match="steps: expected a whole number from 1 to 10,000"):
            endless.predict(table, steps=steps)


@pytest.mark.parametrize(
    ("data", "ends"),
    [
        ({}, 10),
        ({"max_length": 3, "overlong": "keep_last"}, 10),
        ({"max_length": 2, "overlong": "split"}, 10),
        ({"max_length": 3, "overlong": "keep_first"}, 5),
        ({"validation": {"after": "2024-01-05"}}, 3),
    ],
)
def test_a_case_that_is_cut_short_has_no_end(data, ends, tmp_path):
    _, _, preprocessor = support.prepare(pa.table(cases(10)), support.config(INPUTS, ACTIVITY, tmp_path, CASES | data))
    assert preprocessor.baselines["activity"].get("ends", 0) == ends


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"test": {"last": 1}}, "data.test.last: .* training would see no end"),
        ({"max_length": 2, "overlong": "keep_first"}, "task.end: no training sequence reaches its end"),
    ],
)
def test_an_end_that_training_would_never_see_is_refused(data, message):
    with pytest.raises(InputError, match=message):
        support.fit(cases(), inputs=INPUTS, task=ACTIVITY, data=CASES | data)


@pytest.mark.parametrize(("order_by", "warnings"), [(["day"], ["71% of the training events tie"]), (["day", "at"], [])])
def test_many_ties_are_warned_of(order_by, warnings):
    model = support.fit(cases().assign(day=1), inputs=INPUTS, task=ACTIVITY, data=CASES | {"order_by": order_by})
    assert [own[:30] for own in model.metrics["warnings"]] == warnings


def test_a_long_case_that_sheds_its_later_events_has_no_end():
    table = pa.table({"case": [0] * 3_000, "at": np.arange(3_000), "activity": ["a", "b"] * 1_500})
    job = support.config({"activity": "category"}, ACTIVITY, data=CASES | {"max_length": 4, "overlong": "keep_first"})
    assert support.statistics_of(table, job, batch_rows=1_500).ends("activity") == 0


@pytest.mark.parametrize(("end", "label"), [(True, None), (0, 0), ("-1", -1)])
def test_among_numbers_the_end_is_null_or_has_a_label_of_its_own(end, label, tmp_path):
    table, train = pa.table({"activity": [[1, 2]] * 60}), {"epochs": 30, "lr": 0.05}
    sections = {"inputs": {"activity": "category"}, "data": {"validation": table}, "train": train}
    model = support.fit(table, tmp_path, task=ACTIVITY | {"end": end}, **sections)
    assert (model.labels, model.predict(table[:1], per="token")["prediction"].to_pylist()) == (
        [1, 2, label],
        [[2, label]],
    )
    assert "By the length of the prefix" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize(
    ("task", "message"),
    [
        (ACTIVITY | {"end": "pay"}, 'task.end: "activity" already has the value "pay"'),
        (ACTIVITY | {"target": "at"}, 'task.end: it is for categories, and "at" is a time'),
        (ACTIVITY | {"target": "case", "end": "done"}, 'task.end: "done" does not fit "case", which holds int64'),
    ],
)
def test_an_end_that_cannot_be_told_apart_is_refused(task, message):
    with pytest.raises(InputError, match=message):
        support.fit(cases(), inputs=INPUTS | {"case": "category"}, task=task, data=CASES)


def test_the_report_scores_by_the_length_of_the_prefix(model, run):
    network, events = model._network, cases(9)
    batch = support.batch_of(pa.table(events), network.preprocessor)
    predictions, _ = network.predict(batch, "token")
    of_activity, of_time = (
        task.figures(target, [task.answers(target, batch, own)])[-1]
        for (task, target), own in zip(network.tasks.with_targets(network.preprocessor), predictions, strict=True)
    )
    assert {name: row[:2] for name, row in of_activity.rows.items()} == {
        "1": [9, 1],
        "2": [9, 1],
        "3": [9, 1],
        "4": [5, 1],
    }
    third = model.predict(events, per="token").query("activity == 'approve'").at_prediction
    assert of_time.rows["3"] == pytest.approx([5, (third - 72 * 3600).abs().mean()], abs=1)
    assert (run / "report.html").read_text().count("By the length of the prefix") == 2
