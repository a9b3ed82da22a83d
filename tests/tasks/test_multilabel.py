"""`multilabel`, against scikit-learn on the model's own predictions."""

import numpy as np
import pyarrow as pa
import pytest
from sklearn import metrics as reference
from sklearn.preprocessing import MultiLabelBinarizer

from sparkseq import InputError, load
from tests import support

TASK = {"type": "multilabel", "target": "low"}
LABELS = [0, 1, 2, 3]


def sentences(rows=300, seed=0):
    """`low` lists the numbers under 4 among the words, as often as they occur. Some lists are empty."""
    frame = support.sentences(rows, seed).to_pandas()
    return frame.assign(low=[[int(word[1]) for word in words if word < "w4"] for words in frame.words])


def indicators(lists):
    return MultiLabelBinarizer(classes=LABELS).fit_transform(lists)


def test_it_learns_and_the_report_scores_each_label(tmp_path):
    model = support.fit(sentences(), tmp_path, task=TASK, data={"validation": 0.2}, train={"epochs": 10, "lr": 0.03})
    scores = model.metrics["validation"]
    assert scores["micro_f1"] > 0.97 > 0.8 > scores["baseline_micro_f1"]
    predicted = model.predict(pa.table({"words": [["w3", "w7", "w0"], ["w5", "w6"], None]}))
    assert predicted["prediction"].to_pylist() == [[0, 3], [], None]
    assert model.labels == LABELS
    page = (tmp_path / "report.html").read_text()
    assert "The commonest labels" in page
    assert "validation micro_f1" in page


def test_each_label_gets_the_threshold_that_validation_prefers_unless_one_is_given(tmp_path):
    held_out = sentences(seed=1)
    sections = {"data": {"validation": held_out}, "train": {"epochs": 1}}
    fixed, fitted = (support.fit(sentences(), task=task, **sections) for task in (TASK | {"threshold": 0.5}, TASK))
    assert "thresholds" not in fixed.metrics
    for name in ("micro_f1", "macro_f1"):
        assert fitted.metrics["validation"][name] > fixed.metrics["validation"][name]
    fitted.save(tmp_path)
    frame, thresholds = load(tmp_path).predict(held_out), list(fitted.metrics["thresholds"].values())
    assert (indicators(frame.prediction) == (np.stack(frame.probabilities) >= thresholds)).all()

    few = support.fit(sentences(), task=TASK, data={"validation": held_out[:20]}, train={"epochs": 1})
    assert set(few.metrics["thresholds"].values()) == {0.5}


@pytest.mark.parametrize("threshold", [0.5, 0.52])
def test_its_metrics_match_scikit_learn(threshold):
    training = sentences()
    model = support.fit(training, task=TASK | {"threshold": threshold}, train={"epochs": 1})
    frame = model.predict(sentences(seed=1))
    true, predicted, probabilities = indicators(frame.low), indicators(frame.prediction), np.stack(frame.probabilities)
    assert (predicted == (probabilities >= threshold)).all()
    assert 0 < predicted.mean() < 1

    priors = indicators(training.low).mean(axis=0)
    guesses = [priors >= prior for prior in priors]
    best = max(guesses, key=lambda own: reference.f1_score(indicators(training.low), [own] * 300, average="micro"))
    expected = {
        "micro_f1": reference.f1_score(true, predicted, average="micro"),
        "macro_f1": reference.f1_score(true, predicted, average="macro"),
        "loss": sum(reference.log_loss(true[:, label], probabilities[:, label]) for label in LABELS),
        "baseline_micro_f1": reference.f1_score(true, [best] * 300, average="micro"),
        "baseline_loss": sum(reference.log_loss(true[:, label], [priors[label]] * 300) for label in LABELS),
        "sequences": 300,
    }
    found = model.evaluate(frame)
    assert {name: found[name] for name in expected} == pytest.approx(expected, rel=1e-3)


def test_an_empty_list_is_a_target_and_a_null_is_none():
    frame = sentences(40)
    frame["low"] = [None, None, [], [None], *frame.low[4:]]
    assert support.fit(frame, task=TASK).metrics["data"]["train"]["skipped"] == {"null_target": 2}

    model = support.fit(frame, task=[{"name": "zero", "type": "classify", "target": "label"}, TASK | {"name": "low"}])
    assert model.metrics["data"]["train"]["used"] == 40
    with_nulls, known = model.evaluate(frame), model.evaluate(frame[2:])
    for metric in ("low.micro_f1", "low.loss"):
        assert with_nulls[metric] == pytest.approx(known[metric], rel=1e-5)
    assert model.evaluate(frame.assign(low=None))["low.loss"] is None


@pytest.mark.parametrize("held_as", [set, frozenset, np.array, lambda labels: labels[::-1] + labels])
def test_neither_the_order_nor_the_container_of_the_labels_matters(held_as):
    frame = sentences(60)
    plain, other = support.fit(frame, task=TASK), support.fit(frame.assign(low=frame.low.map(held_as)), task=TASK)
    assert list(map(repr, other.labels)) == ["0", "1", "2", "3"]
    assert other.evaluate(frame) == plain.evaluate(frame)


def test_a_label_that_training_never_saw_counts_as_missed():
    model = support.fit(sentences(), task=TASK, train={"epochs": 10, "lr": 0.03})
    found = model.evaluate(pa.table({"words": [["w1", "w2"]], "low": [[1, 2, 8, 9, 9]]}))
    assert (found["micro_f1"], found["macro_f1"], found["unseen_target_rate"]) == pytest.approx((2 / 3, 1, 0.5))


def test_event_rows_and_label_tables_may_hold_the_lists():
    events = support.clicks().to_pandas()
    events["low"] = [
        ["even", "a"][:: 1 if page % 2 else -1] if churned else []
        for churned, page in zip(events.churned, events.page, strict=True)
    ]
    sections = {"inputs": {"page": "category"}, "task": TASK}
    assert len(support.fit(events, data=support.EVENTS, **sections).predict(events)) == 30
    labels = events.groupby("user", as_index=False).low.first()
    model = support.fit(events.drop(columns="low"), data=support.EVENTS | {"labels": labels}, **sections)
    assert model.evaluate(events, labels=labels)["baseline_micro_f1"] == pytest.approx(2 / 3)


@pytest.mark.parametrize(
    ("low", "task", "message"),
    [
        (["a,b"] * 4, {}, r"one value, where a list of labels is needed.\n.*split\(low, ','\)"),
        ([[1, 0, 0], [0, 1, 1]] * 2, {}, "seems to hold a flag for each label"),
        (["['a', 'b']".split(",")] * 4, {}, "a piece of a list that was saved as text"),  # noqa: SIM905
        ([[""]] * 4, {}, 'every list in "low" is empty'),
        ([[]] * 4, {}, 'every list in "low" is empty'),
        ([[1], [2], [3], []], {"max_classes": 2}, "more than 2 labels"),
        ([[1]] * 4, {"per": "token"}, r"task\.per: unknown value"),
        ([[1]] * 4, {"threshold": 1}, r"task\.threshold: should be less than 1"),
    ],
)
def test_a_mistake_is_named(low, task, message):
    with pytest.raises(InputError, match=message):
        support.fit(sentences(4).assign(low=low), task=TASK | task)
