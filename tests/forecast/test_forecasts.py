"""What a forecast is, and what it may depend on."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.metrics import mean_pinball_loss

import sparkseq
from sparkseq import InputError
from tests import series, support

TABLE = series.sales(40, 120)
PLANNED = series.with_unknown_end(TABLE)
QUANTILES = ["q10", "q50", "q90"]


@pytest.fixture(scope="module")
def model():
    train = {"epochs": 4, "windows": 60, "batch_sequences": 64, "lr": 0.01}
    return series.fit(PLANNED, series.INPUTS, task={"backtests": 2}, train=train)


def test_a_row_for_each_key_and_step_from_the_last_known_target(model):
    forecasts = model.predict(PLANNED)
    assert list(forecasts) == ["shop", "day", "steps_ahead", "prediction", *QUANTILES]
    assert forecasts.steps_ahead.tolist() == [*range(1, 8)] * 40
    assert forecasts.day.tolist() == [*pd.date_range(end=TABLE.day.max(), periods=7)] * 40
    assert forecasts.prediction.equals(forecasts.q50)
    for table in (pa.table(PLANNED), pa.record_batch(PLANNED)):
        pd.testing.assert_frame_equal(model.predict(table).to_pandas(), forecasts)
    assert list(model.predict(PLANNED[:0], prefix="new_"))[2:4] == ["new_steps_ahead", "new_prediction"]


def test_it_finds_the_promotions_effect_and_its_band_holds_what_it_claims(model):
    scores = model.evaluate(series.sales(80, 120, seed=1))  # Of shops that it never saw.
    assert scores["mase"] < 0.4 * scores["baseline_mase"]
    assert 0.75 < scores["coverage"] < 0.85
    is_future = PLANNED.sold.isna()
    on, off = (model.predict(PLANNED.assign(promo=PLANNED.promo.mask(is_future, own))) for own in (True, False))
    assert (on.prediction / off.prediction).median() == pytest.approx(2, rel=0.1)


@pytest.mark.parametrize(
    ("kind", "on", "off", "level"),
    [("category", True, False, 100), ("category", "fair", None, 100), ("number", 1, None, 100), ("number", 1, 0, 0)],
    ids=["a flag", "a name or nothing", "1 or nothing", "a target of either sign"],
)
def test_a_rare_holiday_has_its_true_effect_on_series_of_any_swing(kind, on, off, level):
    table, random = series.sales(4, 300), np.random.default_rng(0)
    days = table.day.drop_duplicates().sort_values()
    is_holiday = table.day.isin([*days.sample(20, random_state=0), days.iloc[-2]])
    usual = level * (table.area - 99) + 10 * np.sin(table.day.dt.dayofweek) + random.normal(size=len(table))
    true = usual.mask(is_holiday, 0.4 * usual if level else usual - 40)
    table = table.assign(sold=true, holiday=is_holiday.map({True: on, False: off}))
    planned, inputs = series.with_unknown_end(table, 3), {"holiday": {"type": kind, "known_ahead": True}}
    forecasts = series.fit(planned, inputs, {"horizon": 3}, train={"epochs": 5}).predict(planned).merge(table)
    np.testing.assert_allclose(forecasts.prediction, forecasts.sold, rtol=0.05, atol=5)


def test_the_metrics_equal_those_computed_from_the_forecasts(model):
    table = TABLE[~((TABLE.shop == "s3") & TABLE.day.isin(pd.to_datetime(["2024-02-03", "2024-04-12"])))]
    parts = []
    for origin in pd.to_datetime(["2024-04-16", "2024-04-23"]):
        past = table[table.day < origin].pivot(index="day", columns="shop", values="sold")
        rows = model.predict(table, as_of=origin).merge(table).assign(origin=origin)
        naive = past.groupby(past.index.dayofweek).last()
        rows["naive"] = [naive.loc[day.dayofweek, shop] for shop, day in zip(rows.shop, rows.day, strict=True)]
        parts.append(rows.assign(scale=rows.shop.map(past.diff(7).abs().mean())))
    rows = pd.concat(parts)
    errors = (rows.sold - rows.prediction).abs()
    pinball = [mean_pinball_loss(rows.sold, rows[f"q{n}"], alpha=n / 100) for n in (10, 50, 90)]
    expected = {
        "mase": (errors / rows.scale).mean(),
        "backtest_1.mase": (errors / rows.scale)[rows.origin == rows.origin.min()].mean(),
        "baseline_mase": ((rows.sold - rows.naive).abs() / rows.scale).mean(),
        "smape": (2 * errors / (rows.sold + rows.prediction)).mean(),
        "mae": errors.mean(),
        "rmse": (errors**2).mean() ** 0.5,
        "wql": 2 * np.mean(pinball) / rows.sold.mean(),
        "coverage": rows.sold.between(rows.q10, rows.q90).mean(),
        "values": len(rows),
    }
    found = model.evaluate(table)
    assert {name: found[name] for name in expected} == pytest.approx(expected, rel=1e-5)


@settings(max_examples=10)
@given(st.integers(1, 113), st.integers(0, 99))
def test_no_value_from_the_origin_on_changes_a_forecast_unless_it_is_known_ahead(model, day, seed):
    origin, random = pd.Timestamp("2024-01-01") + pd.Timedelta(days=day), np.random.default_rng(seed)
    is_later = TABLE.day >= origin
    changed = TABLE.assign(
        sold=TABLE.sold.mask(is_later, random.normal(0, 1e6, len(TABLE))),
        visits=TABLE.visits.mask(is_later, 50),
        weather=TABLE.weather.mask(is_later, "hail"),
        price=TABLE.price.mask(TABLE.day >= origin + pd.Timedelta(days=7), 99),
    )
    expected = model.predict(TABLE, as_of=origin)
    pd.testing.assert_frame_equal(model.predict(changed, as_of=origin), expected, check_exact=True)
    pd.testing.assert_frame_equal(model.predict(changed.assign(sold=TABLE.sold.mask(is_later))), expected)


def test_held_out_values_reach_no_weight_but_the_validation_splits_in_the_refit(tmp_path):
    def weights(name, since, **train):
        table = series.sales()
        for column in ("sold", "visits", "price"):
            table.loc[table.day >= since, column] *= -3
        series.fit(table, series.INPUTS, data={"test": {"last": 7}}, train=series.BRIEF | train, output=tmp_path / name)
        return {key: own.tolist() for key, own in support.weights_of(tmp_path / name).items() if "band" not in key}

    assert weights("a", "2024-03-04") == weights("b", "2025") != weights("c", "2024-02-26")
    assert weights("d", "2024-02-26", refit_epochs=0) == weights("e", "2025", refit_epochs=0)


def test_a_series_is_forecast_alike_alone_in_any_unit_and_with_a_null_for_a_gap(model):
    one = PLANNED[PLANNED.shop == "s5"]
    expected = model.predict(PLANNED).query("shop == 's5'")[QUANTILES].to_numpy()
    np.testing.assert_allclose(model.predict(one)[QUANTILES], expected, rtol=1e-5)
    np.testing.assert_allclose(model.predict(one.assign(sold=one.sold * 1e9))[QUANTILES], expected * 1e9, rtol=1e-4)
    is_gap = one.day == "2024-04-20"
    emptied = one.assign(**{name: one[name].mask(is_gap) for name in ["sold", *series.INPUTS]})
    pd.testing.assert_frame_equal(model.predict(emptied), model.predict(one[~is_gap]))


def test_a_missing_input_in_the_horizon_is_refused_by_name(model):
    lacking = PLANNED.assign(price=PLANNED.price.mask((PLANNED.shop == "s7") & (PLANNED.day == "2024-04-27")))
    with pytest.raises(InputError, match=r'"price" is known ahead, but has no value for shop=s7, day=2024-04-27'):
        model.predict(lacking)
    with pytest.raises(InputError, match="add 7 rows"):
        model.predict(TABLE)


def test_a_model_that_learned_to_do_without_an_input_marks_where_it_does(caplog):
    table = series.with_unknown_end(series.sales()).query("not (shop == 's2' and day.dt.day == 5)")
    model = series.fit(table, {"price": series.INPUTS["price"]})
    forecasts = model.predict(table)
    assert forecasts.dropna()[["shop", "steps_ahead", "missing_inputs"]].values.tolist() == [["s2", 2, "price"]]
    assert (
        "1 of 56 forecasts lack an input that is known ahead, such as price for shop=s2, day=2024-03-05" in caplog.text
    )
    with pytest.raises(InputError, match="every period of the horizon lacks"):
        model.predict(table.dropna())


@pytest.mark.parametrize("dtype", ["int", "float", "category"])
def test_a_category_that_training_never_saw_is_warned_of(caplog, dtype):
    table = series.with_unknown_end(series.sales())
    model = series.fit(table, {"promo": series.INPUTS["promo"]})
    model.predict(table.astype({"promo": str}))
    assert "never saw" not in caplog.text
    model.predict(table.astype({"promo": int}).astype({"promo": dtype}))
    assert 'in 560 row(s), "promo" has a value that training never saw, such as "0". It knows: false' in caplog.text


def test_constant_single_and_empty_series_get_forecasts_or_a_warning(caplog):
    table = series.sales()[["shop", "day", "sold"]]
    days = pd.date_range("2024-01-01", periods=70)
    odd = {"constant": [5.0] * 70, "zero": [0.0] * 70, "single": [40.0], "empty": [np.nan]}
    extra = [pd.DataFrame({"shop": name, "day": days[: len(own)], "sold": own}) for name, own in odd.items()]
    table = pd.concat([table, *extra, extra[0][:2].assign(shop=None)])
    forecasts = series.fit(table).predict(table).set_index("shop")
    assert forecasts.prediction["constant"].tolist() == pytest.approx([5] * 7, rel=0.01)
    assert forecasts.prediction["single"].between(20, 60).all()
    assert forecasts.prediction["zero"].max() < 1
    assert forecasts.prediction["empty"].isna().all()
    assert "7 of 84 forecasts are empty" in caplog.text
    assert "2 row(s) were not read" in caplog.text


def test_one_constant_series_needs_no_key_and_no_input():
    table = pd.DataFrame({"step": range(20), "level": -3})
    task = {"type": "forecast", "target": "level", "horizon": 2}
    forecasts = sparkseq.fit(table, task=task, data={"order_by": "step"}, train=series.BRIEF).predict(table)
    assert forecasts.step.tolist() == [20, 21]
    assert forecasts.prediction.tolist() == pytest.approx([-3, -3], rel=0.01)


def test_quantiles_of_intermittent_counts_are_in_order_and_zero_where_most_values_are():
    table = series.sales(60)
    table["sold"] = np.random.default_rng(0).poisson(0.3, len(table))
    task, train = {"quantiles": [0.975, 0.025, 0.6, 0.9]}, {"epochs": 3, "windows": 30, "batch_sequences": 32}
    forecasts = series.fit(table, task=task, train=train).predict(table)
    values = forecasts[["q2_5", "prediction", "q60", "q90", "q97_5"]].to_numpy()
    assert (np.diff(values, prepend=0) >= 0).all()
    assert (forecasts.prediction == 0).mean() > 0.95
    assert forecasts.q90.median() == pytest.approx(1, abs=0.25)


def test_a_large_level_does_not_round_small_changes_away():
    table = series.sales()
    shifted = table.assign(sold=1e12 + table.day.dt.dayofweek)
    forecasts = series.fit(shifted).predict(shifted)
    np.testing.assert_allclose(forecasts.prediction - 1e12, forecasts.day.dt.dayofweek, atol=1)


def test_a_past_only_input_that_leads_the_target_and_a_constant_that_sets_its_course_are_used():
    table = series.sales(100, 40).sort_values(["shop", "day"])
    train, task = (
        {"epochs": 6, "windows": 30, "batch_sequences": 64, "lr": 0.01},
        {"horizon": 1, "season": 1, "context": 8},
    )
    led = table.assign(sold=table.groupby("shop").visits.shift())
    assert series.fit(led, {"visits": "number"}, task, train=train).metrics["validation"]["mase"] < 0.35

    table = series.sales(600, 6)
    growing = table.assign(sold=100 * np.where(table.region == "north", 1.1, 0.9) ** table.day.dt.day)
    model = series.fit(
        growing, {"region": series.INPUTS["region"]}, task, train=train | {"windows": 5, "weight_decay": 0}
    )
    new = pd.DataFrame(
        {"shop": ["a", "b"], "day": pd.Timestamp("2024-06-01"), "sold": 50, "region": ["north", "south"]}
    )
    assert model.predict(new).prediction.tolist() == pytest.approx([55, 45], abs=2.5)


def test_a_saved_model_and_a_warm_start_go_on_from_the_same_forecasts(model, tmp_path):
    model.save(tmp_path)
    expected = model.predict(PLANNED)
    pd.testing.assert_frame_equal(sparkseq.load(tmp_path).predict(PLANNED), expected)
    train = series.BRIEF | {"warm_start": str(tmp_path), "lr": 1e-9}
    later = series.fit(series.sales(5, 40).replace({"region": {"north": "east"}}), series.INPUTS, train=train)
    np.testing.assert_allclose(later.predict(PLANNED).prediction, expected.prediction, rtol=1e-4)
    with pytest.raises(InputError, match=r"task\.horizon: it is 3, but 7"):
        series.fit(TABLE, series.INPUTS, {"horizon": 3}, train=train)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model: model.predict(PLANNED, explain=True), "explain: a forecast does not offer it"),
        (lambda model: model.importance(PLANNED), "importance"),
        (lambda model: model.advance(PLANNED), "carries no state"),
        (lambda model: model.predict(PLANNED.drop(columns="sold")), 'no column "sold"'),
        (lambda model: model.predict(PLANNED.assign(area=PLANNED.visits)), "differs from a later row"),
        (lambda model: model.evaluate(TABLE[TABLE.day > "2024-04-22"]), "history and the periods to score"),
    ],
)
def test_what_a_forecast_cannot_do_is_refused(model, call, message):
    with pytest.raises(InputError, match=message):
        call(model)


@pytest.mark.parametrize(
    ("sections", "message"),
    [
        ({"task": {"horizon": 0}}, r"task\.horizon"),
        ({"task": {"horizon": 10**6}}, r"task\.horizon.*10000"),
        ({"task": {"quantiles": [10, 90]}}, r"task\.quantiles"),
        ({"task": {"backtests": 2}, "data": {"validation": 0.2}}, "Remove one of the two"),
        ({"task": {"name": "sales"}}, "no name"),
        ({"task": {"target": "weather"}}, "a number column takes"),
        ({"data": {"order_by": ["day", "visits"]}}, "make_date"),
        ({"inputs": {"sold": {"type": "number", "known_ahead": True}}}, "it is the target"),
        ({"inputs": {"weather": "text"}}, "several values"),
        ({"model": {"cell": "convlstm", "cell_options": {"kernel_size": 3}}}, "not frames"),
        ({"train": {"truncate": 5}}, r"train\.truncate"),
    ],
)
def test_a_config_that_cannot_work_is_refused(sections, message):
    with pytest.raises(InputError, match=message):
        series.fit(series.sales(2), **sections)


def test_other_tasks_refuse_a_forecasts_keys():
    with pytest.raises(InputError, match="known_ahead: it is for the task forecast"):
        support.config(inputs={"words": {"type": "category", "known_ahead": True}})
    with pytest.raises(InputError, match=r"validation\.last takes .* it is for event rows"):
        support.config(data={"validation": {"last": 1}})


def test_the_target_the_time_and_a_key_may_be_listed_as_inputs():
    table = series.sales()
    model = series.fit(table, {"sold": "number", "day": {"type": "time", "known_ahead": True}, "shop": "category"})
    assert model.predict(table).prediction.notna().all()
