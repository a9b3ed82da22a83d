"""Spark Connect, to a real server. Its cluster has two executors on one host, and schedules GPUs that are not there."""

import json
import sys

import pyarrow.parquet as pq
import pytest

from sparkseq import load
from sparkseq.spark.versions import IS_SPARK_3
from tests import processes, support
from tests.events import MINUTE, assert_predicted, milliseconds, per_token, visits

pytestmark = pytest.mark.skipif(IS_SPARK_3, reason="Spark Connect needs Spark 4")

CLIENT = """
import json, sys
from pyspark.ml import Pipeline, PipelineModel
from pyspark.sql import SparkSession
from sparkseq import SequenceEstimator, SequenceModel
from sparkseq.cli import main

config, folder, stored = sys.argv[1:]
table = f"{folder}/train.parquet"
for status, *command in [
    (2, "run", config, "train.workers=3"),
    (2, "run", config, "train.device=cuda"),
    (0, "prepare", config),
    (0, "train", config),
    (0, "run", config),
    (0, "inspect", f"{folder}/run"),
    (0, "evaluate", f"{folder}/run", table, "--json"),
    (0, "predict", f"{folder}/run", table, f"{folder}/predicted"),
]:
    try:
        main(command)
    except SystemExit as ended:
        assert ended.code == status, command

spark = SparkSession.builder.getOrCreate()
assert type(spark).__module__ == "pyspark.sql.connect.session"
given, rows = json.load(open(config)), spark.read.parquet(table)
sections = {name: given[name] for name in ("inputs", "task", "model", "train")}
stage = SequenceEstimator(**sections, data={"validation": 0}, work_dir=f"{folder}/work")
Pipeline(stages=[stage]).fit(rows).save(f"{folder}/pipeline")
PipelineModel.load(f"{folder}/pipeline").transform(rows).drop("rawPrediction").write.parquet(f"{folder}/transformed")

spark.conf.set("spark.sql.shuffle.partitions", 1)
events = spark.readStream.schema(spark.read.parquet(f"{folder}/events").schema).parquet(f"{folder}/events")
writer = SequenceModel.load(stored).transform(events.withWatermark("at", "10 minutes")).writeStream
writer.trigger(availableNow=True).start(f"{folder}/streamed", checkpointLocation=f"{folder}/state").awaitTermination()
"""
STORED = support.ROOT / "tests" / "stored" / "stream-v1"


@pytest.fixture(scope="module")
def used(tmp_path_factory):
    """The client's folder, and what it said."""
    folder, (port,) = tmp_path_factory.mktemp("connect"), processes.free_ports(1)
    data = {"train": support.parquet(support.sentences(), folder / "train.parquet")}
    job = support.settings(output=folder / "run", data=data, train={"workers": 2, "backend": "horovod"})
    (folder / "job.json").write_text(json.dumps(job))
    (folder / "events").mkdir()
    pq.write_table(visits(), folder / "events" / "0.parquet")
    settings = {
        "connect.grpc.binding.address": "127.0.0.1",
        "connect.grpc.binding.port": port,
        "ui.enabled": "false",
        "executor.cores": 2,
        "task.cpus": 2,
        "worker.resource.gpu.amount": 2,
        "worker.resource.gpu.discoveryScript": support.ROOT / "conf/spark/find-gpus.sh",
    }
    command = [processes.BIN / "spark-submit", "--master", "local-cluster[1,4,4096]"]
    command += ["--properties-file", support.ROOT / "conf/spark/standalone-gpu.properties"]
    command += [f"--conf=spark.{key}={value}" for key, value in settings.items()]
    command += ["--class", "org.apache.spark.sql.connect.service.SparkConnectServer", "spark-internal"]
    environment = processes.spark_environment() | {"CUDA_VISIBLE_DEVICES": "12,13", "SPARK_WORKER_DIR": str(folder)}
    with processes.Started(*command, env=environment, cwd=folder) as server:
        server.until(lambda: "Spark Connect server started" in server.said)
        remote = environment | {"SPARK_REMOTE": f"sc://127.0.0.1:{port}", "JAVA_HOME": "/no/java/here"}
        arguments = [folder / "job.json", folder, STORED]
        with processes.Started(sys.executable, "-c", CLIENT, *arguments, env=remote) as client:
            return folder, client.finish()


def test_the_commands_and_the_estimator_give_what_they_give_without_spark(used, tmp_path):
    folder, said = used
    model = support.fit(support.sentences(), tmp_path)
    support.assert_same_weights(folder / "run", tmp_path, tolerance=1e-5)
    (scores,) = (json.loads(line) for line in said.splitlines() if line.startswith("{"))
    assert scores == pytest.approx(model.evaluate(support.sentences()), abs=1e-3)
    for name in ("predicted", "transformed"):
        found = pq.read_table(folder / name).sort_by("id")["probability"]
        support.assert_close(found.to_pylist(), model.predict(support.sentences())["probability"].to_pylist())


def test_a_stream_answers_the_events_that_its_watermark_has_passed(used):
    times = milliseconds(visits()).to_numpy()
    passed = visits().filter(times < times.max() - 10 * MINUTE)
    assert_predicted(pq.read_table(used[0] / "streamed").to_pylist(), per_token(load(STORED), passed))


def test_each_rank_gets_the_gpu_and_the_threads_that_spark_assigned(used):
    folder, said = used
    ranks = support.metrics_of(folder / "run")["training"]["ranks"]
    assert sorted((rank["assigned_gpu"], rank["threads"]) for rank in ranks) == [(0, 2), (1, 2)]
    assert "device: auto took CPUs, because rank 0, on" in said


def test_what_the_cluster_lacks_is_said_before_the_data_is_prepared(used):
    before = used[1].partition("Preparing")[0]
    assert "3 workers must run at once, and Spark has 2 task slot(s)" in before
    assert "train.device: torch finds no GPU on" in before
