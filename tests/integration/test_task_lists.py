"""A list of tasks, `multilabel` among them, through the commands and the Estimator."""

import json

import pandas as pd
import pyarrow.parquet as pq
import pytest
from pyspark.ml.evaluation import BinaryClassificationEvaluator

from sparkseq import SequenceEstimator, SequenceModel, load
from tests import support

LOW = {"name": "low", "type": "multilabel", "target": "low"}


def test_the_commands_train_evaluate_and_predict_from_a_csv_file(cli, job, tmp_path):
    frame = support.sentences(120).to_pandas()[["id", "words", "tags", "total"]]
    frame["low"] = [
        [word for word in words if word < "w3"] if row % 9 else None for row, words in enumerate(frame.words)
    ]
    as_json = {
        name: [None if own is None else json.dumps(list(own)) for own in frame[name]]
        for name in frame
        if name not in ("id", "total")
    }
    frame.assign(**as_json).to_csv(table := tmp_path / "rows.csv", index=False)
    tags = {"name": "parity", "type": "classify", "target": "tags", "per": "token"}
    tasks = [LOW, tags, {"name": "sum", "type": "regress", "target": "total"}]

    said = cli("run", job(str(table), data={"validation": 0.3}, task=tasks, train={"workers": 2})).out
    assert all(metric in said for metric in ("low.micro_f1", "parity.accuracy", "sum.rmse"))
    assert "The commonest labels" in (tmp_path / "run" / "report.html").read_text()
    assert "task.low: multilabel low, per sequence" in cli("inspect", tmp_path / "run").out

    model = load(tmp_path / "run")
    assert model.labels["low"] == ["w0", "w1", "w2"]
    support.assert_close(json.loads(cli("evaluate", tmp_path / "run", table, "--json").out), model.evaluate(frame))
    cli("predict", tmp_path / "run", table, tmp_path / "scored")
    scored, expected = pq.read_table(tmp_path / "scored").sort_by("id"), model.predict(frame)
    assert scored.column_names == list(expected.columns)
    for name in ("low_prediction", "low_probabilities", "parity_prediction"):
        support.assert_close(scored[name].to_pylist(), [own.tolist() for own in expected[name]])


def test_the_estimator_gives_each_key_its_targets_and_each_tasks_columns(spark, tmp_path):
    events = support.clicks().to_pandas().sort_values("at")
    # The two targets are known at different events.
    is_first = ~events.user.duplicated()
    events["low"] = [[int(user[1:]) % 3] if first else None for user, first in zip(events.user, is_first, strict=True)]
    events["churned"] = events.churned.astype("boolean").mask(events.user.duplicated(keep="last"))
    events.to_parquet(tmp_path / "events.parquet", index=False)
    frame = spark.read.parquet(str(tmp_path / "events.parquet"))
    tasks = [
        {"name": "churn", "type": "classify", "target": "churned"},
        LOW,
        {"name": "page", "type": "next", "target": "page"},
    ]
    given = support.settings({"page": "category"}, tasks)
    sections = {name: given[name] for name in ("inputs", "task", "model", "train")}
    SequenceEstimator(**sections, data=support.EVENTS | {"validation": 0}).fit(frame).save(str(tmp_path / "saved"))

    model = SequenceModel.load(str(tmp_path / "saved"))
    assert model.labels == {"churn": [False, True], "low": [0, 1, 2], "page": [0, 1, 2, 3, 4]}
    scored = model.transform(frame).cache()
    rows = pd.DataFrame(scored.select("user", "low", "churned").collect(), columns=["user", "low", "churned"])
    numbers = rows.user.str[1:].astype(int)
    assert (rows.low.tolist(), rows.churned.tolist()) == ([[n % 3] for n in numbers], (numbers % 2 == 0).tolist())
    evaluator = BinaryClassificationEvaluator(rawPredictionCol="churn_rawPrediction", labelCol="churn_label_index")
    assert evaluator.evaluate(scored) == pytest.approx(load(tmp_path / "saved").evaluate(events)["churn.auc"], abs=0.01)
