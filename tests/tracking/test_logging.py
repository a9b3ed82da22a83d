"""Runs logged to a real tracking server."""

import http.client
import json
import logging
import os
import signal
import socket
import sys
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pandas as pd
import pytest

import sparkseq
from sparkseq.config.tracking import MlflowConfig
from sparkseq.errors import InputError
from sparkseq.run.run_folder import RunFolder
from sparkseq.spark.job import spark_job
from sparkseq.tracking.reading import read_record, read_results
from tests import mlflow_server, support
from tests.processes import Started, free_ports, kill, wait_for

LABEL = {"type": "classify", "target": "label"}


def arguments(**sections):
    given = support.settings(data={"validation": 0.3, "test": 0.2}, **sections)
    del given["output"], given["data"]["train"]
    return given


def fit(output, experiment=None, name=None, overwrite=False, table=None, **sections):
    mlflow = {"experiment": experiment, "registered_model_name": name} if experiment else None
    table = support.sentences() if table is None else table
    return sparkseq.fit(table, **arguments(**sections), mlflow=mlflow, output=output, overwrite=overwrite)


def runs_in(client, experiment):
    found = client.get_experiment_by_name(experiment)
    return client.search_runs([found.experiment_id]) if found else []


def curve(client, run, name):
    return sorted((metric.step, metric.value) for metric in client.get_metric_history(run.info.run_id, name))


def assert_is_whole(client, experiment, output):
    """One finished run, with each point of the folder's history once, its files and one model."""
    (run,) = runs_in(client, experiment)
    history, metrics = RunFolder(output).history(), support.metrics_of(output)
    steps, epochs = ([line for line in history if line["kind"] == kind] for kind in ("step", "epoch"))
    assert run.info.status == "FINISHED"
    assert curve(client, run, "by_step/loss") == [(line["step"], line["loss"]) for line in steps]
    assert curve(client, run, "by_epoch/validation/loss") == [(e["epoch"], e["validation"]["loss"]) for e in epochs]
    assert curve(client, run, "test/accuracy") == [(0, metrics["test"]["accuracy"])]
    assert run.data.params["model.hidden"] == "8"
    files = {file.path for file in client.list_artifacts(run.info.run_id)}
    assert files == {"config.yaml", "metrics.json", "report.html"}
    (model,) = client.search_logged_models([run.info.experiment_id])
    assert model.status == "READY"
    assert {metric.key: metric.value for metric in model.metrics}["test/accuracy"] == metrics["test"]["accuracy"]
    assert [output.model_id for output in client.get_run(run.info.run_id).outputs.model_outputs] == [model.model_id]
    return run


def warnings_of(caplog):
    return [record.getMessage() for record in caplog.records if "MLflow" in record.getMessage()]


def test_a_run_is_logged_beside_the_callers_own_and_overwrite_makes_another(client, tmp_path, caplog):
    import mlflow

    caplog.set_level(logging.INFO, "sparkseq")
    mine = client.create_experiment("mine")
    with mlflow.start_run(experiment_id=mine) as own, mlflow.set_active_model(model_id=_own_model(client, mine)):
        environment = dict(os.environ)
        model = fit(tmp_path / "january", "monthly", "sentences")
        assert mlflow.active_run() is own
        assert dict(os.environ) == environment
    assert not client.get_run(own.info.run_id).data.metrics
    assert not client.search_logged_models([mine])[0].metrics

    run = assert_is_whole(client, "monthly", tmp_path / "january")
    assert run.info.run_name == "january"
    assert run.data.metrics["validation/loss"] == model.metrics["validation"]["loss"]
    (said,) = warnings_of(caplog)
    assert run.info.run_id in said
    assert said.endswith("models:/sentences/1")
    report = mlflow.artifacts.load_text(f"runs:/{run.info.run_id}/report.html")
    assert report == (tmp_path / "january" / "report.html").read_text()
    rows = support.sentences().to_pandas()[["words"]]
    answers = mlflow.pyfunc.load_model(f"runs:/{run.info.run_id}/model").predict(rows)
    assert answers.probability.tolist() == model.predict(rows).probability.tolist()

    fit(tmp_path / "january", "monthly", "sentences", overwrite=True)
    versions = client.search_model_versions("name = 'sentences'")
    assert len(versions) == 2
    assert {version.run_id for version in versions} == {run.info.run_id for run in runs_in(client, "monthly")}


def _own_model(client, experiment_id):
    return client.create_logged_model(experiment_id, "mine").model_id


def test_names_that_mlflow_refuses_cost_nothing_and_a_fit_needs_no_output(client):
    odd = ["price ($)/../x", "price (%)/../x", "long " * 60]
    table = support.sentences().to_pandas()
    table = table.assign(**dict.fromkeys(odd, table.sizes))
    tasks = [LABEL | {"name": "größe"}, {"name": "sum", "type": "regress", "target": "total"}]
    model = fit(None, "it's odd", table=table, inputs=dict.fromkeys(odd, "number"), task=tasks)
    (run,) = runs_in(client, "it's odd")
    assert run.data.metrics["test/größe.accuracy"] == model.metrics["test"]["größe.accuracy"]
    assert len([key for key, value in run.data.params.items() if key.startswith("inputs.") and value == "number"]) == 3
    assert [model.status for model in client.search_logged_models([run.info.experiment_id])] == ["READY"]


def test_a_record_has_no_credentials_and_no_value_that_is_too_long(tmp_path):
    source = {"path": "s3://key:hunter2@bucket/t", "options": {"password": "hunter2", "sep": "," * 9_000}}
    run = RunFolder(tmp_path)
    run.begin(config := support.config(output=tmp_path, data={"train": source}))
    run.save_config(config)
    record = read_record(run, MlflowConfig(experiment="any"), is_kept=True)
    assert record.params["data.train.path"] == "s3://bucket/t"
    assert "hunter2" not in record.model_dump_json()
    assert 500 < len(record.params["data.train.options.sep"]) < 6_000


def test_a_run_that_an_earlier_release_began_has_an_identity_too():
    first, second = (RunFolder(support.ROOT / "tests" / "stored" / name / "run") for name in ("v1", "v2"))
    assert first.identity() == RunFolder(first.root.uri).identity() != second.identity()


@contextmanager
def _down():
    yield f"http://user:hunter2@127.0.0.1:{free_ports(1)[0]}", "ConnectionRefusedError"


@contextmanager
def _hanging():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield f"http://127.0.0.1:{listener.getsockname()[1]}", "timed out"


def test_a_server_that_is_down_or_hangs_costs_a_warning_and_the_same_call_makes_up_for_it(client, tmp_path, caplog):
    for fault in (_down, _hanging):
        caplog.clear()
        with fault() as (uri, cause), pytest.MonkeyPatch.context() as patch:
            patch.setenv("MLFLOW_TRACKING_URI", uri)
            patch.setenv("MLFLOW_HTTP_REQUEST_TIMEOUT", "1")
            assert fit(tmp_path, "late").metrics["test"]
        (warning,) = warnings_of(caplog)
        assert cause in warning
        assert "hunter2" not in warning
    fit(tmp_path, "late")
    assert_is_whole(client, "late", tmp_path)


@contextmanager
def losing_replies(server):
    """A proxy that passes each write on, and the first time that it sees one, drops the connection for a reply."""
    lost = set()

    class Proxy(BaseHTTPRequestHandler):
        def forward(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            connection = http.client.HTTPConnection(server.uri.removeprefix("http://"))
            connection.request(self.command, self.path, body, {"Content-Type": self.headers.get("Content-Type", "")})
            response = connection.getresponse()
            content = response.read()
            connection.close()
            is_write = self.command != "GET" and not self.path.endswith("/search")
            # Of the model's files, one will do.
            write = "model" if "/artifacts/" in self.path and "/models/" in self.path else (self.path, body)
            if is_write and write not in lost:
                lost.add(write)
                return
            self.send_response(response.status)
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            self.wfile.write(content)

        do_GET = do_POST = do_PUT = do_PATCH = forward

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Proxy) as proxy:
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{proxy.server_port}", lost
        proxy.shutdown()


@pytest.mark.filterwarnings("ignore:.*An input example was not provided")
def test_logging_that_is_cut_off_after_every_write_doubles_nothing(server, client, tmp_path):
    from sparkseq.tracking.mlflow_run import MlflowRun

    fit(finished := tmp_path / "run")
    (staging := tmp_path / "staging").mkdir()
    run, settings = RunFolder(finished), MlflowConfig(experiment="cut off", registered_model_name="cut")
    record = read_record(run, settings, is_kept=True)
    results = read_results(run, settings, staging)
    # Each try asks for every metric's history, so a few metrics make it quicker.
    results = results.model_copy(update={"scores": [own for own in results.scores if own.name == "test/accuracy"]})
    curves = [point for point in record.curves if point.name in ("by_step/loss", "by_epoch/validation/loss")]
    record = record.model_copy(update={"curves": curves, "results": results})

    def logs():
        try:
            logged = MlflowRun(record, {})
            logged.log_training(record)
            return logged.log_results(record, record.results)
        except Exception as error:
            if "Remote end closed connection" not in str(error):
                raise
            return None

    with losing_replies(server) as (uri, lost), mlflow_server.logging_to(uri), pytest.MonkeyPatch.context() as patch:
        patch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
        assert next(filter(None, (logs() for _ in range(40)))) == logs() == "models:/cut/1"
    assert len(lost) > 12
    assert_is_whole(client, "cut off", finished)
    assert len(client.search_model_versions("name = 'cut'")) == 1


_PAUSES_AFTER_TWO_EPOCHS = """
import json, sys, threading
import sparkseq
from sparkseq.training.logger import TrainingLogger
from tests import support

def write_history(self, state, real=TrainingLogger.write_history):
    real(self, state)
    if state.epochs == 2:
        threading.Event().wait()

TrainingLogger.write_history = write_history
sparkseq.fit(support.sentences(), **json.loads(sys.argv[1]))
"""


def test_curves_show_while_it_trains_and_a_killed_run_resumes_into_the_same_run(client, tmp_path):
    given = arguments(train={"epochs": 4}) | {"mlflow": {"experiment": "killed"}, "output": str(tmp_path)}
    with Started(sys.executable, "-c", _PAUSES_AFTER_TWO_EPOCHS, json.dumps(given), cwd=support.ROOT) as job:
        (run,) = job.until(_slowly(lambda: runs_in(client, "killed")))
        job.until(_slowly(lambda: len(curve(client, run, "by_epoch/loss")) == 2))
        assert client.get_run(run.info.run_id).info.status == "RUNNING"
        kill(job.family()[:1], signal.SIGKILL)
        wait_for(_slowly(lambda: client.get_run(run.info.run_id).info.status == "FAILED"))
    assert sparkseq.fit(support.sentences(), **given).metrics["training"]["restarts"] == 1
    assert_is_whole(client, "killed", tmp_path)


def test_a_fit_that_fails_is_marked_so_while_its_program_goes_on(client, monkeypatch):
    def fail(*_):
        wait_for(_slowly(lambda: runs_in(client, "failed")))
        raise InputError("it diverged.")

    monkeypatch.setattr("sparkseq.training.logger.TrainingLogger.write_history", fail)
    with pytest.raises(InputError, match="it diverged"):
        fit(None, "failed")
    wait_for(_slowly(lambda: runs_in(client, "failed")[0].info.status == "FAILED"), seconds=120)


def _slowly(condition):
    """The server shares the cores with what is waited for."""
    return lambda: threading.Event().wait(0.5) or condition()


def test_a_missing_extra_is_refused_before_any_work(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "mlflow", None)
    with pytest.raises(InputError, match="needs the extra `mlflow`"):
        fit(tmp_path / "run", "any")
    config = support.config(output=tmp_path / "run").model_copy(update={"mlflow": MlflowConfig(experiment="any")})
    with pytest.raises(InputError, match="needs the extra `mlflow`"):
        spark_job(config, pytest.fail, None)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("section", "message"),
    [
        ("churn", "mlflow: expected `key: value` pairs"),
        ({"experiment": " "}, "mlflow.experiment: "),
        ({"experiment": "a", "registered_model_name": "team/churn"}, "mlflow.registered_model_name: .* has a /"),
    ],
)
def test_a_mistake_in_the_section_is_refused(section, message):
    with pytest.raises(InputError, match=message):
        sparkseq.fit(pd.DataFrame(), **arguments(), mlflow=section)
