"""A forecast's run: its resuming, its report and its first config."""

import re
import shutil
from unittest import mock

import pyarrow as pa
import pytest
import yaml

from sparkseq.autoconfig.forecast_job import guess_forecast
from sparkseq.autoconfig.guess import Hints
from sparkseq.cli.first_config import checked_config
from sparkseq.dataset.manifest import Manifest
from sparkseq.report.forecasts import ForecastSection
from sparkseq.report.page import write_report
from sparkseq.run.run_folder import RunFolder
from tests import series, support


@pytest.mark.parametrize("train", [{}, {"epochs": 4, "patience": 1, "lr": 0.3}], ids=["last", "best"])
def test_a_run_resumes_to_the_same_weights_from_any_checkpoint(tmp_path, train):
    train = series.BRIEF | {"checkpoint_steps": 1, "refit_epochs": 2} | train
    run, _, _ = series.prepare(series.sales(), tmp_path / "whole", inputs=series.INPUTS, train=train)
    shutil.copytree(tmp_path / "whole", tmp_path / "prepared")
    with mock.patch("sparkseq.training.checkpoints._KEPT", 99):
        expected = support.train_here(run)
    for number, checkpoint in enumerate(sorted(tmp_path.glob("whole/checkpoints/*"))):
        again = shutil.copytree(tmp_path / "prepared", tmp_path / str(number))
        (again / "checkpoints").mkdir(exist_ok=True)
        shutil.copy(checkpoint, again / "checkpoints")
        assert support.train_here(RunFolder(str(again)))["validation"] == expected["validation"]
        support.assert_same_weights(again, tmp_path / "whole")
    assert number > 8


def test_the_report_draws_what_was_scored_and_not_what_the_refit_then_learned(tmp_path):
    table = series.sales().replace({"shop": {"s3": "<b>s3"}})
    table.loc[(table.shop == "<b>s3") & (table.day > "2024-03-03"), "sold"] *= 9
    metrics = series.fit(table, series.INPUTS, output=tmp_path).metrics
    run = RunFolder(str(tmp_path))
    scores = ForecastSection.of(run, Manifest.load(run.data), metrics).worst_table.rows
    assert next(iter(scores)) == "<b>s3"
    assert sum(mase for mase, *_ in scores.values()) / 8 == pytest.approx(metrics["validation"]["mase"], rel=1e-5)
    page = (tmp_path / "report.html").read_text()
    assert len(re.findall("<polygon", page)) == 6
    for words in (
        "A period is 1 day, and a season is 7",
        "Error by step ahead",
        "Known ahead: promo, price",
        "&lt;b&gt;s3",
    ):
        assert words in page
    assert "<b>s3" not in page

    shutil.rmtree(tmp_path / "checkpoints")
    write_report(run)
    assert "Error by step ahead" not in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize("sections", [{"data": {"validation": 0}}, {"task": {"horizon": 1, "quantiles": [0.5]}}])
def test_there_is_a_report_of_one_series_with_no_scores_or_no_band(tmp_path, sections):
    series.fit(series.sales(1), output=tmp_path, **sections)
    assert "Sample forecasts" in (tmp_path / "report.html").read_text()


def drafted(table, **hints):
    rows = pa.table(table)
    draft = guess_forecast(rows, Hints("sold", horizon=7, **hints), True)
    text = draft.text([], "sales.parquet", "runs/sold")
    checked_config(text, "job.yaml", rows.schema, None)
    return yaml.safe_load(text), draft.data_warnings


def test_init_tells_the_three_kinds_of_input_apart_by_the_rows_for_the_future():
    table = series.with_unknown_end(series.sales(30))
    table.loc[table.sold.isna(), ["visits", "weather"]] = None
    config, warnings = drafted(table.assign(month=table.day.dt.month))
    assert (config["data"], config["task"], warnings) == ({"train": "sales.parquet"} | series.KEYS, series.TASK, [])
    assert config["inputs"] == series.INPUTS


def test_init_finds_two_keys_and_asks_about_what_may_be_planned():
    table = series.sales(12)[["shop", "day", "sold", "price"]]
    number = table.shop.str[1:].astype(int)
    config, (warning,) = drafted(
        table.drop(columns="shop").assign(store=number // 4, brand="b" + (number % 4).astype(str))
    )
    assert config["data"]["group_by"] == ["store", "brand"]
    assert config["inputs"] == {"price": "number", "store": "category", "brand": "category"}
    assert warning.startswith("only the past of price is read")


def test_init_counts_the_rows_that_have_no_key():
    table = series.sales(3)[["shop", "day", "sold"]]
    table.loc[table.index[-2:], "shop"] = None
    draft = guess_forecast(pa.table(table), Hints("sold", horizon=7), True)
    assert "3 series; 2 rows have an empty or NA key" in draft.text([], "sales.csv", "runs/sold")


def test_init_takes_a_table_of_one_series_and_warns_of_rows_that_share_a_period():
    table = series.sales(2)[["shop", "day", "sold"]]
    assert "group_by" not in drafted(table.query("shop == 's0'"))[0]["data"]
    assert drafted(table.drop(columns="shop"))[1][0].startswith("50% of the rows share their period")
