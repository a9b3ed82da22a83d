"""A logged model answers requests as `Model.predict` does."""

import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import yaml

import sparkseq
from sparkseq.config.tracking import MlflowConfig
from sparkseq.storage import Folder
from sparkseq.tracking.model_files import write_model_files
from tests import histories, mlflow_server, series, support

STORED = support.ROOT / "tests" / "stored" / "mlflow-v1"
BRIEF = {"epochs": 1}

pytestmark = pytest.mark.filterwarnings("ignore:.*An input example was not provided")


def saved(model, folder, modules=()):
    """As it is logged, with no server."""
    import mlflow.pyfunc
    from mlflow.models import ModelSignature

    model.save(folder / "saved")
    (folder / "staging").mkdir()
    files = write_model_files(Folder.at(folder / "saved" / "model"), list(modules), folder / "staging")
    signature = ModelSignature.from_dict(files.signature)
    mlflow.pyfunc.save_model(folder / "logged", signature=signature, **files.model_dump(exclude={"signature"}))
    return folder / "logged"


def answering(path):
    """The scoring server's own handling of a request, in this process."""
    import mlflow.pyfunc
    from mlflow.pyfunc.scoring_server import invocations

    model = mlflow.pyfunc.load_model(str(path))

    def post(body):
        response = invocations(json.dumps(body), "application/json", model, model.metadata.get_input_schema())
        return response.status, mlflow_server.strict_json(response.response)

    return model, post


def records(frame):
    return json.loads(frame.to_json(orient="records", date_format="iso", date_unit="us", double_precision=15))


def assert_answers(post, frame, expected, **params):
    status, answer = post({"dataframe_records": records(frame), "params": params})
    assert status == 200, answer
    support.assert_close(_with_times(answer["predictions"]), _with_times(records(expected)))


def _with_times(tree):
    """ISO text has several spellings."""
    if isinstance(tree, dict):
        return {key: _with_times(value) for key, value in tree.items()}
    if isinstance(tree, list):
        return list(map(_with_times, tree))
    return pd.Timestamp(tree) if isinstance(tree, str) and tree.startswith("202") else tree


def test_a_served_churn_model_takes_events_with_gaps_a_moment_and_the_label_tables_inputs(client, tmp_path):
    events, labels = histories.tables()
    mlflow = {"experiment": "served", "registered_model_name": "served"}
    model = histories.fit(events, labels, train=BRIEF, mlflow=mlflow)

    labels = labels.drop_duplicates("user")[["user", "cutoff", "age", "plan", "joined"]]
    labels["age"] = labels.age.astype("Int64").mask(labels.user == 3)
    events.loc[::7, "kind"] = None
    joined = events.merge(labels)
    undated = joined.drop(columns="cutoff")
    on_one_day = model.predict(events, labels=labels.drop(columns="cutoff"), as_of="2024-02-15", explain=True)
    with mlflow_server.served("models:/served/latest", cwd=tmp_path) as post:
        expected = on_one_day.drop(columns=["age", "plan", "joined"])
        assert_answers(post, undated, expected, as_of="2024-02-15", explain=True)
        assert_answers(post, joined, model.predict(events, labels=labels).drop(columns=["age", "plan", "joined"]))

        for frame, params, message in [
            (undated.drop(columns="amount"), {}, "missing inputs ['amount']"),
            (undated.assign(amount="a lot"), {}, "a number column takes"),
            (undated, {"as_of": "yesterday"}, "is not an ISO time"),
            (joined.assign(cutoff=joined["at"]), {}, 'events differ in "cutoff"'),
        ]:
            status, answer = post({"dataframe_records": records(frame), "params": params})
            assert status == 400
            assert message in answer["message"]


def _several_tasks_on_lists():
    table = support.sentences().to_pandas()
    table["device"] = [{"os": os, "year": 2020} for os in np.resize(["mac", "linux"], len(table))]
    tasks = [
        {"name": "label", "type": "classify", "target": "label"},
        {"name": "tag", "type": "classify", "target": "tags", "per": "token"},
        {"name": "sum", "type": "regress", "target": "total"},
    ]
    inputs = {"words": "category", "sizes": "number", "id": "category", "device.os": "category"}
    model = support.fit(table, inputs=inputs, task=tasks, train=BRIEF)
    rows = table[["words", "sizes", "id", "device"]][:6].astype({"id": "Int64"})
    rows.at[0, "id"] = None
    rows.at[1, "words"], rows.at[1, "sizes"] = ["w1", None, "new"], [1, None, 2]
    rows.at[2, "words"], rows.at[2, "sizes"] = None, None
    return model, rows, [], {"embeddings": True}


def _a_forecast():
    table = series.sales(shops=3)
    model = series.fit(table, series.INPUTS)
    return model, series.with_unknown_end(table), ["shop", "day"], {}


def _a_backtest_by_step_numbers():
    table = series.sales(shops=2)[["shop", "day", "sold"]]
    table["day"] = table.day.dt.dayofyear
    return series.fit(table), table, ["shop", "day"], {"as_of": "50"}


def _next_events(**params):
    table = support.clicks().to_pandas()[["user", "at", "page"]]
    table["at"] = table["at"].dt.tz_localize("UTC")
    task = {"type": "next", "target": ["page", "at"], "end": True}
    model = support.fit(table, inputs={"page": "category", "at": "time"}, task=task, data=support.EVENTS, train=BRIEF)
    return model, table, ["user", "at"], params


def _an_input_named_as_a_prediction():
    table = support.sentences().to_pandas().rename(columns={"text": "prediction"})
    return support.fit(table, inputs={"prediction": "text"}, train=BRIEF), table[["prediction"]], [], {}


MODELS = {
    "several tasks on lists and structs": _several_tasks_on_lists,
    "a forecast": _a_forecast,
    "a backtest by step numbers": _a_backtest_by_step_numbers,
    "each event's next": lambda: _next_events(per="token"),
    "continuations": lambda: _next_events(steps=3, allowed=["1", "2"]),
    "an input named as a prediction": _an_input_named_as_a_prediction,
}


@pytest.mark.parametrize("make", MODELS.values(), ids=MODELS)
def test_json_and_pandas_get_predicts_answers_in_the_signatures_columns(make, tmp_path):
    model, frame, placing, params = make()
    loaded, post = answering(saved(model, tmp_path))
    expected = model.predict(frame, **params, prefix="predicted_" if "prediction" in frame else "")
    expected = expected[[name for name in expected if name in placing or name not in frame]]
    assert_answers(post, frame, expected, **params)
    support.assert_close(records(loaded.predict(frame, params)), records(expected))
    outputs = loaded.metadata.get_output_schema()
    assert list(loaded.predict(frame)) == outputs.input_names()
    assert [column.name for column in outputs if "Any" in str(column.type) and column.name not in placing] == []


_OWN_LAYER = """
from sparkseq import nn

@nn.register("test.served_cell.v1")
class ServedCell(nn.GRUCell):
    pass
"""

_WITHOUT_SPARKSEQ = """
import json, sys
from pathlib import Path
sys.path = [entry for entry in sys.path if not Path(entry, "sparkseq").exists()]
sys.modules.update(dict.fromkeys(sys.argv[2].split()))
import mlflow.pyfunc, pandas as pd
answers = mlflow.pyfunc.load_model(sys.argv[1]).predict(pd.DataFrame({"words": [["w0", "w3"]]}))
print(json.dumps([sys.modules["sparkseq"].__file__, answers.probability[0]]))
"""


def test_a_model_opens_with_only_its_requirements_and_brings_the_users_own_layers(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (module := tmp_path / "served_cell.py").write_text(_OWN_LAYER)
    encoder = {"type": "recurrent.v1", "cell": {"type": "test.served_cell.v1", "hidden_size": 8}}
    task, own = {"type": "classify", "target": "label"}, {"modules": [str(module)], "encoder": encoder}
    model = sparkseq.fit(support.sentences(), inputs={"words": "category"}, task=task, model=own, train=BRIEF)
    logged = saved(model, tmp_path, [str(module)])
    module.unlink()

    required = [line.partition("==")[0] for line in (logged / "requirements.txt").read_text().split()]
    assert sorted(required) == ["mlflow", "numpy", "pandas", "pyarrow", "pydantic", "pyyaml", "safetensors", "torch"]
    absent = "horovod psutil py4j pyspark rich tensorboard tokenizers typer"
    command = [sys.executable, "-P", "-c", _WITHOUT_SPARKSEQ, logged, absent]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    source, probability = json.loads(done.stdout)
    assert "sparkseq-code-" in source
    assert probability == pytest.approx(model.predict(pd.DataFrame({"words": [["w0", "w3"]]})).probability[0])


def test_the_manuals_examples_run(client, example_tables, monkeypatch):
    import mlflow

    monkeypatch.chdir(example_tables)
    monkeypatch.setattr("sparkseq.config.history_defaults._STEPS_PER_RUN", 20)
    (section,) = support.blocks("docs/mlflow.md", "yaml")
    assert MlflowConfig(**yaml.safe_load(section)["mlflow"]).registered_model_name == "churn"
    names = {"__name__": "examples"}
    for example in support.blocks("docs/mlflow.md", "python"):
        exec(example, names)
    assert names["best"].iloc[0]["metrics.validation/auc"] == names["model"].metrics["validation"]["auc"]
    assert names["risks"].positive_probability.notna().all()

    request, answer = map(json.loads, support.blocks("docs/mlflow.md", "json"))
    _, post = answering(mlflow.artifacts.download_artifacts("models:/churn/latest", dst_path="logged"))
    assert list(post(request)[1]["predictions"][0]) == list(answer["predictions"][0])


def test_a_model_that_a_release_logged_answers_as_it_did(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.delitem(sys.modules, "sparkseq_mlflow_loader", raising=False)
    _, post = answering(STORED / "model")
    request, answer = (json.loads((STORED / f"{name}.json").read_text()) for name in ("request", "answer"))
    support.assert_close(post(request)[1], answer)
    assert sparkseq.load(STORED / "model" / "data" / "sparkseq").labels == [False, True]
