"""Probabilities to act on: their metrics, their calibration, and what class weights do to them."""

import json
import shutil

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import brier_score_loss
from torch.nn import functional

from sparkseq import InputError, load
from sparkseq.run.run_folder import RunFolder
from sparkseq.tasks.metrics.ranking import score_histogram
from sparkseq.tasks.metrics.reliability import calibration_error
from sparkseq.tasks.outputs import calibration, softmax
from tests import support

LABEL = {"type": "classify", "target": "label"}
STORED = support.ROOT / "tests" / "stored"
CHANCES = {"low": 0.02, "middle": 0.2, "high": 0.4}


def risks(rows, seed=0):
    """Each word has its own chance of "yes", which is never the likelier label."""
    random = np.random.default_rng(seed)
    words = random.choice(list(CHANCES), rows, p=[0.7, 0.2, 0.1])
    is_positive = random.random(rows) < [CHANCES[word] for word in words]
    return pd.DataFrame({"words": [[word] for word in words], "label": np.where(is_positive, "yes", "no")})


def noisy(rows, classes, seed=0):
    """The first word is the label in most rows. The others let a model learn the exceptions by heart."""
    random = np.random.default_rng(seed)
    words = random.integers([classes, 40, 40, 40], size=(rows, 4))
    labels = np.where(random.random(rows) < 0.6, words[:, 0], random.integers(classes, size=rows))
    return pd.DataFrame({"words": list(words + np.array([100, 0, 0, 0])), "label": labels})


def chances_of(model):
    return model.predict(pd.DataFrame({"words": [[word] for word in CHANCES]}))


def without_the_key(file):
    """As a release without calibration stored it."""
    stored = json.loads(file.read_text())
    del stored["task"]["calibrate"]
    file.write_text(json.dumps(stored))


@pytest.mark.parametrize("positive", ["yes", "no"])
def test_the_metrics_match_a_computation_from_the_predictions(positive):
    table = support.sentences(300)
    model = support.fit(table, task=LABEL | {"positive": positive}, train={"lr": 0.02})
    held_out = support.sentences(200, seed=1).to_pandas()
    rows = model.predict(held_out).sort_values("positive_probability")
    truth, score = (rows.label == positive).to_numpy(), rows.positive_probability.to_numpy()
    assert score.tolist() == np.stack(rows.probabilities)[:, model.labels.index(positive)].tolist()
    share = table["label"].to_pylist().count(positive) / 300
    expected = {
        "brier": brier_score_loss(truth, score),
        "baseline_brier": brier_score_loss(truth, np.full(200, share)),
        "calibration_error": np.abs((truth - score).reshape(10, 20).mean(axis=1)).mean(),
        "baseline_calibration_error": abs(truth.mean() - share),
    }
    found = model.evaluate(held_out)
    assert {name: found[name] for name in expected} == pytest.approx(expected, abs=1e-4)


def test_tied_scores_are_shared_among_the_bins_that_they_span():
    """Fifteen rows are 0.1 too high and five are 0.3 too low. The eighth bin has one of each."""
    histogram = torch.tensor([[12.0, 1.0], [3.0, 4.0]], dtype=torch.float64)
    error = calibration_error(histogram, torch.tensor([0.3, 0.5], dtype=torch.float64))
    assert error == pytest.approx((7 * 0.1 + 0.1 + 2 * 0.3) / 10)
    assert calibration_error(0 * histogram, torch.tensor([0.3, 0.5])) is None


def drawn(rows, seed):
    random = torch.Generator().manual_seed(seed)
    margins = -2.2 + 1.5 * torch.randn(rows, generator=random)
    return margins, torch.rand(rows, generator=random) < margins.sigmoid()


def test_on_many_rows_the_fit_is_logistic_regression():
    true, labels = drawn(50_000, 0)
    margins = 3 * true + 1
    reference = LogisticRegression(C=1e9, tol=1e-8).fit(margins[:, None].numpy(), labels.numpy())
    fitted = calibration.fit_margins(score_histogram(margins, labels), -1.6)
    assert fitted == pytest.approx((reference.coef_.item(), reference.intercept_.item()), abs=0.01)


@pytest.mark.parametrize(("factor", "most"), [(1, 0.005), (3, 0.02)])
def test_fifty_positives_spare_a_good_model_and_mend_an_overconfident_one(factor, most):
    population, losses = drawn(5_000, 99)[0], []
    for seed in range(20):
        true, labels = drawn(300, seed)
        slope, intercept = calibration.fit_margins(score_histogram(factor * true, labels), -1.6)
        losses.append(
            functional.binary_cross_entropy_with_logits(slope * factor * population + intercept, population.sigmoid())
        )
    least = functional.binary_cross_entropy_with_logits(population, population.sigmoid())
    assert np.mean(losses) < (1 + most) * least


@pytest.mark.parametrize("labels", [lambda m: m < -2, lambda m: m > -2, lambda m: m > 99, lambda m: m < 99])
def test_the_slope_stays_positive_and_finite_on_reversed_separable_or_one_class_data(labels):
    margins = drawn(500, 0)[0]
    slope, intercept = calibration.fit_margins(score_histogram(margins, labels(margins)), -1.6)
    assert 0.04 < slope < 5
    assert abs(intercept) < 20


def test_no_rows_change_nothing():
    nothing = torch.zeros(0, dtype=torch.long)
    assert calibration.fit_margins(score_histogram(nothing, nothing), -1.6) == (1, 0)
    assert calibration.fit_temperature(calibration.tempered_losses(torch.zeros(0, 3), nothing)) == pytest.approx(1)


@pytest.mark.parametrize("temperature", [0.5, 1, 6])
def test_the_temperature_is_found(temperature):
    logits = 2 * torch.randn(20_000, 5)
    labels = torch.multinomial(logits.softmax(dim=1), 1)[:, 0]
    found = calibration.fit_temperature(calibration.tempered_losses(temperature * logits, labels))
    assert found == pytest.approx(temperature, rel=0.04)


@pytest.mark.parametrize("classes", [2, 3])
def test_an_overfitted_model_is_mended_in_its_output_layer_alone(classes, tmp_path):
    validation, fresh = noisy(300, classes, seed=1), noisy(1000, classes, seed=2)
    sections = {"data": {"validation": validation}, "train": {"epochs": 12, "lr": 0.05, "keep": "last"}}
    raw = support.fit(noisy(100, classes), tmp_path / "raw", task=LABEL | {"calibrate": False}, **sections)
    mended = support.fit(noisy(100, classes), tmp_path / "mended", **sections)
    assert mended.evaluate(fresh)["loss"] < 0.75 * raw.evaluate(fresh)["loss"]
    assert mended.metrics["validation"] == pytest.approx(mended.evaluate(validation), abs=1e-4)
    before, after = support.weights_of(tmp_path / "raw"), support.weights_of(tmp_path / "mended")
    assert before.keys() == after.keys()
    assert {name for name in before if not before[name].equal(after[name])} == {
        "head.output.weight",
        "head.output.bias",
    }


def test_a_run_that_died_after_its_last_epoch_calibrates_alike_and_an_earlier_releases_does_not(tmp_path):
    def prepared(name, **task):
        job = support.config(task=LABEL | task, output=tmp_path / name, data={"validation": 0.5})
        return support.prepare(support.sentences(200), job)[0]

    whole, raw, earlier = prepared("whole"), prepared("raw", calibrate=False), prepared("earlier")
    stored = earlier.config()
    earlier.save_config(stored.model_copy(update={"task": support.config().task}))
    for run in (whole, raw, earlier):
        support.train_here(run)
    shutil.copytree(tmp_path / "whole", tmp_path / "died", ignore=shutil.ignore_patterns("model", "metrics.json"))
    assert support.train_here(RunFolder(tmp_path / "died"))["training"]["restarts"] == 1
    support.assert_same_weights(tmp_path / "died", tmp_path / "whole")
    support.assert_same_weights(tmp_path / "earlier", tmp_path / "raw")
    assert not support.weights_of(tmp_path / "raw")["head.output.bias"].equal(
        support.weights_of(tmp_path / "whole")["head.output.bias"]
    )
    assert "calibrate" not in (tmp_path / "earlier/model/model.json").read_text()


@pytest.mark.parametrize(
    ("task", "expected"),
    [
        (LABEL, True),
        (LABEL | {"weight": "total"}, False),
        (LABEL | {"weight": "total", "calibrate": True}, True),
        ({"type": "classify", "target": "tags", "per": "token"}, False),
    ],
)
def test_row_weights_and_tags_are_calibrated_only_on_request(task, expected):
    assert support.config(task=task).task[0].for_new_run().calibrate is expected


@pytest.fixture(scope="module")
def weighted(tmp_path_factory):
    """A run with class weights and no validation data."""
    output = tmp_path_factory.mktemp("weighted")
    train = {"epochs": 10, "batch_tokens": 512, "lr": 0.05}
    support.fit(risks(4000), output, task=LABEL | {"class_weights": {"yes": 9}}, train=train)
    return output


def test_class_weights_move_the_decision_and_not_the_probabilities(weighted):
    model, table = load(weighted), risks(4000)
    rows = chances_of(model)
    shares = (table.label == "yes").groupby(table.words.str[0]).mean()
    assert rows.positive_probability.tolist() == pytest.approx(shares[list(CHANCES)].tolist(), abs=0.02)
    assert rows.prediction.tolist() == ["no", "yes", "yes"]
    assert rows.probability.tolist() == pytest.approx(
        [1 - rows.positive_probability[0], *rows.positive_probability[1:]]
    )
    assert model.evaluate(table)["accuracy"] == (model.predict(table).prediction == table.label).mean()


def test_the_shift_is_the_same_in_a_softmax_that_is_computed_in_chunks(monkeypatch):
    output, vectors, classes = torch.nn.Linear(4, 3), torch.randn(9, 4), torch.randint(-1, 3, (9,))
    weights = torch.tensor([0.5, 1, 4])
    whole = softmax.cross_entropy(output, vectors, classes, weights, shift=weights.log())
    monkeypatch.setattr(softmax, "MOST_LOGITS", 5)
    torch.testing.assert_close(softmax.cross_entropy(output, vectors, classes, weights, shift=weights.log()), whole)


def test_a_class_that_weighs_nothing_is_never_predicted_and_does_not_sway_the_temperature():
    sections = {"data": {"validation": noisy(600, 3, seed=1)}, "train": {"epochs": 3, "lr": 0.02}}
    model = support.fit(noisy(600, 3), task=LABEL | {"class_weights": {2: 0}}, **sections)
    rows = model.predict(noisy(200, 3, seed=2))
    assert set(rows.prediction) == {0, 1}
    assert np.stack(rows.probabilities)[:, 2].max() < 0.01


def test_a_stored_model_with_class_weights_predicts_its_likeliest_class(weighted, tmp_path):
    shutil.copytree(weighted / "model", tmp_path / "model")
    without_the_key(tmp_path / "model/model.json")
    rows = chances_of(load(tmp_path / "model"))
    assert rows.probabilities.map(list).tolist() == chances_of(load(weighted)).probabilities.map(list).tolist()
    assert rows.prediction.tolist() == ["no", "no", "no"]


@pytest.mark.parametrize("is_earlier_release", [False, True])
def test_a_warm_start_begins_with_the_unweighted_probabilities(weighted, tmp_path, is_earlier_release):
    shutil.copytree(weighted / "model", tmp_path / "model")
    if is_earlier_release:
        without_the_key(tmp_path / "model/model.json")
    train = {"warm_start": str(tmp_path / "model"), "lr": 1e-9, "epochs": 1}
    started = support.fit(risks(100), task=LABEL | {"class_weights": "balanced"}, train=train)
    odds, theirs = (np.divide(*np.stack(chances_of(own).probabilities).T) for own in (started, load(weighted)))
    assert odds / theirs == pytest.approx(np.full(3, 9 if is_earlier_release else 1), rel=1e-4)


def test_the_users_own_column_stays_and_the_new_one_is_left_out():
    events = support.clicks()
    task = {"type": "classify", "target": "churned", "per": "token"}
    model = support.untrained_model(events, support.config({"page": "category"}, task, data=support.EVENTS))
    own = events.append_column("Positive_Probability", pa.repeat("mine", len(events)))
    expected = model.predict(events, embeddings=True).drop_columns("positive_probability")
    for found in (model.predict(own, embeddings=True), model.advance(own, embeddings=True)[0]):
        assert set(found["Positive_Probability"].to_pylist()) == {"mine"}
        support.assert_close(found.drop_columns("Positive_Probability").to_pylist(), expected.to_pylist())
        assert "positive_probability" not in found.column_names
    assert "new_positive_probability" in model.predict(own, prefix="new_").column_names
    with pytest.raises(InputError, match='already has a column "probability"'):
        model.predict(events.append_column("probability", events["spend"]))


def test_the_column_gives_way_to_another_tasks_too():
    tasks = [LABEL | {"name": "a"}, {"name": "a_positive", "type": "classify", "target": "total"}]
    rows = support.untrained_model(support.sentences(), support.config(task=tasks)).predict(support.sentences())
    assert rows["a_positive_probability"].to_pylist() == list(map(max, rows["a_positive_probabilities"].to_pylist()))
