"""Each config in conf/ runs as it is, and learns what its table holds."""

import contextlib
import runpy
import shlex

import pandas as pd
import pytest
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


@pytest.mark.parametrize("name", sorted({path.stem for path in ROOT.glob("conf/*.yaml")} - {"flights"}))
def test_it_learns(name, cli, folder, monkeypatch):
    monkeypatch.chdir(folder)
    cli("run", ROOT / "conf" / f"{name}.yaml")
    scores = support.metrics_of(f"runs/{name}")["validation"]
    assert BARS[name](scores), scores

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
