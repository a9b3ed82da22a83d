"""Each config in conf/ runs as it is, learns what its table holds, and gives the same model without Spark."""

import contextlib
import runpy
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import yaml
from sklearn.metrics import roc_auc_score

import sparkseq
from sparkseq import load
from tests import support
from tests.support import ROOT

BARS = {
    "text_classifier": lambda scores: scores["accuracy"] > 0.95,
    "tagger": lambda scores: scores["span_f1"] > 0.95,
    "remaining_life": lambda scores: scores["rmse"] < 0.4 * scores["baseline_rmse"],
    "next_event": lambda scores: scores["accuracy"] > scores["baseline_accuracy"] + 0.3,
    "churn": lambda scores: scores["auc"] > 0.85,
    "anomalies": lambda scores: scores["mae"] < 0.5 * scores["baseline_mae"],
    "sequence_to_sequence": lambda scores: scores["exact_match"] > 0.9,
    "frame_forecast": lambda scores: scores["rmse"] < 0.7 * scores["baseline_rmse"],
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    with contextlib.chdir(path := tmp_path_factory.mktemp("examples")):
        runpy.run_path(str(ROOT / "examples" / "tables.py"), run_name="__main__")
    return path


@pytest.fixture
def assert_fit_agrees():
    """Checks that `fit`, on pandas tables, repeats a config's run in Spark to the last bit."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # As each of this session's workers has.

    def check(name, read=pd.read_parquet):
        sections = yaml.safe_load((ROOT / "conf" / f"{name}.yaml").read_text())
        in_spark, data = sections.pop("output"), sections["data"]
        if "labels" in data:
            data["labels"]["source"] = read(data["labels"]["source"])
        frame = read(data.pop("train")).sample(frac=1, random_state=0)
        metrics = sparkseq.fit(frame, **sections, output=(here := f"{in_spark}-fit")).metrics
        assert support.prepared_files(here) == support.prepared_files(in_spark)
        support.assert_same_weights(here, in_spark)
        for part in ("validation", "test", "data", "warnings"):
            assert metrics[part] == support.metrics_of(in_spark)[part]

    yield check
    torch.set_num_threads(threads)


@pytest.mark.parametrize("name", sorted({path.stem for path in ROOT.glob("conf/*.yaml")} - {"flights"}))
def test_it_learns(name, cli, folder, monkeypatch, assert_fit_agrees):
    monkeypatch.chdir(folder)
    cli("run", ROOT / "conf" / f"{name}.yaml")
    scores = support.metrics_of(f"runs/{name}")["validation"]
    assert BARS[name](scores), scores
    assert_fit_agrees(name)

    if name == "anomalies":
        cli("predict", "runs/anomalies", "data/sensors.parquet", "scored")
        scored = pd.read_parquet("scored").dropna()
        assert roc_auc_score(scored.fault, scored.surprise) > 0.99
    if name == "next_event":
        clicks = pd.read_parquet("data/clicks.parquet")
        months = {name: clicks[clicks["at"].dt.month == n] for n, name in enumerate(("january", "february"), 1)}
        exec(support.blocks("docs/running.md", "python")[0], names := {"sparkseq": sparkseq, "pd": pd} | months)
        assert len(names["predictions"]) == months["february"].user.nunique()
    if name == "sequence_to_sequence":
        assert load(f"runs/{name}").predict(pd.DataFrame({"written": ["Mar 09, 1987"]})).prediction[0] == "1987-03-09"


def test_the_demos_config_on_a_small_table_with_gaps_and_ties(cli, tmp_path, monkeypatch, assert_fit_agrees):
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


def test_the_readmes_commands_lead_from_a_table_to_predictions(cli, folder, monkeypatch):
    monkeypatch.chdir(folder)
    commands = [
        shlex.split(line, comments=True) for block in support.blocks("README.md", "sh") for line in block.splitlines()
    ]
    ours = [command[1:] for command in commands if command[0] == "sparkseq"]
    assert [command[0] for command in ours] == ["init", "run", "evaluate", "predict"]
    printed = [cli(*command).out for command in ours]
    assert printed[0] == (folder / "job.yaml").read_text()
    assert printed[0] in support.blocks("README.md", "yaml")
    assert "already exists" in cli(*ours[0], status=2).err
    scores = support.metrics_of("runs/page")["validation"]
    assert scores["accuracy"] > scores["baseline_accuracy"] + 0.3
    assert len(pd.read_parquet("predictions")) == 600

    names = {}
    exec(support.blocks("README.md", "python")[0], names)
    assert len(names["predictions"]) == 600


@pytest.mark.usefixtures("spark")
def test_the_spark_ml_example_runs(folder):
    (example,) = support.blocks("docs/spark-ml.md", "python")
    names = {}
    # Spark's working directory is not this one.
    exec(example.replace('"data/', f'"{folder}/data/').replace('"runs/', f'"{folder}/runs/'), names)
    assert names["evaluator"].evaluate(names["scored"]) > 0.95
