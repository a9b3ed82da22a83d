"""Each config in conf/ runs in Spark, and gives the same model without it. tests/job/test_configs.py has them learn."""

import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
import yaml

import sparkseq
from tests import support
from tests.support import ROOT


def assert_fit_agrees(name, read=pd.read_parquet, **train):
    """`fit`, on pandas tables, repeats a config's run in Spark to the last bit."""
    in_spark, here = f"runs/{name}", f"runs/{name}-fit"
    frame, sections = support.arguments_of(name, read)
    sections["train"] = sections.get("train", {}) | train
    with support.one_thread():
        metrics = sparkseq.fit(frame.sample(frac=1, random_state=0), **sections, output=here).metrics
    assert metrics["validation"]["sequences"]
    assert support.prepared_files(here) == support.prepared_files(in_spark)
    support.assert_same_weights(here, in_spark)
    for part in ("validation", "test", "data", "warnings"):
        assert metrics[part] == support.metrics_of(in_spark)[part]


@pytest.mark.parametrize("name", support.EXAMPLES)
def test_spark_and_fit_agree_on_a_quarter_of_the_table(name, cli, example_tables, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("data").mkdir()
    for file in example_tables.glob("data/*.parquet"):
        table = pq.read_table(file)  # The label table stays whole, since its rows are in the order of time.
        pq.write_table(table if file.stem == "churn" else table[: len(table) // 4], f"data/{file.name}")
    cli("run", ROOT / "conf" / f"{name}.yaml", "train.epochs=2")
    assert_fit_agrees(name, epochs=2)


def test_the_demos_config_on_a_small_table_with_gaps_and_ties(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    random, rows = np.random.default_rng(0), 1500
    flights = pd.DataFrame(
        {
            "flight": np.arange(rows),
            "tailnum": random.choice([None, *(f"N{number}" for number in range(60))], rows),
            "time_hour": random.choice([f"2013-01-0{day}T10:00:00Z" for day in range(1, 10)], rows),
            "minute": pd.array(random.choice([None, 0, 15, 30], rows, p=[0.01, 0.33, 0.33, 0.33]), "Int64"),
            "carrier": random.choice(["AA", "UA"], rows),
            "origin": random.choice(["EWR", "JFK"], rows),
            "dest": random.choice(["ATL", "BOS", "ORD"], rows),
        }
    )
    Path("data").mkdir()
    flights.to_csv("data/flights.csv", index=False)
    assert "events tie on data.order_by" in cli("run", ROOT / "conf" / "flights.yaml").out
    assert_fit_agrees("flights", pd.read_csv)


def test_the_readmes_commands_lead_from_a_table_to_predictions(cli, example_tables, monkeypatch):
    monkeypatch.chdir(example_tables)
    commands = [
        shlex.split(line, comments=True) for block in support.blocks("README.md", "sh") for line in block.splitlines()
    ]
    ours = [command[1:] for command in commands if command[0] == "sparkseq"]
    assert [command[0] for command in ours] == ["init", "run", "evaluate", "predict", *["init", "run", "predict"] * 2]
    ours[8].append("train.epochs=1")
    ours[5].append("train.epochs=3")
    ours[1].append("train.epochs=6")  # Far fewer than the default, to spare the suite.
    printed = [cli(*command).out for command in ours]
    assert printed[0] == (example_tables / "job.yaml").read_text()
    assert printed[0] in support.blocks("README.md", "yaml")
    assert "already exists" in cli(*ours[0], status=2).err
    scores = support.metrics_of("runs/page")["validation"]
    assert scores["accuracy"] > scores["baseline_accuracy"] + 0.3
    assert len(pd.read_parquet("predictions")) == 600
    assert pd.read_csv("at_risk.csv").reasons.str.contains('"input":"page"').all()
    assert len(pd.read_csv("forecasts.csv").dropna()) == 60 * 14

    names = {}
    predicting, fitting, _ = support.blocks("README.md", "python")
    exec(predicting, names)
    assert len(names["predictions"]) == 600
    exec(fitting, names)
    assert names["model"].metrics["validation"]["accuracy"] > 0.95


def test_the_tutorial_runs_on_a_part_of_its_table(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    flights = support.flights()
    some = flights[flights.tailnum.isin(flights.tailnum.dropna().unique()[:60])]
    (tmp_path / "data").mkdir()
    some.to_csv("data/flights.csv", index=False)
    fetch, init, run, predict = (shlex.split(block) for block in support.blocks("docs/tutorial.md", "sh"))
    assert (ROOT / fetch[1]).exists()

    written, shown = yaml.safe_load(cli(*init[1:]).out), yaml.safe_load(support.blocks("docs/tutorial.md", "yaml")[0])
    del written["data"]["validation"], shown["data"]["validation"]  # Of so few aircraft, more are held out.
    assert (written["data"], written["task"]) == (shown["data"], shown["task"])
    cli(*run[1:], "train.epochs=2")
    cli(*predict[1:])
    names = {}
    for example in support.blocks("docs/tutorial.md", "python"):
        exec(example, names)
    assert len(names["predictions"]) == 60
    assert names["model"].metrics["training"]["epochs"] == 3


@pytest.mark.usefixtures("spark")
def test_the_spark_ml_example_runs(example_tables):
    (example,) = support.blocks("docs/spark-ml.md", "python")
    names = {}
    # Spark's working directory is not this one.
    exec(example.replace('"data/', f'"{example_tables}/data/').replace('"runs/', f'"{example_tables}/runs/'), names)
    assert names["evaluator"].evaluate(names["scored"]) > 0.95
