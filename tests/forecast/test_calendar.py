"""The frequency and the season are found, and forecasts carry the dates that pandas would give."""

import decimal

import numpy as np
import pandas as pd
import pytest

from sparkseq import InputError
from tests import series

ONCE = {"epochs": 1, "windows": 1, "refit_epochs": 0}
FREQUENCIES = {
    "s": ("1 second", 60),
    "min": ("1 minute", 60),
    "15min": ("15 minutes", 96),
    "h": ("1 hour", 24),
    "D": ("1 day", 7),
    "2D": ("2 days", 1),
    "3D": ("3 days", 1),
    "B": ("1 business day", 5),
    "W-THU": ("1 week", 52),
    "2W": ("2 weeks", 26),
    "MS": ("1 month", 12),
    "ME": ("1 month", 12),
    "BME": ("1 month, on its last business day", 12),
    "BMS": ("1 month, on its first business day", 12),
    "QE": ("1 quarter", 4),
    "YS": ("1 year", 1),
}


def continued(times, held=7, **sections):
    """What is found of all but the last times, and the times that are then forecast."""
    table = series.of_times(times[:-held])
    model = series.fit(table, train=ONCE, task={"horizon": held}, **sections)
    return model.metrics["forecast"], model.predict(table).query("shop == 1").day.tolist()


@pytest.mark.parametrize("name", FREQUENCIES)
def test_a_frequency_is_found_in_spite_of_gaps_and_carried_on(name):
    times = pd.date_range("1968-11-29", periods=40, freq=name).delete([3, 10, 11])
    found, forecast = continued(times)
    assert (found["frequency"], found["season"]) == FREQUENCIES[name]
    assert forecast == times[-7:].tolist()


DAYS = pd.date_range("2023-12-01", periods=36)
MONTHS = pd.date_range("2021-01-01", periods=40, freq="MS")
SPELLINGS = {
    "dates": (DAYS.date, "1 day"),
    "ISO dates": (DAYS.strftime("%Y-%m-%d"), "1 day"),
    "ISO times": (pd.date_range("2024", periods=30, freq="h").strftime("%Y-%m-%d %H:%M"), "1 hour"),
    "ISO times in UTC": (pd.date_range("2024", periods=30, freq="h").strftime("%Y-%m-%dT%H:%M:%SZ"), "1 hour"),
    "ISO midnights with an offset": (DAYS.strftime("%Y-%m-%d 00:00:00+02:00"), "1 day"),
    "ISO months": (MONTHS.strftime("%Y-%m"), "1 month"),
    "20240131": (DAYS.strftime("%Y%m%d").astype(int), "1 day"),
    "202401": (MONTHS.strftime("%Y%m").astype(int), "1 month"),
    "seconds since 1970": (DAYS.astype("int64") // 10**9, "1 day"),
    "steps": (np.arange(-10, 30, dtype=np.int32), "1 step"),
    "steps of five, as floats": (np.arange(3.0, 200, 5), "5 steps"),
    "decimals": (list(map(decimal.Decimal, range(40))), "1 step"),
    "pandas' periods": (pd.period_range("2021-01", periods=40, freq="M"), "1 step"),
    "the 30th": (
        pd.DatetimeIndex([pd.Timestamp("2021-08-30") + pd.DateOffset(months=n) for n in range(32)]),
        "1 month",
    ),
    "midnights into summer time": (pd.date_range("2024-03-01", periods=35, tz="Europe/Berlin"), "1 day"),
    "hours into summer time": (pd.date_range("2024-03-30", periods=30, freq="h", tz="Europe/Berlin"), "1 hour"),
    "business days in Tokyo": (pd.date_range("2024-03-01", periods=35, freq="B", tz="Asia/Tokyo"), "1 business day"),
    "midnights that lost their zone": (
        pd.date_range("2024-03-01", periods=45, tz="Europe/London").tz_convert(None),
        "1 day",
    ),
}


@pytest.mark.parametrize("name", SPELLINGS)
def test_forecasts_have_the_tables_own_type_and_spelling_of_time(name):
    times, frequency = SPELLINGS[name]
    found, forecast = continued(times)
    assert (found["frequency"], forecast) == (frequency, list(times[-7:]))


def test_each_series_keeps_its_own_weekday():
    weeks = [pd.date_range("2024-01-01", periods=21, freq=day) for day in ("W-MON", "W-FRI")]
    table = pd.concat([series.of_times(own[:-1], 1).assign(shop=n) for n, own in enumerate(weeks)])
    assert series.fit(table, task={"horizon": 1}, train=ONCE).predict(table).day.tolist() == [own[-1] for own in weeks]


@pytest.mark.parametrize(("season", "size"), [(24, 3), (7, 1), (1, 0)])
def test_the_season_of_step_numbers_is_read_from_their_values(season, size):
    random, table = np.random.default_rng(0), series.of_times(np.arange(200), shops=5)
    table["sold"] = size * np.sin(2 * np.pi * table.day / season) + table.day / 20 + random.normal(size=len(table))
    assert series.fit(table, train=ONCE).metrics["forecast"]["season"] == season


def test_random_walks_have_no_season():
    table = series.of_times(np.arange(300), shops=3)
    table["sold"] = np.random.default_rng(0).normal(size=len(table)).cumsum()
    assert series.fit(table, train=ONCE).metrics["forecast"]["season"] == 1


RANDOM = np.random.default_rng(0)
IRREGULAR = {
    "one stray hour": pd.date_range("2024", periods=30, freq="h").insert(9, pd.Timestamp("2024-01-01 08:17")),
    "one stray day": MONTHS.insert(4, pd.Timestamp("2021-04-15")),
    "events": pd.Timestamp("2024") + pd.to_timedelta(RANDOM.integers(1, 9_000, 80).cumsum(), "s"),
    "odd dates": pd.Timestamp("2024") + pd.to_timedelta(RANDOM.integers(1, 30, 80).cumsum(), "D"),
}


@pytest.mark.parametrize("name", IRREGULAR)
def test_times_with_no_frequency_are_refused_with_a_key_an_example_and_the_way_to_sum_them(name):
    with pytest.raises(InputError, match=r"(?s)no regular frequency.*202\d-.* after .*shop=0.*sum them up.*date_trunc"):
        series.fit(series.of_times(IRREGULAR[name]))


def test_two_rows_for_a_period_are_refused_and_the_hint_mends_them():
    frame = series.sales(2)
    frame = pd.concat([frame, frame[(frame.shop == "s1") & (frame.day == "2024-01-09")]])
    with pytest.raises(InputError, match=r"two rows for one period.*shop='s1', day=2024-01-09") as refusal:
        series.fit(frame)
    summed = eval(str(refusal.value).partition("in pandas with ")[2].removesuffix("."))
    model = series.fit(summed)
    with pytest.raises(InputError, match="two rows for one period"):
        model.predict(frame)


@pytest.mark.parametrize(
    ("times", "message"),
    [
        (np.arange(30) / 4, "neither a time nor a whole number"),
        ([*range(202340, 202353), *range(202401, 202420)], "years and weeks"),
        (pd.date_range("2024", periods=30, freq="min").insert(0, pd.Timestamp("1970")), "the limit is 500,000"),
        (DAYS[:1], "no series has two rows"),
    ],
)
def test_times_that_would_be_misread_are_refused(times, message):
    with pytest.raises(InputError, match=message):
        series.fit(series.of_times(times))


def test_a_series_of_another_frequency_is_refused_in_training_and_in_predicting():
    daily, weekly = series.of_times(DAYS), series.of_times(pd.date_range("2024", periods=12, freq="W"), 1)
    with pytest.raises(InputError, match=r"(?s)a period is 1 day, but this series.*shop=7.*one frequency"):
        series.fit(pd.concat([daily, weekly.assign(shop=7)]))
    with pytest.raises(InputError, match="the commonest gap is 1 week"):
        series.fit(weekly, train=ONCE).predict(daily)
    with pytest.raises(InputError, match="is a step number, and the series have times"):
        series.fit(daily, train=ONCE).predict(series.of_times(np.arange(30)))


def test_a_refusal_names_the_likely_cause():
    days = series.of_times(DAYS)
    with pytest.raises(InputError, match="leave the training rows out"):
        series.fit(days[days.day < "2024"], data={"test": days})
    autumn = pd.date_range("2024-10-26", periods=40, freq="h", tz="Europe/Berlin").tz_localize(None)
    with pytest.raises(InputError, match="the clocks went back"):
        series.fit(series.of_times(autumn))
    with pytest.raises(InputError, match=r"(?s)2023-12-02.*on a weekend"):
        series.fit(days[days.day.dt.dayofweek < 5], train=ONCE).predict(days)


def test_a_horizon_longer_than_every_series_is_warned_of():
    (warning,) = series.fit(series.of_times(DAYS), task={"horizon": 50}, train=ONCE).metrics["warnings"]
    assert warning.startswith("task.horizon is 50, and no series has more than 18 periods")


def test_many_missing_periods_are_warned_of():
    (warning,) = series.fit(series.of_times(DAYS.delete(range(1, 20, 2))), train=ONCE).metrics["warnings"]
    assert warning.startswith("34% of the training periods")
