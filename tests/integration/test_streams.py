"""Streams of events in real queries. tests/inference/test_streams.py has the logic for each key."""

import json
import os
import re
import runpy
import shutil
import signal
import sys
from datetime import UTC, datetime
from itertools import pairwise

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyspark.errors import StreamingQueryException
from pyspark.ml.functions import array_to_vector
from pyspark.sql import functions as F

from sparkseq import SequenceModel, load
from sparkseq.errors import InputError
from sparkseq.spark.frames import column
from sparkseq.spark.versions import to_arrow
from tests import processes, support
from tests.events import arriving, assert_predicted, at_each_event, per_token, visits

SCRIPT = support.ROOT / "jobs" / "stream.py"
SPARK_3 = processes.BIN.parent / "spark-3.5" / "pyspark"
STORED = support.ROOT / "tests" / "stored" / "stream-v1"
INPUTS = {"page": "category", "spend": "number", "at": "time"}
SCHEMA = "id long, user long, at timestamp, page string, spend double, churned boolean"


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    tasks = {"next": {"type": "next", "target": "page"}, "churn": {"type": "classify", "target": "churned"}}
    for name, task in tasks.items():
        support.fit(visits(60, users=6), inputs=INPUTS, task=task, data=support.EVENTS).save(folder / name)
    return folder


@pytest.fixture(autouse=True)
def _one_partition_and_a_zone_with_summer_time(spark):
    settings = {"spark.sql.shuffle.partitions": "1", "spark.sql.session.timeZone": "America/New_York"}
    before = {key: spark.conf.get(key) for key in settings}
    for key, value in settings.items():
        spark.conf.set(key, value)
    yield
    for key, value in before.items():
        spark.conf.set(key, value)


def arrive(folder, batches):
    """Spark reads files in the order of their times."""
    folder.mkdir(exist_ok=True)
    for number, batch in enumerate(batches, len(list(folder.iterdir()))):
        pq.write_table(batch, path := folder / f"{number}.parquet")
        os.utime(path, (1e9 + number, 1e9 + number))


def heartbeat(like, id_):
    """A row with no key, whose time moves the watermark past all the events."""
    return pa.Table.from_pylist([{"id": id_, "at": datetime(2024, 2, 1, tzinfo=UTC)}], like.schema)


def stream_of(spark, folder):
    return spark.readStream.schema(SCHEMA).option("maxFilesPerTrigger", 1).parquet(str(folder / "arriving"))


def run(scored, folder):
    writer = scored.writeStream.option("checkpointLocation", str(folder / "checkpoint"))
    query = writer.trigger(availableNow=True).start(str(folder / "scored"))
    query.awaitTermination()
    return [json.loads(progress.json) if hasattr(progress, "json") else progress for progress in query.recentProgress]


def answers_in(spark, folder):
    """As Spark reads a sink: only the files of the micro-batches that were committed."""
    return to_arrow(spark.read.parquet(str(folder / "scored")).drop("rawPrediction")).to_pylist()


def test_a_killed_query_goes_on_and_gives_each_event_the_one_prediction_of_a_table(
    models, spark, tmp_path, monkeypatch
):
    """Spark 3.5 begins it, where that is installed."""
    events = visits(90, users=5)
    late = events[:1].set_column(0, "id", pa.array([90]))
    batches = arriving(events, 4, lag=10)
    assert all(min(b["id"].to_pylist()) < max(a["id"].to_pylist()) for a, b in pairwise(batches))
    arrive(tmp_path / "arriving", [*batches, pa.concat_tables([late, heartbeat(events, 91)])])
    arguments = [models / "next", tmp_path / "arriving", tmp_path / "scored", "--checkpoint", tmp_path / "checkpoint"]
    arguments += ["--watermark", "at", "10 minutes", "--source-option", "maxFilesPerTrigger=1"]

    home = {"SPARK_HOME": str(SPARK_3)} if SPARK_3.exists() else {}
    submit = [SPARK_3 / "bin/spark-submit" if home else processes.BIN / "spark-submit", "--master=local[1]"]
    submit += ["--conf=spark.sql.shuffle.partitions=2", "--conf=spark.ui.enabled=false"]
    environment = processes.spark_environment() | home
    with processes.Started(*submit, SCRIPT, *arguments, env=environment, cwd=tmp_path) as submitted:
        submitted.until((tmp_path / "checkpoint/state/0/0/3.delta").exists)  # One partition has done its third batch.
        processes.kill(submitted.family())
        submitted.finish(status=-signal.SIGKILL)
    assert 0 < len(answers_in(spark, tmp_path)) < len(events)

    monkeypatch.setattr(sys, "argv", list(map(str, [SCRIPT, *arguments, "--once"])))
    runpy.run_path(str(SCRIPT), run_name="__main__")
    answers = answers_in(spark, tmp_path)
    assert sorted(row["id"] for row in answers) == list(range(92))
    assert {row["id"]: row["skip_reason"] for row in answers if row["skip_reason"]} == {90: "late", 91: "null_key"}
    assert_predicted(answers, per_token(load(models / "next"), events))


def test_late_events_are_counted_idle_keys_expire_and_other_columns_come_through(models, spark, tmp_path):
    events = visits(30)
    late = events[:2].set_column(0, "id", pa.array([30, 31]))
    timeless = events[:1].set_column(0, "id", pa.array([32])).set_column(2, "at", pa.nulls(1, events["at"].type))
    arrive(
        tmp_path / "arriving", [*arriving(events, 2, lag=10), pa.concat_tables([late, timeless, heartbeat(events, 33)])]
    )
    others = {
        "a.b": F.when(F.col("id") % 2 == 0, F.col("user") + 1),
        "nested": F.struct(
            "at", F.array(F.lit(None), "user").alias("users"), F.create_map("id", "page").alias("pages")
        ),
        "price": F.col("spend").cast("decimal(30, 20)"),
        "never": F.lit("9999-12-31 00:00:00.000001").cast("timestamp_ntz"),
        "vector": array_to_vector(F.array(F.coalesce("spend", F.lit(0.0)))),
    }
    model = SequenceModel.load(str(models / "churn")).setParams(expire_after="1 day")
    stream = stream_of(spark, tmp_path).withColumns(others).withWatermark("at", "10 minutes")
    progress = run(model.transform(stream), tmp_path)

    scored = spark.read.parquet(str(tmp_path / "scored"))
    given = spark.read.parquet(str(tmp_path / "arriving")).withColumns(others)
    as_text = F.struct(*map(column, stream.columns)).cast("string")
    assert sorted(scored.select(as_text).collect()) == sorted(given.select(as_text).collect())
    answers = to_arrow(scored.drop(*others, "rawPrediction")).to_pylist()
    assert_predicted(answers, at_each_event(load(models / "churn"), events))

    counts = [own["observedMetrics"]["sparkseq"] for own in progress if own["numInputRows"]]
    assert [sum(own[name] for own in counts) for name in ("skipped", "late")] == [4, 2]
    states = [own["stateOperators"][0] for own in progress]
    assert (states[0]["numRowsTotal"], states[-1]["numRowsTotal"]) == (3, 0)


def test_with_no_watermark_events_are_answered_at_once_and_another_model_is_noticed(models, spark, tmp_path):
    events = visits(30, minutes=10_000)
    first, second = (SequenceModel.load(str(folder)) for folder in (models / "next", STORED))
    arrive(tmp_path / "arriving", [events[:20].sort_by("page")])
    run(first.transform(stream_of(spark, tmp_path)), tmp_path)
    expected = per_token(load(models / "next"), events[:20])
    assert_predicted(answers_in(spark, tmp_path), expected)

    arrive(tmp_path / "arriving", [events[20:]])
    with pytest.raises(StreamingQueryException, match="the checkpoint has states that another model made"):
        run(second.transform(stream_of(spark, tmp_path)), tmp_path)
    run(second.transform(stream_of(spark, tmp_path), {second.reset_states: True}), tmp_path)
    assert_predicted(answers_in(spark, tmp_path), expected | per_token(load(STORED), events[20:]))


def test_the_manuals_example_runs(models, spark, tmp_path):
    shutil.copytree(models / "next", tmp_path / "runs" / "next_event")
    arrive(tmp_path / "arriving", [pa.concat_tables([visits(), heartbeat(visits(), 40)])])
    (example,) = support.blocks("docs/streams.md", "python")
    # The session's working directory is not this test's.
    exec(re.sub(r'"(arriving|scored|checkpoint|runs/\w+)"', rf'"{tmp_path}/\1"', example), {})
    assert_predicted(answers_in(spark, tmp_path), per_token(load(models / "next"), visits()))


def test_mistakes_are_refused_before_the_query_starts(models, spark, tmp_path):
    (tmp_path / "arriving").mkdir()
    model, stream = SequenceModel.load(str(models / "churn")), stream_of(spark, tmp_path)
    for frame, params, message in [
        (stream, {model.expire_after: "1 day"}, "Call withWatermark first"),
        (stream, {model.expire_after: 30}, 'expected a duration such as "30 days"'),
        (stream, {model.label_table: "nowhere.parquet"}, "label_table: it does not go with a stream"),
        (stream.drop("spend"), {}, 'has no column "spend"'),
        (stream.withColumn("IS_LATE", F.lit(1)), {}, 'already has a column "is_late"'),
        (stream.withColumn("prediction", F.lit(1)), {}, 'already has a column "prediction"'),
        (stream.withColumn("label_index", F.lit(1)), {}, 'already has a column "label_index"'),
    ]:
        with pytest.raises(InputError, match=message):
            model.transform(frame, params)
    assert model.transform(stream.withColumn("is_late", F.lit(1)), {model.prefix: "p_"}).columns.count("p_is_late") == 1
