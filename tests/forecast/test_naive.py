"""The baseline, against its definition."""

import math
from statistics import fmean
from types import SimpleNamespace

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from sparkseq.dataset.series.naive import seasonal_naive


def forecast(past, period, season):
    known = [at for at, value in enumerate(past) if not math.isnan(value)]
    in_season = [at for at in known if (period - at) % season == 0]
    return past[(in_season or known)[-1]] if known else math.nan


def error(past, season):
    for lag in (season, 1):
        changes = [abs(later - earlier) for earlier, later in zip(past, past[lag:], strict=False)]
        if known := [change for change in changes if not math.isnan(change)]:
            return fmean(known)
    return math.nan


@settings(max_examples=300)
@given(
    st.lists(st.floats(-100, 100) | st.just(math.nan), min_size=1, max_size=25),
    st.lists(st.integers(0, 30), min_size=1, max_size=5),
    st.integers(1, 8),
    st.integers(1, 10),
)
def test_each_origin_repeats_the_latest_season_before_it(target, origins, season, horizon):
    naive = seasonal_naive(np.array(target), np.array(origins), SimpleNamespace(season=season, horizon=horizon))
    expected = [[forecast(target[:origin], origin + step, season) for step in range(horizon)] for origin in origins]
    np.testing.assert_array_equal(naive.forecasts, expected)
    np.testing.assert_allclose(naive.errors, [error(target[:origin], season) for origin in origins], rtol=1e-12)
