import re
import shlex
from contextlib import ExitStack

import pandas as pd
import pytest

import sparkseq
from tests import mlflow_server, support

GUIDE = (support.ROOT / "docs/production.md").read_text()


@pytest.fixture(scope="module", autouse=True)
def _mlflow(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mlflow")
    with mlflow_server.tracking_server(folder) as server, mlflow_server.logging_to(server.uri):
        yield


def test_the_guide_leads_from_a_table_to_a_served_model(cli, example_tables, monkeypatch):
    monkeypatch.chdir(example_tables)
    (served_uri,) = re.findall(r"mlflow models serve -m (\S+) --env-manager local", GUIDE)
    names = {}
    with ExitStack() as stack:
        for language, example in re.findall(r"```(sh|python)\n(.*?)```", GUIDE, re.DOTALL):
            if "/invocations" in example:
                post = stack.enter_context(mlflow_server.served(served_uri))
                example = example.replace("http://127.0.0.1:5001/invocations", *post.args)
            if language == "python":
                exec(example, names)
                continue
            for line in example.replace("--trials 20", "--trials 3 train.epochs=3").splitlines():  # To spare the suite.
                assert "drift" not in cli(*shlex.split(line)[1:]).err
        champion = names["registry"].get_model_version_by_alias("churn", "champion")

    assert min(names["old"], names["new"]) > 0.8
    is_promoted = names["new"] >= names["old"]
    assert int(champion.version) == (2 if is_promoted else 1)
    in_service = sparkseq.load("runs/june" if is_promoted else "runs/may")
    (expected,) = in_service.predict(names["history"], as_of="2024-06-01").positive_probability
    assert names["answer"]["positive_probability"] == pytest.approx(expected, abs=1e-6)
    in_table = pd.read_csv("risks.csv").set_index("user").positive_probability[names["history"].user.iloc[0]]
    assert names["risk"][0] == pytest.approx(in_table, abs=1e-4)


def test_the_estimator_logs_its_fit(spark):
    import mlflow

    sections = {key: support.settings()[key] for key in ("inputs", "task", "model", "train")}
    estimator = sparkseq.SequenceEstimator(**sections, data={"validation": 0.3}, mlflow={"experiment": "stage"})
    model = estimator.fit(spark.createDataFrame(support.sentences().select(["words", "label"]).to_pylist()))
    (run,) = mlflow.search_runs(experiment_names=["stage"], output_format="list")
    assert run.data.metrics["validation/loss"] == model.metrics["validation"]["loss"]
