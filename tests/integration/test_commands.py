"""The commands from end to end, and Spark's predictions against those made without it."""

import json
import os
import pty
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pandas as pd
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from py4j.clientserver import ClientServer, JavaParameters, PythonParameters
from pyspark.ml.linalg import Vectors
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from sparkseq import load
from sparkseq.files.predictions import Columns
from sparkseq.model.store import save_network
from sparkseq.spark.io.sinks import Sink
from sparkseq.spark.versions import from_arrow
from sparkseq.storage import Folder
from tests import processes, support

ROOT = Path(__file__).parents[2]
EVENT_INPUTS = {"page": "category", "spend": "number", "note": "text", "at": "time"}


def saved(tmp_path, table, *sections, **named):
    save_network(support.untrained(table, support.config(*sections, **named)), Folder.at(tmp_path / "model"))
    return tmp_path / "model"


def in_order(table, keys):
    return table.sort_by([(key, "ascending") for key in keys]).to_pylist()


def test_prepare_train_evaluate_predict_and_inspect(cli, job, tmp_path):
    awkward = {"text": ["w1 w2", "  ", None, "w3"], "sizes": [[1.0, None], [], None, [float("nan")]]}
    table = support.sentences(40).select(["id", "text", "sizes", "label"])
    table = pa.concat_tables([table, pa.table({"id": range(40, 44)} | awkward | {"label": ["no"] * 4})])
    table = table.append_column("constant", pa.array([3] * 44))
    test = pa.table(
        {"text": ["w1 novel", "w0"], "sizes": [[1.0, 2.0], [0.0]], "constant": [3, 3], "label": ["new", "yes"]}
    )
    test_file, run = support.parquet(test, tmp_path / "test.parquet"), tmp_path / "run"
    inputs = {"text": "text", "sizes": "number", "constant": "number"}
    config = job(table, {"test": test_file}, inputs=inputs, train={"workers": 2})

    assert "2 rows skipped: empty_sequence" in cli("prepare", config).out
    said = cli("train", config).out
    assert all(words in said for words in ("Reusing", "with the horovod backend", "epoch 2/2", "baseline"))
    assert "\x1b" not in said
    assert {path.name for path in run.iterdir()} == {
        "run.json", "config.yaml", "data", "checkpoints", "model", "history.jsonl", "attempts.json", "metrics.json",
        "report.html", "tensorboard",
    }  # fmt: skip

    metrics = support.metrics_of(run)
    assert metrics["data"]["train"].items() >= {"read": 44, "used": 42, "skipped": {"empty_sequence": 2}}.items()
    assert metrics["test"]["accuracy"] <= metrics["test"]["unseen_target_rate"] == 0.5
    assert json.loads(cli("evaluate", run / "model", test_file, "--json").out) == pytest.approx(
        metrics["test"], abs=1e-5
    )

    cli("predict", run / "model", tmp_path / "train.parquet", tmp_path / "out")
    predicted = pq.read_table(tmp_path / "out").sort_by("id")
    assert predicted["prediction"].is_null().to_pylist() == [False] * 41 + [True, True, False]
    added = ["prediction", "probability", "probabilities", "positive_probability"]
    assert predicted.column_names == [*table.column_names, *added]

    assert "finished" in cli("inspect", run).out
    assert "42 of 44 rows" in cli("inspect", run / "data").out
    assert "2 values (no, yes)" in cli("inspect", run / "model").out
    assert "is not a run" in cli("inspect", tmp_path, status=2).err

    before = (run / "metrics.json").read_bytes()
    (run / "report.html").unlink()
    assert "already finished" in cli("run", config).out
    assert "Predicting label" in (run / "report.html").read_text()
    assert "train.seed was 0, and is now 1" in cli("run", config, "train.seed=1", status=2).err
    assert "no column" in cli("run", config, "inputs.typo=number", "--overwrite", status=2).err
    assert "no metric" in cli("run", config, "train.metric=typo", "--overwrite", status=2).err
    assert (run / "metrics.json").read_bytes() == before
    cli("run", config, "train.epochs=1", "train.workers=1", "--overwrite")
    assert support.metrics_of(run)["training"]["epochs"] == 1
    assert "1 epoch(s)" in (run / "report.html").read_text()
    assert len(EventAccumulator(str(run / "tensorboard")).Reload().Scalars("train/epoch_loss")) == 1


@pytest.mark.parametrize(
    ("inputs", "task"),
    [
        ({"text": "text", "id": "number"}, {"type": "classify", "target": "label"}),
        ({"words": "category"}, {"type": "classify", "target": "tags", "per": "token"}),
        ({"sizes": "number"}, {"type": "regress", "target": "total"}),
        ({"words": "category"}, {"type": "next", "target": "words", "per": "token"}),
    ],
)
def test_sequence_rows_get_the_same_predictions_from_spark_from_load_and_alone(cli, spark, tmp_path, inputs, task):
    table = support.sentences(30)
    model = saved(tmp_path, table, inputs, task, data={"max_length": 8})
    from_arrow(spark, table).repartition(3).write.parquet(str(tmp_path / "in"))
    cli("predict", model, tmp_path / "in", tmp_path / "out")

    from_spark, loaded = in_order(pq.read_table(tmp_path / "out"), ["id"]), load(model)
    support.assert_close(from_spark, loaded.predict(table).to_pylist())
    support.assert_close(from_spark, [loaded.predict(table[i : i + 1]).to_pylist()[0] for i in range(30)])
    scores = json.loads(cli("evaluate", model, tmp_path / "in", "--json").out)
    assert scores == pytest.approx(loaded.evaluate(table), abs=1e-3)


@pytest.mark.parametrize(
    ("task", "keys"),
    [
        ({"type": "classify", "target": "churned"}, ["user"]),
        ({"type": "next", "target": "page"}, ["user"]),
        ({"type": "next", "target": "spend", "per": "token"}, ["user", "at", "spend"]),
    ],
)
def test_event_rows_get_the_same_predictions_from_spark_and_from_load(cli, tmp_path, task, keys):
    table = pa.concat_tables([support.clicks(), support.clicks(5, seed=1)])  # With ties.
    table = table.set_column(0, "user", pa.array([None, *table["user"].to_pylist()[1:]]))
    model = saved(tmp_path, table, EVENT_INPUTS, task, data=support.EVENTS | {"max_length": 6})
    cli("predict", model, support.parquet(table, tmp_path / "in.parquet"), tmp_path / "out")
    from_spark = in_order(pq.read_table(tmp_path / "out"), keys)
    support.assert_close(from_spark, in_order(load(model).predict(table), keys))
    assert len(from_spark) == (len(table) if "per" in task else 31)
    assert from_spark[-1]["user"] is from_spark[-1]["prediction"] is None


def test_spark_ml_vectors_are_inputs_and_pass_through(cli, job, spark, tmp_path):
    rows = [
        (u, t, Vectors.sparse(3, {t: 1.0 + u}) if u % 2 else Vectors.dense(u, t, 0), float(u % 2))
        for u in range(6)
        for t in range(3)
    ]
    spark.createDataFrame(rows, ["user", "at", "features", "label"]).createOrReplaceTempView("vectors")
    task = {"type": "classify", "target": "label", "per": "token"}
    cli("run", job({"table": "vectors"}, support.EVENTS, inputs={"features": "number"}, task=task))
    cli("predict", tmp_path / "run", "{table: vectors}", tmp_path / "out")

    found = spark.read.parquet(str(tmp_path / "out")).orderBy("user", "at").collect()
    assert [row.features for row in found] == [row[2] for row in rows]
    as_arrays = pd.DataFrame([(u, t, list(v.toArray())) for u, t, v, _ in rows], columns=["user", "at", "features"])
    assert [row.probability for row in found] == pytest.approx(
        list(load(tmp_path / "run").predict(as_arrays).probability)
    )


def test_predict_writes_csv_whose_text_stays_text_and_guards_what_exists(cli, tmp_path):
    model = saved(tmp_path, support.sentences(), {"text": "text"})
    table = pa.table({"text": ["=1+1", ' w1, "w2" '], "a.b": [-1, 2], "prediction": [0, 0], "=A1": [0, 0]})
    source, output = support.parquet(table, tmp_path / "in.parquet"), tmp_path / "out.csv"

    assert "--prefix" in cli("predict", model, source, output, status=2).err
    cli("predict", model, source, output, "--prefix", "new_")
    found = pd.read_csv(output)
    assert (list(found.text), list(found["a.b"])) == (["'=1+1", ' w1, "w2" '], [-1, 2])
    assert "'=A1" in found.columns
    assert [sum(json.loads(cell)) for cell in found.new_probabilities] == pytest.approx([1, 1])

    assert "already exists" in cli("predict", model, source, output, "--prefix", "new_", status=2).err
    assert "is being read" in cli("predict", model, source, tmp_path, "--overwrite", status=2).err
    cli("predict", model, source, output, "--prefix", "newer_", "--overwrite")
    assert "newer_prediction" in output.read_text()


@pytest.mark.parametrize("name", ["out.csv", "out.tsv.gz", "out.jsonl"])
def test_text_from_many_partitions_is_one_file_in_their_order(spark, tmp_path, name):
    Sink.at(None, str(output := tmp_path / name)).write(spark.range(7, numPartitions=3), Columns(["id"], []))
    found = pd.read_json(output, lines=True) if name.endswith("jsonl") else pd.read_csv(output)
    assert (found.to_dict("list"), list(tmp_path.glob("[!.]*"))) == ({"id": list(range(7))}, [output])


def test_a_failed_predict_leaves_the_output_as_it_was(cli, tmp_path):
    model = saved(tmp_path, support.sentences(), {"sizes": "number"})
    good, bad = (support.parquet(pa.table({"sizes": [[x]]}), tmp_path / f"{x}.parquet") for x in (1.0, float("inf")))
    cli("predict", model, good, tmp_path / "out")
    before = sorted(tmp_path.rglob("*"))
    assert "is infinite" in cli("predict", model, bad, tmp_path / "out", "--overwrite", status=2).err
    assert sorted(tmp_path.rglob("*")) == before


@pytest.mark.parametrize("command", ["run", "prepare", "evaluate", "predict"])
def test_a_jvm_that_has_gone_is_named_as_the_cause(cli, job, tmp_path, monkeypatch, command):
    table = support.sentences()
    config, scored = job(table), [saved(tmp_path, table), tmp_path / "train.parquet"]
    arguments = {"evaluate": scored, "predict": [*scored, tmp_path / "out"]}.get(command, [config])
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        gateway = ClientServer(JavaParameters(port=deaf.getsockname()[1]), PythonParameters(eager_load=False))
        monkeypatch.setattr("sparkseq.spark.session.get_session", lambda *_, **__: gateway.jvm.SparkSession)
        assert "Spark's driver process has gone" in cli(command, *arguments, status=1).err


def test_doctor_says_how_to_install_what_is_missing(cli, monkeypatch):
    said = cli("doctor").out
    assert "ok      Horovod" in said
    assert "ok      Kernel" in said
    monkeypatch.setenv("SPARKSEQ_KERNEL", "off")
    monkeypatch.setenv("JAVA_HOME", "/no/java/here")
    said = cli("doctor", status=1).out
    assert "apt install openjdk" in said
    assert "absent  Kernel    SPARKSEQ_KERNEL is off" in said


def test_a_name_that_the_locale_cannot_spell_is_escaped(tmp_path):
    table = pa.table({"words": [["é"], ["a"]], "label": [0, 1]})
    support.prepare(table, support.config(output=tmp_path, data={"validation": 0}))
    command = [sys.executable, "-m", "sparkseq", "inspect", tmp_path / "data"]
    assert rb"(a, \xe9)" in subprocess.check_output(command, env=os.environ | {"PYTHONIOENCODING": "ascii"})


def test_spark_submit_does_the_same_job(job, tmp_path):
    config = job(support.sentences(), train={"workers": 2, "backend": "horovod"})
    tools = Path(sys.executable).parent
    environment = os.environ | {"PATH": f"{tools}{os.pathsep}{os.environ['PATH']}", "SPARK_LOCAL_IP": "127.0.0.1"}
    command = [tools / "spark-submit", "--master", "local[2]", ROOT / "jobs" / "run.py", config]
    assert subprocess.run([*command, "train.epoch=1"], env=environment, check=False).returncode == 2
    subprocess.run(command, env=environment, check=True)

    support.fit(support.sentences(), tmp_path / "alone")
    support.assert_same_weights(tmp_path / "run", tmp_path / "alone", tolerance=1e-5)


def submitted(master, script, *arguments, **options):
    command = [ROOT / "conf/spark/submit.sh", "standalone", "--master", master, "--conf", "spark.ui.enabled=false"]
    script = ROOT / "jobs" / f"{script}.py"
    return processes.Started(*command, script, *arguments, env=processes.spark_environment(), **options)


def test_submitted_jobs_name_a_silent_master_and_a_small_cluster_and_write_a_first_config(tmp_path, monkeypatch):
    """Side by side, since Spark waits a minute for the master."""
    monkeypatch.setenv("SPARK_WORKER_DIR", str(tmp_path))
    table = support.parquet(support.sentences(), tmp_path / "t.parquet")
    master = f"spark://127.0.0.1:{processes.free_ports(1)[0]}"
    with submitted(master, "doctor", "--cluster", cwd=tmp_path) as unheard:
        with submitted("local-cluster[1,4,2048]", "doctor", "--workers", 2, cwd=tmp_path) as cramped:
            said = cramped.finish(status=1)
        assert "--workers: 2 workers must run at once, and Spark has 1 task slot(s) of 4 cores" in said
        assert "INFO DAGScheduler" not in said
        with submitted("local[1]", "init", table, "--target", "total", cwd=tmp_path) as init:
            init.finish()
        assert "target: total" in (tmp_path / "job.yaml").read_text()
        assert f"the master at {master} did not take the application" in unheard.finish(status=1)


def test_a_terminal_shows_live_progress_and_no_spark_log_and_ctrl_c_leaves_no_process(job, tmp_path):
    config = job(support.sentences(400), train={"epochs": 500})
    ours, theirs = pty.openpty()
    command, environment = (
        [sys.executable, "-m", "sparkseq", "run", config],
        os.environ | {"TERM": "xterm", "COLUMNS": "120"},
    )
    with subprocess.Popen(command, stdout=theirs, stderr=subprocess.PIPE, env=environment, process_group=0) as process:
        os.close(theirs)
        shown = b""
        while not all(words in shown for words in (b"tokens/s", b" left", b"\x1b[")):
            shown += os.read(ours, 4096)
        started = psutil.Process(process.pid).children(recursive=True)
        assert processes.ranks_of(tmp_path / "run")[0] in started
        os.killpg(process.pid, signal.SIGINT)  # As the terminal does on Ctrl-C.
        with suppress(OSError):
            while os.read(ours, 4096):
                pass
        assert (process.wait(), process.stderr.read()) == (130, b"")
    os.close(ours)
    processes.wait_for(lambda: not processes.alive(started), 20)
    assert not list(tmp_path.glob("run/lease*"))
