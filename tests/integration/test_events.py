"""Label tables and splits by time, through Spark."""

import json

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from sparkseq import load
from sparkseq.dataset.manifest import Manifest
from sparkseq.storage import Folder
from tests import support

INPUTS, CHURN = {"page": "category", "at": "time"}, {"type": "classify", "target": "left", "weight": "worth"}
WITH_AGE = INPUTS | {"age": "number"}


@pytest.mark.parametrize("as_csv", [False, True], ids=["parquet", "csv labels with keys of another type"])
def test_a_label_table_gives_the_same_data_and_answers_with_spark_and_without(cli, job, tmp_path, as_csv):
    events, labels = support.clicks().to_pandas(), support.cutoffs(33).to_pandas().assign(worth=2.0)
    labels["age"] = labels.index % 7 * 10.0
    if as_csv:
        events["user"], labels["user"] = events.user.str[1:].astype(int), labels.user.str[1:]
        labels.loc[5, "user"] = "guest"
    labels.loc[7, "user"] = None
    source = tmp_path / ("labels.csv" if as_csv else "labels.parquet")
    labels.to_csv(source, index=False) if as_csv else labels.to_parquet(source)
    data = support.EVENTS | {
        "labels": {"source": str(source), "as_of": "cutoff"},
        "test": {"after": "2024-01-01 15:00"},
    }
    table = pa.table(events)

    said = cli("run", job(table, data, inputs=WITH_AGE, task=CHURN)).out
    assert "have no event before them" in said
    here, _, _ = support.prepare(table, support.config(WITH_AGE, CHURN, tmp_path / "here", data), pa.table(labels))
    for name in set(here.data.names()) - {"manifest.json"}:
        assert here.data.read(name) == (tmp_path / "run" / "data" / name).read_bytes()
    metrics, model = support.metrics_of(tmp_path / "run"), load(tmp_path / "run")
    assert metrics["data"]["train"]["read"] + metrics["data"]["test"]["read"] == len(labels)
    assert metrics["data"]["events"]["read"] == len(events)
    skipped = {f"skipped.{reason}": rows for reason, rows in metrics["data"]["test"]["skipped"].items()}
    skipped["without_events"] = metrics["data"]["test"]["without_events"]
    support.assert_close(
        model.evaluate(events, labels=labels[labels.cutoff >= "2024-01-01 15:00"]), metrics["test"] | skipped
    )

    given = (tmp_path / "run", tmp_path / "train.parquet")
    evaluated = json.loads(cli("evaluate", *given, "--labels", source, "--json").out)
    support.assert_close(evaluated, model.evaluate(events, labels=labels))
    assert "from a label table" in cli("evaluate", *given, status=2).err
    cli(
        "predict",
        *given,
        tmp_path / "out",
        "--labels",
        source,
        "--embeddings",
        "--explain",
        "--evidence",
        "--summaries",
    )
    found = pd.read_parquet(tmp_path / "out")
    expected = model.predict(events, labels=labels, embeddings=True, explain=True, evidence=True, summaries=True)
    assert list(found.columns) == list(expected.columns)
    added = ["embedding", "summaries", "reasons", "evidence"]
    support.assert_close(
        *(
            pa.table(own.sort_values(["user", "cutoff", "age"], ignore_index=True)[added]).to_pylist()
            for own in (found, expected)
        )
    )


def test_an_input_in_both_tables_is_refused_and_a_moment_is_an_option(cli, job, tmp_path):
    events, labels = support.clicks(), support.cutoffs().append_column("page", pa.repeat(1, 60))
    data = support.EVENTS | {"labels": {"source": support.parquet(labels, tmp_path / "l.parquet"), "as_of": "cutoff"}}
    task = {"type": "classify", "target": "left"}
    assert (
        "both the events and the label table"
        in cli("prepare", job(events, data, inputs=INPUTS, task=task), status=2).err
    )

    data["labels"]["source"] = labels
    model = support.fit(events, inputs={"page": {"type": "category", "table": "events"}}, task=task, data=data)
    model.save(tmp_path / "saved")
    cli("predict", tmp_path / "saved", tmp_path / "train.parquet", tmp_path / "out", "--as-of", "2024-01-01 09:00")
    found = pq.read_table(tmp_path / "out").sort_by("user")
    support.assert_close(found.to_pylist(), model.predict(events, as_of="2024-01-01 09:00").to_pylist())
    strangers = support.parquet(pa.table({"user": ["U1", "U2", "u3"]}), tmp_path / "strangers.parquet")
    given = (tmp_path / "saved", tmp_path / "train.parquet", tmp_path / "more", "--labels", strangers)
    assert "no event comes before 2 of the 3" in cli("predict", *given, "--as-of", "2025-01-01").err


def test_changing_the_label_table_prepares_the_data_again(cli, job, tmp_path):
    path = tmp_path / "labels.parquet"
    data = support.EVENTS | {"labels": {"source": support.parquet(support.cutoffs(), path), "as_of": "cutoff"}}
    config = job(support.clicks(), data, inputs=INPUTS, task={"type": "classify", "target": "left"})
    cli("prepare", config)
    assert "Reusing" in cli("prepare", config).out
    support.parquet(support.cutoffs(20), path)
    assert "of 40 label rows" in cli("prepare", config).out
    support.parquet(support.cutoffs().set_column(0, "user", pa.repeat("nobody", 60)), path)
    assert "spell their keys alike" in cli("prepare", config, status=2).err


def test_a_split_by_time_is_prepared_as_without_spark_and_surprise_is_asked_for(cli, job, tmp_path):
    table, task = support.clicks(), {"type": "next", "target": "page"}
    data = support.EVENTS | {"validation": {"after": "2024-01-01T13:00:00+01:00"}, "max_length": 4, "overlong": "split"}
    cli("run", job(table, data, inputs=INPUTS, task=task))
    here, _, _ = support.prepare(table, support.config(INPUTS, task, tmp_path / "here", data))
    train, validation = sorted(tmp_path.glob("run/data/*.arrow"))
    assert all(here.data.read(shard.name) == shard.read_bytes() for shard in (train, validation))

    cli("predict", tmp_path / "run", tmp_path / "train.parquet", tmp_path / "out", "--per", "token")
    found, expected = pq.read_table(tmp_path / "out"), load(tmp_path / "run").predict(table, per="token")
    order = [("user", "ascending"), ("at", "ascending")]
    support.assert_close(*(rows.sort_by(order)["surprise"].to_pylist() for rows in (found, expected)))


def test_init_with_a_label_table_writes_a_config_that_prepares(cli, tmp_path):
    events = support.parquet(support.clicks(), tmp_path / "events.parquet")
    support.cutoffs().to_pandas().assign(split=["train", "train", "dev"] * 20).to_csv(tmp_path / "l.csv", index=False)
    file = tmp_path / "first.yaml"
    given = ["init", events, "--target", "left", "--config", file]
    assert "Give that table with --labels" in cli(*given, "--as-of", "cutoff", status=2).err
    written = cli(*given, "--labels", f"{{path: {tmp_path}/l.csv, format: csv}}", "--as-of", "cutoff").out
    assert "label rows." in written.splitlines()[0]
    cli("prepare", file, f"output={tmp_path / 'run'}")
    assert Manifest.load(Folder.at(tmp_path / "run") / "data").splits["validation"].row_counts.read == 20


def test_label_rows_share_a_pass_alike_with_spark_and_without(cli, job, tmp_path):
    events = support.clicks()
    labels = pa.concat_tables([support.cutoffs(seed=seed) for seed in range(3)])
    labels = labels.append_column("worth", pa.array(range(1, len(labels) + 1)))
    source = support.parquet(labels, tmp_path / "labels.parquet")
    data = support.PLAIN_EVENTS | {"labels": {"source": source, "as_of": "cutoff"}, "validation": 0.3}
    sections = {"inputs": INPUTS, "task": CHURN, "model": {"bidirectional": False}}

    cli("run", job(events, data, **sections))
    _, manifest, _ = support.prepare(events, support.config(output=tmp_path / "here", data=data, **sections), labels)
    assert manifest.splits["train"].rows < manifest.splits["train"].sequences
    assert support.prepared_files(tmp_path / "here") == support.prepared_files(tmp_path / "run")

    cli("predict", tmp_path / "run", tmp_path / "train.parquet", tmp_path / "out", "--labels", source)
    predicted = pq.read_table(tmp_path / "out").sort_by("worth")
    expected = load(tmp_path / "run").predict(events, labels=labels)
    support.assert_close(predicted["probabilities"].to_pylist(), expected["probabilities"].to_pylist())
