"""Each metric against scikit-learn, or against its definition, on the model's own predictions."""

import itertools
import math
from collections import Counter

import numpy as np
import pyarrow as pa
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics as reference

from sparkseq.columns.vocabulary import FIRST_ID
from sparkseq.tasks.metrics.spans import Spans
from tests import support


def flat(column):
    return column.combine_chunks().flatten().to_pylist()


@pytest.mark.parametrize("positive", [None, "no"])
def test_two_class_metrics_match_scikit_learn(positive):
    table = support.sentences(300)
    model = support.untrained_model(
        table, support.config(task={"type": "classify", "target": "label", "positive": positive})
    )
    frame = model.predict(table.to_pandas())
    probabilities = np.stack(frame.probabilities)
    score, truth = probabilities[:, model.labels.index(positive or "yes")], frame.label == (positive or "yes")
    expected = {
        "accuracy": reference.accuracy_score(frame.label, frame.prediction),
        "macro_f1": reference.f1_score(frame.label, frame.prediction, average="macro"),
        "auc": reference.roc_auc_score(truth, score),
        "average_precision": reference.average_precision_score(truth, score),
        "loss": reference.log_loss(frame.label, probabilities),
        "baseline_accuracy": frame.label.value_counts(normalize=True).max(),
        "sequences": 300,
    }
    found = model.evaluate(table)
    assert {name: found[name] for name in expected} == pytest.approx(expected, abs=1e-3)


def test_a_label_or_token_first_seen_at_test_time_is_counted():
    model = support.untrained_model(support.sentences(), support.config())
    found = model.evaluate(pa.table({"words": [["w1", "new"], ["w2", "w3"]], "label": ["maybe", "maybe"]}))
    assert (found["accuracy"], found["unseen_target_rate"], found["unseen_rate.words"]) == (0, 1, 0.25)
    assert found["auc"] is None


def test_tokens_with_no_label_count_for_nothing():
    table = support.sentences()
    model = support.untrained_model(table, support.config(task={"type": "classify", "target": "tags", "per": "token"}))
    tags = [[tag if i % 2 else None for i, tag in enumerate(row)] for row in table["tags"].to_pylist()]
    table = pa.table({"words": table["words"], "tags": tags})
    pairs = zip(flat(table["tags"]), flat(model.predict(table)["prediction"]), strict=True)
    true, predicted = zip(*(pair for pair in pairs if pair[0]), strict=True)
    found = model.evaluate(table)
    assert found["accuracy"] == pytest.approx(reference.accuracy_score(true, predicted))
    assert found["macro_f1"] == pytest.approx(reference.f1_score(true, predicted, average="macro"))
    assert found["baseline_accuracy"] == 1  # Each word has one tag.


def test_regression_metrics_are_in_the_targets_units():
    table = support.sentences()
    model = support.untrained_model(table, support.config(task={"type": "regress", "target": "total"}))
    frame, found = model.predict(table.to_pandas()), model.evaluate(table)
    assert found["rmse"] == pytest.approx(reference.root_mean_squared_error(frame.total, frame.prediction), rel=1e-5)
    assert found["mae"] == pytest.approx(reference.mean_absolute_error(frame.total, frame.prediction), rel=1e-5)
    assert found["baseline_rmse"] == pytest.approx(frame.total.std(ddof=0), rel=1e-5)


@pytest.mark.parametrize("score", ["all", "last"])
def test_next_is_scored_on_each_position_predicting_the_one_after(score):
    random = np.random.default_rng(0)
    rows = [random.integers(15, size=random.integers(1, 9)).tolist() for _ in range(80)]
    task = {"type": "next", "target": "items", "per": "token", "top_k": 15, "score": score}
    table = pa.table({"items": rows})
    model = support.untrained_model(table, support.config({"items": "category"}, task))

    ranks, logs = [], []
    for row in model.predict(table).to_pylist():
        for top, following in list(zip(row["top_k"], row["items"][1:], strict=False))[-1 if score == "last" else 0 :]:
            ranks.append([entry["label"] for entry in top].index(following))
            logs.append(math.log(top[ranks[-1]]["probability"]))
    found = model.evaluate(table)
    assert found["accuracy"] == pytest.approx(np.mean(np.array(ranks) == 0))
    assert found["hit_at_10"] == pytest.approx(np.mean(np.array(ranks) < 10))
    assert found["perplexity"] == pytest.approx(math.exp(-np.mean(logs)), rel=1e-5)
    if score == "all":
        pairs = Counter(pair for row in rows for pair in itertools.pairwise(row))
        commonest = sum(max(pairs[before, after] for after in range(15)) for before in range(15))
        assert found["baseline_accuracy"] == pytest.approx(commonest / pairs.total())


def test_the_baseline_for_a_next_number_repeats_the_last():
    table = pa.table({"x": [[1.0, 4.0, 0.0], [7.0]]})
    model = support.untrained_model(table, support.config({"x": "number"}, {"type": "next", "target": "x"}))
    assert model.evaluate(table)["baseline_mae"] == pytest.approx(3.5)


TAGS = ["B-x", "B-y", "I-x", "I-y", "O"]


def spans_in(sentences):
    found = []
    for number, tags in enumerate(sentences):
        for i, tag in enumerate(tags):
            if tag.startswith("I") and i and tags[i - 1][2:] == tag[2:]:
                found[-1][-1] = i
            elif tag != "O":
                found.append([number, tag[2:], i, i])
    return set(map(tuple, found))


@given(st.lists(st.lists(st.tuples(st.sampled_from(TAGS), st.sampled_from(TAGS)), min_size=1, max_size=7), min_size=1))
def test_spans_are_counted_as_defined(sentences):
    sides = [[[pair[side] for pair in sentence] for sentence in sentences] for side in (0, 1)]
    ids = [torch.tensor([FIRST_ID + TAGS.index(tag) for tags in side for tag in tags]) for side in sides]
    predicted, true = map(spans_in, sides)
    counts = Spans(TAGS).count(*ids, torch.tensor([len(sentence) for sentence in sentences]))
    assert counts.tolist() == [len(predicted & true), len(predicted), len(true)]


def test_bio_tags_get_a_span_f1():
    table = pa.table({"words": [list("abc"), ["d"]], "tags": [["B-x", "I-x", "O"], ["B-y"]]})
    model = support.untrained_model(table, support.config(task={"type": "classify", "target": "tags", "per": "token"}))
    predicted, true = (
        spans_in(column.to_pylist()) for column in model.predict(table).select(["prediction", "tags"]).columns
    )
    assert model.evaluate(table)["span_f1"] == pytest.approx(2 * len(predicted & true) / (len(predicted) + len(true)))
