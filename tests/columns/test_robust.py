"""Numbers that heavy tails and outliers cannot flatten."""

import numpy as np
import pyarrow as pa
import pytest
from scipy import stats

from sparkseq import load
from sparkseq.dataset.data_warnings import data_warnings
from sparkseq.dataset.preprocessor import Preprocessor
from sparkseq.dataset.statistics import DatasetStatistics
from tests import support

RANDOM = np.random.default_rng(0)
ROWS = 6_000
USUAL = RANDOM.normal(50, 10, ROWS)


def spoiled(values, share, outlier):
    return np.where(np.arange(len(values)) < max(share * len(values), 1), outlier, values)


def events(x):
    return pa.table({"user": np.arange(len(x)) % 300, "at": np.arange(len(x)), "x": x, "y": np.arange(len(x)) % 2})


def job(x="number", task=None, **more):
    return support.config({"x": x}, task or {"type": "classify", "target": "y"}, data=support.EVENTS, **more)


def scale_of(x, *settings):
    return support.preprocessor_of(events(x), job(*settings)).codecs["x"]


@pytest.mark.parametrize(
    ("usual", "share", "outlier"),
    [
        (USUAL, 0, 1e15),
        (USUAL, 0, 999_999),
        (USUAL, 0.05, -9_999),
        (USUAL, 0.7, 999_999),
        (USUAL + 1e9, 0, -1e15),
        (RANDOM.integers(2, size=ROWS), 0, 1e15),
        (USUAL * (RANDOM.random(ROWS) < 0.005), 0, 1e15),
        (RANDOM.lognormal(0, 3, ROWS), 0, 1),
    ],
)
def test_the_usual_values_keep_their_order_and_a_spread_that_a_model_can_see(usual, share, outlier):
    x = spoiled(usual, share, outlier).astype(float)
    scale = scale_of(x)
    encoded = scale.encode(pa.array(x)).to_numpy()
    _, distinct = np.unique(np.where(x == outlier, x[-1], x), return_index=True)
    assert stats.iqr(encoded[distinct]) > 0.4
    assert stats.spearmanr(x, encoded).statistic > 0.9999
    assert np.abs(encoded).max() < 50
    assert scale.decode(encoded[:, None]).to_numpy() == pytest.approx(x, rel=1e-2, abs=1e-4)


@pytest.mark.parametrize("x", [USUAL, RANDOM.random(ROWS), RANDOM.exponential(1, ROWS), RANDOM.random(ROWS) < 0.01])
def test_a_column_with_neither_is_standardised(x):
    x = x.astype(float)
    assert scale_of(x).encode(pa.array(x)).to_numpy() == pytest.approx(stats.zscore(x), abs=1e-2)


def test_each_feature_of_a_vector_is_judged_alone_and_the_plain_scale_can_be_asked_for():
    vectors = np.column_stack([USUAL, spoiled(USUAL, 0, 1e15)]).tolist()
    assert list(scale_of(vectors).quantiles) == [1]
    assert not scale_of(vectors, {"type": "number", "scale": "standard"}).quantiles


def test_the_fit_is_the_same_from_any_partitions():
    table = events(RANDOM.lognormal(0, 3, ROWS))
    whole = support.statistics_of(table, job())
    pieces = [
        support.statistics_of(table.filter(np.arange(ROWS) % 300 % 7 == n), job(), batch_rows=90) for n in range(7)
    ]
    merged = DatasetStatistics.from_rows(
        whole.spec, whole.pairs, pa.Table.from_batches(rows for own in pieces for rows in own.to_rows())
    )
    assert Preprocessor.fit(whole).codecs["x"].quantiles
    assert Preprocessor.fit(merged) == Preprocessor.fit(whole)


def test_a_heavy_tailed_target_is_learned_whole():
    assert not scale_of(RANDOM.lognormal(0, 1.5, ROWS), "number", {"type": "next", "target": "x"}).bounds


@pytest.mark.parametrize("task", [{"type": "regress", "target": "y", "per": "token"}, {"type": "next", "target": "x"}])
def test_an_outlier_among_the_targets_is_named_and_does_not_spoil_the_other_predictions(tmp_path, task):
    x = np.where(np.arange(ROWS) // 300 % 2, 60.0, 40.0) + RANDOM.normal(size=ROWS)
    clean = events(x).set_column(3, "y", pa.array(3 * x))
    position = clean.schema.get_field_index(task["target"])
    table = clean.set_column(position, task["target"], pa.array(spoiled(clean[position].to_numpy(), 0, 1e15)))
    train = {"backend": "torch", "batch_tokens": 200, "epochs": 6, "lr": 0.03}
    run, manifest, _ = support.prepare(table, job("number", task, output=tmp_path, train=train))
    support.train_here(run)
    scores = load(tmp_path).evaluate(clean)
    assert scores["rmse"] < scores["baseline_rmse"] / 4
    assert "under 1% of its values" in manifest.warnings[0]
    assert "scale to standard" in manifest.warnings[0]


@pytest.mark.parametrize("share", [0.003, 0.015, 0.05, 0.3, 0.8])
@pytest.mark.parametrize("commonest", [0, -1, 1e6])
def test_a_value_that_much_of_a_target_has_is_no_outlier(share, commonest):
    x = spoiled(USUAL + 5_000, 1 - share, commonest)
    assert not scale_of(x, "number", {"type": "next", "target": "x"}).bounds


def test_the_warning_gives_the_share_of_a_mark_for_missing_targets():
    statistics = support.statistics_of(
        events(spoiled(USUAL, 0.05, -9_999)), job("number", {"type": "next", "target": "x"})
    )
    (warning,) = data_warnings(statistics, Preprocessor.fit(statistics))
    assert any(f"about {share}% of its values" in warning for share in (4, 5, 6))
    assert "set inputs.x.scale to standard" in warning
