"""Forecasts in Spark are those made without it."""

import json
import shlex
from concurrent.futures import ThreadPoolExecutor

import pandas as pd
import pyarrow as pa
import pytest
import yaml

import sparkseq
from sparkseq.run.run_folder import RunFolder
from tests import processes, series, support

TABLE = series.sales().assign(day=lambda own: own.day.dt.date)


def assert_same(found, expected):
    found = found.sort_values(["shop", "steps_ahead"], ignore_index=True)
    pd.testing.assert_frame_equal(
        found.astype({"day": str}), expected.astype({"day": str}), check_dtype=False, rtol=1e-5
    )


@pytest.mark.usefixtures("nothing_left_held")
def test_the_commands_lead_from_a_csv_file_to_forecasts_and_scores(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    planned = series.with_unknown_end(series.sales()).query("not (shop == 's2' and day.dt.day == 5)")
    planned = planned.assign(day=planned.day.dt.date)[["shop", "day", "sold", "price"]]
    planned.rename(columns=str.title).to_csv("sales.csv", index=False, sep=";")
    assert (
        "Price: {type: number, known_ahead: true}" in cli("init", "sales.csv", "--target", "sold", "--horizon", 7).out
    )
    assert "A period is 1 day, and a season is 7 periods." in cli("run", "job.yaml", "train.epochs=1").out
    assert "known ahead" in cli("inspect", "runs/sold").out

    model = sparkseq.load("runs/sold")
    assert "such as Price for Shop=s2, Day=2024-03-05" in cli("predict", "runs/sold", "sales.csv", "out").err
    assert_same(pd.read_parquet("out").rename(columns=str.lower), model.predict(planned))
    cli("predict", "runs/sold", "sales.csv", "out", "--as-of", "2024-02-10", "--overwrite")
    assert_same(pd.read_parquet("out").rename(columns=str.lower), model.predict(planned, as_of="2024-02-10"))
    scores = json.loads(cli("evaluate", "runs/sold", "sales.csv", "--json").out)
    assert scores == pytest.approx(model.evaluate(planned), rel=1e-5)

    planned.dropna().to_csv("past.csv", index=False)
    assert "every period of the horizon lacks" in cli("predict", "runs/sold", "past.csv", "none", status=2).err
    assert not (tmp_path / "none").exists()


def test_a_spreadsheets_months_get_a_config_once_the_one_refusal_is_followed(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = [f'{month}/1/{year},"1,5{month:02}"' for year in (2022, 2023) for month in range(1, 13)]
    (tmp_path / "the shop's.csv").write_text("\n".join(["Month,Units", *rows]))
    options = ["--target", "Units", "--horizon", 3]
    refusal = cli("init", "the shop's.csv", *options, status=2).err
    (source,) = shlex.split(refusal.partition("names the file: ")[2])
    cli("init", source.replace("First: ...", "First: false").replace("decimal: ...", 'decimal: "."'), *options)
    config = (tmp_path / "job.yaml").read_text()
    assert yaml.safe_load(config)["data"]["train"]["options"] == {"dayFirst": False, "decimal": "."}
    assert "from 1501 to 1512" in config
    assert "from 2022-01-01 to 2023-12-01" in config


def test_the_estimator_with_a_test_table_gives_the_model_of_fit(spark, tmp_path):
    def frame(name, table):
        return spark.read.parquet(support.parquet(pa.table(table.reset_index(drop=True)), tmp_path / name))

    is_late = TABLE.day > TABLE.day.max() - pd.Timedelta(days=7)
    sections = {"inputs": series.INPUTS, "task": series.TASK, "train": series.BRIEF}
    estimator = sparkseq.SequenceEstimator(data=series.KEYS | {"test": frame("late", TABLE[is_late])}, **sections)
    model = estimator.fit(frame("early", TABLE[~is_late]).repartition(3))
    with support.one_thread():
        local = series.fit(TABLE[~is_late], series.INPUTS, data={"test": TABLE[is_late]})
    assert model.metrics["test"] == local.metrics["test"]
    planned = series.with_unknown_end(TABLE)
    assert_same(model.transform(frame("planned", planned)).toPandas(), local.predict(planned))


@pytest.mark.parametrize("zone", [None, "UTC"])
def test_one_series_of_timestamps_needs_no_key(spark, tmp_path, zone):
    table = series.of_times(pd.date_range("2024-01-01", periods=60, freq="h", tz=zone, unit="us"), 1).drop(
        columns="shop"
    )
    sparkseq.fit(table, task=series.TASK, data={"order_by": "day"}, train=series.BRIEF).save(tmp_path / "model")
    frame = spark.read.parquet(support.parquet(pa.table(table), tmp_path / "table"))
    forecasts = sparkseq.SequenceModel.load(str(tmp_path / "model")).transform(frame)
    assert forecasts.schema["day"].dataType == frame.schema["day"].dataType
    assert forecasts.selectExpr("cast(max(day) AS string)").first()[0] == "2024-01-03 18:00:00"


def test_a_run_whose_rank_is_killed_ends_with_the_weights_of_an_undisturbed_one(cli, job, tmp_path):
    train = series.BRIEF | {"workers": 2, "epochs": 1, "refit_epochs": 30, "checkpoint_steps": 3, "batch_tokens": None}
    sections = {"inputs": series.INPUTS, "task": series.TASK, "model": {"dropout": 0.3}, "train": train}
    config, run = (
        job(pa.table(TABLE), data=series.KEYS | {"validation": {"last": 7}}, **sections),
        RunFolder(tmp_path / "run"),
    )
    with ThreadPoolExecutor(1) as thread:
        harmed = thread.submit(lambda: processes.in_training(run)[1].kill())
        cli("run", config)
        harmed.result()
    assert support.metrics_of(run.root)["training"]["restarts"] == 1
    cli("run", config, f"output={tmp_path / 'calm'}")
    support.assert_same_weights(tmp_path / "run", tmp_path / "calm")


def test_repeated_periods_are_refused_before_any_training(cli, job, tmp_path):
    table = pa.table(pd.concat([TABLE, TABLE[:1]], ignore_index=True))
    config = job(table, inputs={"visits": "number"}, task=series.TASK, data=series.KEYS)
    assert "two rows for one period" in cli("run", config, status=2).err
    assert not (tmp_path / "run" / "attempts.json").exists()
