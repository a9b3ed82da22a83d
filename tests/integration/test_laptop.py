"""With no Spark set up, a command starts its JVM early, and the driver prepares small files itself."""

import os
import sys
from contextlib import contextmanager, suppress
from unittest import mock

import psutil
import pyarrow as pa
import pytest

from tests import processes, support

EVENT_INPUTS = {"page": "category", "spend": "number", "note": "text", "at": "time"}


@contextmanager
def on_the_driver():
    """As where no session is running. Spark's engine would fail."""
    with mock.patch.multiple("sparkseq.spark.job", is_configured=lambda: False, SparkEngine=None):
        yield


def narrow_clicks():
    table = support.clicks()
    types = {"page": pa.int8(), "spend": pa.float32(), "at": pa.timestamp("us", "UTC"), "note": pa.large_string()}
    table = table.cast(pa.schema([(field.name, types.get(field.name, field.type)) for field in table.schema]))
    return table.set_column(0, "user", table["user"].dictionary_encode())


@pytest.fixture(params=["sequences", "events", "narrow types", "labels"])
def config(request, job, tmp_path):
    if request.param == "sequences":
        return job(support.sentences(), {"validation": 0.3}, inputs={"text": "text", "sizes": "number"})
    data, task = support.EVENTS | {"validation": 0.3}, {"type": "next", "target": "page"}
    if request.param == "labels":
        data["labels"] = {"source": support.parquet(support.cutoffs(), tmp_path / "labels.parquet"), "as_of": "cutoff"}
        task = {"type": "classify", "target": "left"}
    return job(
        narrow_clicks() if request.param == "narrow types" else support.clicks(), data, inputs=EVENT_INPUTS, task=task
    )


def test_the_driver_prepares_what_spark_does_and_reuses_it(cli, config, tmp_path):
    cli("prepare", config)
    with on_the_driver():
        assert "Reusing" in cli("prepare", config).out
        cli("prepare", config, f"output={tmp_path / 'by driver'}")
    assert support.prepared_files(tmp_path / "by driver") == support.prepared_files(tmp_path / "run")


def test_the_driver_notices_a_changed_file_and_names_a_mistake(cli, job, tmp_path):
    config, file = job(support.sentences()), tmp_path / "train.parquet"
    with on_the_driver():
        cli("prepare", config)
        support.parquet(support.sentences(70), file)
        assert "70 of 70 rows" in cli("prepare", config).out
        assert 'Did you mean "label"' in cli("prepare", config, "task.target=labl", status=2).err
        file.write_bytes(b"PAR1" + bytes(200) + file.read_bytes()[204:])
        assert f"data.train: {file} cannot be read as parquet" in cli("prepare", config, status=2).err


def test_a_session_on_an_early_jvm_has_its_own_settings():
    script = """
import pyspark
from sparkseq.spark import session
from tests.processes import wait_for
session.start_jvm_early()
early = wait_for(lambda: pyspark.SparkContext._gateway)
spark = session.get_session(workers=session.cores() + 1)
assert spark.sparkContext._gateway is early
assert spark.sparkContext.defaultParallelism == session.cores() + 1
assert spark.conf.get("spark.sql.shuffle.partitions") == str(4 * session.cores() + 4)
"""
    with processes.Started(sys.executable, "-c", script, cwd=support.ROOT) as started:
        assert started.finish() == ""


def test_a_mistake_in_the_config_leaves_no_jvm(job):
    with processes.Started(sys.executable, "-m", "sparkseq", "run", job(support.sentences()), "train.epoch=1") as run:
        jvms = run.until(lambda: [own for own in run.family() if is_spark_submit(own)])
        assert run.finish(status=2).startswith("error: train")
    processes.wait_for(lambda: not processes.alive(jvms), 60)


def is_spark_submit(process):
    with suppress(psutil.Error):  # The scripts that start it come and go.
        return process.name() == "java" and "pyspark-shell" in process.cmdline()


def test_a_missing_java_is_named_once(job):
    command = [sys.executable, "-m", "sparkseq", "run", job(support.sentences())]
    with processes.Started(*command, env=os.environ | {"JAVA_HOME": "/no/java/here"}) as run:
        assert run.finish(status=1).startswith("error: this Spark needs Java")
