"""Forecasts: sparkseq with its defaults, on the test periods of public data.

    python benchmarks/forecasts.py DATA          # three seeds on each set
    python benchmarks/forecasts.py DATA peers    # one seed, beside AutoETS, NHITS and an LSTM, for error and time

DATA holds the folders tourism_monthly, m4_hourly, carparts and orange_juice. The peers need
`pip install statsforecast neuralforecast`. All scores are computed here, from the tables of forecasts.
"""

import argparse
import logging
import os
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import sparkseq


@dataclass(frozen=True)
class DataSet:
    keys: list[str]
    time: str
    target: str
    horizon: int
    season: int
    frequency: str | int
    """As the peers are told it. sparkseq is told the season only where there are no dates."""
    inputs: dict[str, Any] = field(default_factory=dict)


_PLANNED = ["price", "deal", "feature", *(f"price{number}" for number in range(1, 12))]
_JUICE_INPUTS = {name: {"type": "number", "known_ahead": True} for name in _PLANNED}
DATA_SETS = {
    "tourism_monthly": DataSet(["series"], "month", "value", 24, 12, "MS"),
    "m4_hourly": DataSet(["series"], "step", "value", 48, 24, 1),
    "carparts": DataSet(["part"], "month", "units", 12, 12, "MS"),
    "orange_juice": DataSet(["store", "brand"], "week_start", "units", 3, 52, "W-THU", _JUICE_INPUTS),
}
_JUICE_ROUNDS = 12

Forecaster = Callable[[DataSet, pd.DataFrame], pd.DataFrame]
"""From the training rows to the keys, the time, `prediction`, `q10` and `q90`."""


def fitted(data: DataSet, train: pd.DataFrame, seed: int) -> Any:
    task = {"type": "forecast", "target": data.target, "horizon": data.horizon}
    task |= {"season": data.season} if data.frequency == 1 else {}
    keys = {"group_by": data.keys, "order_by": data.time}
    return sparkseq.fit(train, inputs=data.inputs, task=task, data=keys, train={"seed": seed})


def ours(data: DataSet, train: pd.DataFrame, seed: int = 0) -> pd.DataFrame:
    return fitted(data, train, seed).predict(train)


def auto_ets(data: DataSet, train: pd.DataFrame) -> pd.DataFrame:
    from statsforecast import StatsForecast
    from statsforecast.models import AutoETS

    models = StatsForecast([AutoETS(season_length=data.season)], data.frequency, n_jobs=len(os.sched_getaffinity(0)))
    return _from_peer(data, models.forecast(df=_for_peer(data, train), h=data.horizon, level=[80]), "AutoETS", "")


def neural(name: str, data: DataSet, train: pd.DataFrame) -> pd.DataFrame:
    """Their defaults, with two horizons of input, a loss that gives the band, and the LSTM's scaler for NHITS too."""
    import neuralforecast.models
    from neuralforecast.losses.pytorch import MQLoss

    quiet = dict.fromkeys(["enable_progress_bar", "enable_model_summary", "enable_checkpointing", "logger"], False)
    kind = getattr(neuralforecast.models, name)
    model = kind(data.horizon, 2 * data.horizon, loss=MQLoss(level=[80]), scaler_type="robust", **quiet)
    models = neuralforecast.NeuralForecast([model], data.frequency)
    models.fit(_for_peer(data, train))
    return _from_peer(data, models.predict(), name, "-median")


def _for_peer(data: DataSet, train: pd.DataFrame) -> pd.DataFrame:
    """They take no nulls. The series that have any are not scored."""
    table = train.rename(columns={data.keys[0]: "unique_id", data.time: "ds", data.target: "y"})
    return table[~table.y.isna().groupby(table.unique_id).transform("any")]


def _from_peer(data: DataSet, forecasts: pd.DataFrame, name: str, median: str) -> pd.DataFrame:
    """These targets are never negative, so the peers get the floor that sparkseq has."""
    quantiles = {name + median: "prediction", f"{name}-lo-80": "q10", f"{name}-hi-80": "q90"}
    forecasts[list(quantiles)] = forecasts[list(quantiles)].clip(lower=0)
    return forecasts.rename(columns={"unique_id": data.keys[0], "ds": data.time} | quantiles)


@dataclass(frozen=True)
class Score:
    error: float
    coverage: float
    seconds: float
    """To train and to forecast, from the table in memory. Of several rounds, the longest."""


def by_mase(data: DataSet, folder: Path, forecast: Forecaster) -> Score:
    """Over the series that have no null, and whose seasonal naive forecast is not always right."""
    train, test = (_read(folder / f"{split}.parquet", data) for split in ("train", "test"))
    began = time.perf_counter()
    forecasts = forecast(data, train)
    seconds = time.perf_counter() - began

    (key,), both = data.keys, pd.concat([train, test])
    scales = train.groupby(key)[data.target].diff(data.season).abs().groupby(train[key]).mean()
    scales = scales[(scales > 0) & ~both[data.target].isna().groupby(both[key]).any()]
    rows = _beside(test[test[key].isin(scales.index)], forecasts, data)
    errors = (rows[data.target] - rows.prediction).abs().groupby(rows[key]).mean()
    return Score((errors / scales).mean(), rows[data.target].between(rows.q10, rows.q90).mean(), seconds)


def by_juice_rounds(data: DataSet, folder: Path, seed: int) -> Score:
    """MAPE under TSPerf's protocol: each round trains anew, and is scored on the second and third week ahead."""
    sales, rounds, seconds = _read(folder / "sales.parquet", data), [], []
    for last in range(135, 135 + 2 * _JUICE_ROUNDS, 2):
        began = time.perf_counter()
        model = fitted(data, sales[sales.week <= last], seed)
        planned = sales.assign(units=sales.units.where(sales.week <= last))[sales.week <= last + 3]
        forecasts = model.predict(planned, as_of=sales.week_start[sales.week == last + 1].iloc[0])
        seconds.append(time.perf_counter() - began)
        rounds.append(_beside(sales[sales.week.isin([last + 2, last + 3])], forecasts, data))
    rows = pd.concat(rounds)
    error = 100 * ((rows.prediction - rows.units).abs() / rows.units).mean()
    return Score(error, rows.units.between(rows.q10, rows.q90).mean(), max(seconds))


def _read(file: Path, data: DataSet) -> pd.DataFrame:
    table = pd.read_parquet(file).sort_values([*data.keys, data.time])
    return table if data.frequency == 1 else table.assign(**{data.time: pd.to_datetime(table[data.time])})


def _beside(test: pd.DataFrame, forecasts: pd.DataFrame, data: DataSet) -> pd.DataFrame:
    rows = test.merge(forecasts, "left", [*data.keys, data.time])
    if rows.prediction.isna().any():
        raise SystemExit(f"{rows.prediction.isna().sum():,} test rows got no forecast.")
    return rows


def seeds(name: str, folder: Path) -> Iterator[tuple[str, list[Score]]]:
    data = DATA_SETS[name]
    if name == "orange_juice":
        yield "sparkseq", [by_juice_rounds(data, folder, seed) for seed in range(3)]
    else:
        yield "sparkseq", [by_mase(data, folder, partial(ours, seed=seed)) for seed in range(3)]


def peers(name: str, folder: Path) -> Iterator[tuple[str, list[Score]]]:
    """Not on orange_juice, whose twelve rounds would take them an hour."""
    import neuralforecast  # noqa: F401 - No library's import is timed.
    import statsforecast  # noqa: F401

    sparkseq.fit  # noqa: B018
    rivals = {"sparkseq": ours, "AutoETS": auto_ets} | {own: partial(neural, own) for own in ("NHITS", "LSTM")}
    for rival, forecast in rivals.items() if name != "orange_juice" else ():
        yield rival, [by_mase(DATA_SETS[name], folder, forecast)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("mode", nargs="?", choices=["seeds", "peers"], default="seeds")
    parser.add_argument("--sets", nargs="+", choices=DATA_SETS, default=list(DATA_SETS))
    options = parser.parse_args()
    if missing := [name for name in options.sets if not (options.data / name).is_dir()]:
        parser.error(f"{options.data} has no folder {missing[0]}")
    logging.disable(logging.WARNING)

    print("| data | model | error | of each seed | the 80% band held | seconds |\n|---|---|---|---|---|---|")
    for name in options.sets:
        for model, scores in (seeds if options.mode == "seeds" else peers)(name, options.data / name):
            error, coverage, seconds = np.mean([(own.error, own.coverage, own.seconds) for own in scores], axis=0)
            each = ", ".join(f"{own.error:.3f}" for own in scores)
            print(f"| {name} | {model} | {error:.3f} | {each} | {coverage:.1%} | {seconds:.0f} |", flush=True)


if __name__ == "__main__":
    main()
