"""LightGBM beside the model: its scores are those that public calls give, and it never costs the report."""

import os
import subprocess
import sys

import lightgbm
import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import accuracy_score, roc_auc_score, root_mean_squared_error

from sparkseq.columns.vocabulary import FIRST_ID, MISSING, UNSEEN
from sparkseq.dataset.manifest import Manifest
from sparkseq.dataset.sample import sample_rows
from sparkseq.dataset.tabular import ranked_features, values_of
from sparkseq.model.store import load_network
from sparkseq.report.page import write_report
from sparkseq.report.rival import comparison, contests, trees
from sparkseq.report.rival.duel import Duel
from sparkseq.run.run_folder import RunFolder
from sparkseq.tasks.target import Target
from tests import support
from tests.report import histories
from tests.report.histories import cells, text

TASKS = [
    {"name": "left", "type": "classify", "target": "left", "positive": "no", "weight": "weight"},
    {"name": "tier", "type": "classify", "target": "tier", "class_weights": {2: 3}},
    {"name": "value", "type": "regress", "target": "value"},
    {"name": "pair", "type": "regress", "target": "pair"},
]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """It has a test split and no validation split, and each target is missing in some rows."""
    output, (events, labels) = tmp_path_factory.mktemp("run"), histories.tables()
    labels["pair"] = [[value, -value] for value in labels.value]
    labels["tier"] = labels.tier.astype("Int64")
    for offset, name in enumerate(("left", "tier", "value")):
        labels.loc[offset::9, name] = None
    histories.fit(output, events, labels, TASKS, data={"validation": 0, "test": 0.3})
    return RunFolder(str(output))


def columns(run, split, *names):
    preprocessor = load_network(run.model).preprocessor
    rows = sample_rows(run.data, Manifest.load(run.data).splits[split], 10_000)
    features = np.hstack([ranked_features(rows, preprocessor), values_of(rows, preprocessor, "plan")], dtype="float32")
    return features, *(values_of(rows, preprocessor, name)[:, 0] for name in names)


def boosted(features, labels, weights=None, rounds=200, **settings):
    rows = lightgbm.Dataset(features, labels, weight=weights, categorical_feature=[features.shape[1] - 1])
    share = max(0.3, 10 / features.shape[1])
    return lightgbm.train(trees.SETTINGS | {"feature_fraction": share} | settings, rows, rounds)


def rewritten(run):
    write_report(run)
    return run.report.read("").decode()


def contest(run, name):
    network = load_network(run.model)
    (task,) = (task for task in network.tasks if task.name == name)
    return contests.contest_for(task, Target.of(network.preprocessor, name))


def test_both_sides_scores_equal_an_independent_computation(run):
    page, ours = rewritten(run), support.metrics_of(run.root)["test"]
    x, left, tier, value, weight = columns(run, "train", "left", "tier", "value", "weight")
    held_out, *truths = columns(run, "test", "left", "tier", "value")
    scale = load_network(run.model).preprocessor.codecs["value"]

    known, scored = left != MISSING, truths[0] != MISSING
    guesses = boosted(x[known], left[known] == FIRST_ID, weight[known], objective="binary").predict(held_out[scored])
    expected = {"left.auc": (scored.sum(), roc_auc_score(truths[0][scored] == FIRST_ID, guesses))}

    known, scored = tier != MISSING, truths[1] != MISSING
    weights = np.where(tier[known] == FIRST_ID + 2, 3, 1)
    booster = boosted(x[known], tier[known] - FIRST_ID, weights / weights.mean(), objective="multiclass", num_class=3)
    guesses = booster.predict(held_out[scored]).argmax(axis=1) + FIRST_ID
    expected["tier.accuracy"] = scored.sum(), accuracy_score(truths[1][scored], guesses)

    known, scored = ~np.isnan(value), ~np.isnan(truths[2])
    guesses = boosted(x[known], value[known], objective="regression").predict(held_out[scored])
    expected["value.rmse"] = scored.sum(), root_mean_squared_error(truths[2][scored], guesses) * scale.deviation[0]

    for metric, (rows, score) in expected.items():
        headings, row = cells(page, f"rival-{metric.split('.')[0]}")
        assert (headings[0], *row[:2]) == (metric.split(".")[1], "test", str(rows))
        assert list(map(float, row[2:5])) == pytest.approx([ours[metric], score, ours[metric] - score], abs=2e-3)
        assert float(row[3]) == pytest.approx(score, abs=1e-4)
    assert 'id="rival-pair"' not in page
    assert f"trained on {len(x)} of the {len(x)} training rows, with the model's weights" in text(page)
    assert "it ran 200 round(s)" in text(page)
    assert "does not earn its keep: on the test rows" in text(page.partition('id="rival-value"')[2])


def test_the_rounds_are_the_best_on_validation_and_the_test_split_decides(tmp_path):
    events, labels = histories.tables()
    labels["note"] = "a few words"
    inputs = histories.INPUTS | {"note": "text"}
    _, page = histories.fit(tmp_path, events, labels, {"type": "classify", "target": "left"}, inputs, {"test": 0.2})
    run = RunFolder(str(tmp_path))
    (x, y), (held_out, truths) = columns(run, "train", "left"), columns(run, "validation", "left")
    booster = boosted(x, y - FIRST_ID, rounds=120, objective="binary")
    curve = [roc_auc_score(truths, booster.predict(held_out, num_iteration=n)) for n in range(1, 121)]
    kept = int(text(page).partition("validation rows kept ")[2].split()[0])

    _, validation, test = cells(page, "rival")
    assert (validation[0], test[0]) == ("validation", "test")
    assert float(validation[3]) == pytest.approx(max(curve), abs=1e-4)
    assert curve[kept - 1] == pytest.approx(max(curve))
    assert "on the test rows" in text(page)
    assert "describe the example, except note" in text(page)


def test_a_sample_and_a_time_limit_are_owned_up_to(run, monkeypatch):
    monkeypatch.setattr(comparison, "_MOST_TRAINING_ROWS", 100)
    monkeypatch.setattr(comparison, "_FEWEST_ROWS", 1)
    monkeypatch.setattr(trees, "_MOST_SECONDS", 0)
    said = text(rewritten(run))
    assert int(said.partition("It was trained on ")[2].split()[0]) == pytest.approx(100, abs=1)
    assert "The model had them all" in said
    assert "it ran 1 round(s). It reached its time limit" in said


def test_the_interval_is_that_of_paired_rows_and_a_tie_is_called_a_tie(run):
    random, rmse = np.random.default_rng(0), contest(run, "value")
    truths = random.normal(size=2000)
    good, alike, poor = (rmse.tree_guesses(truths + random.normal(0, noise, 2000)) for noise in (0.5, 0.5, 0.6))
    pairs = ((good, alike), (good, good), (good, poor), (poor, good))
    assert [Duel.of(rmse, truths, *pair).winner for pair in pairs] == ["neither", "neither", "model", "trees"]
    assert Duel.of(rmse, truths[:20], good[:20], poor[:20]).winner is None

    classes, is_right = np.zeros(2000, int), random.random((2, 2000)) < [[0.8], [0.7]]
    is_right[1, :1500] = is_right[0, :1500]
    duel, gains = Duel.of(contest(run, "tier"), classes + FIRST_ID, *(1 - is_right)), np.subtract(*is_right * 1.0)
    assert duel.winner == "model"
    assert duel.interval == pytest.approx(gains.mean() + np.array([-1.96, 1.96]) * gains.std() / 2000**0.5, abs=2e-3)


def test_an_unseen_label_is_wrong_and_a_missing_one_is_not_scored(run):
    truths, guesses = np.array([FIRST_ID, UNSEEN, MISSING]), np.zeros(3, int)
    duel = Duel.of(contest(run, "tier"), truths, guesses, guesses)
    assert (duel.rows, duel.model) == (2, 0.5)
    assert Duel.of(contest(run, "left"), truths[::2], guesses[:2], guesses[:2]) is None


def test_too_many_classes_have_no_rival(run, monkeypatch):
    monkeypatch.setattr(contests, "MOST_CLASSES", 2)
    assert contest(run, "tier") is None


def test_without_the_extra_one_line_says_how_to_get_it(run, monkeypatch):
    monkeypatch.setitem(sys.modules, "lightgbm", None)
    said = text(rewritten(run))
    assert said.count("pip install 'sparkseq[lightgbm]'") == 1
    assert "Against LightGBM" not in said


def test_a_lightgbm_that_cannot_load_does_not_cost_the_report(run, monkeypatch, tmp_path):
    (tmp_path / "lightgbm.py").write_text("raise OSError('<libgomp.so.1>: cannot open shared object file')")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "lightgbm")
    page = rewritten(run)
    assert "LightGBM, which failed. OSError: &lt;libgomp.so.1&gt;" in page
    assert len(cells(page, "samples-left")) == 11


def test_a_validation_table_needs_no_weights(tmp_path):
    events, labels = histories.tables(150)
    table = pd.merge(events, labels, on="user")
    data = support.EVENTS | {"validation": table[table.user >= 100].drop(columns="weight")}
    task = {"type": "classify", "target": "left", "weight": "weight"}
    support.fit(table[table.user < 100], tmp_path, inputs=histories.INPUTS, task=task, data=data, train={"epochs": 1})
    assert cells((tmp_path / "report.html").read_text(), "rival")[1][:2] == ["validation", "50"]


def test_it_runs_after_torchs_threads_and_leaves_them_as_they_were():
    script = """
import numpy as np, torch
from sparkseq.report.rival.trees import Rows, Trees
torch.set_num_threads(2)
ones = torch.ones(600, 600)
before = (ones @ ones).exp2().isinf().sum()
x = np.random.default_rng(0).normal(size=(200, 3))
found = Trees.fit({"objective": "binary"}, Rows(x, x[:, 0] > 0), None, []).predict(x)
assert np.mean((found > 0.5) == (x[:, 0] > 0)) > 0.95
assert torch.get_num_threads() == 2 and (ones @ ones).exp2().isinf().sum() == before
"""
    environment = os.environ | {"OMP_NUM_THREADS": "2"}
    subprocess.run([sys.executable, "-c", script], env=environment, cwd=support.ROOT, check=True, timeout=120)
