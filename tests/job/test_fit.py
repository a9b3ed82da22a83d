"""`sparkseq.fit`. That it gives what Spark gives is tested in tests/integration/test_examples.py."""

import json
import logging
import os
import random
import shutil
import signal
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch

import sparkseq
from sparkseq import InputError, load
from sparkseq.dataset.manifest import remove_prepared
from sparkseq.run.run_folder import RunFolder
from sparkseq.storage import Folder
from tests import processes, support

ROWS = support.sentences()
PAGES = {"inputs": {"page": "category"}, "task": {"type": "next", "target": "page"}}


def fit(table=ROWS, output=None, **options):
    return support.fit(table, output, **options)


def answers(model):
    return model.predict(ROWS)["probabilities"].to_pylist()


def unfinish(output):
    """As if it had been killed in its last epoch."""
    run = RunFolder(output)
    run.root.remove("metrics.json")
    run.checkpoints.remove(run.newest_checkpoint())
    return run


def python(code, **options):
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=False, **options)
    assert done.returncode == 0, done.stderr
    return done


def test_the_pages_examples_run(example_tables, monkeypatch, capsys):
    monkeypatch.chdir(example_tables)
    names = {}
    for example in support.blocks("docs/fit.md", "python"):
        exec(example, names)
    accuracy, prediction = capsys.readouterr().out.splitlines()[-2:]
    assert (float(accuracy) > 0.95, prediction) == (True, "positive")


def test_every_kind_of_table_in_any_order_gives_the_same_model():
    expected = answers(fit())
    for table in (ROWS.to_pandas(), ROWS.to_pandas()[::-1], ROWS.to_batches()[0]):
        assert answers(fit(table)) == expected


def test_it_leaves_nothing_on_disk(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    model = fit(data={"validation": 0.2})
    assert list(tmp_path.iterdir()) == []
    assert model.metrics["validation"]["sequences"] + model.metrics["data"]["train"]["sequences"] == len(ROWS)


def test_the_held_out_splits_may_be_tables_and_the_arguments_stay_as_they_were():
    data = {"validation": ROWS[:7].to_pandas(), "test": ROWS[:9]}
    sections = {"inputs": {"words": "category"}, "task": {"type": "classify", "target": "label"}}
    model = sparkseq.fit(ROWS, **sections, data=data, train={"epochs": np.int64(1)})
    assert [model.metrics[split]["sequences"] for split in data] == [7, 9]
    assert model.metrics["test"] == pytest.approx(model.evaluate(ROWS[:9]), abs=1e-5)
    assert [type(table) for table in data.values()] == [pd.DataFrame, pa.Table]


@pytest.mark.parametrize("is_dated", [False, True])
def test_the_labels_may_be_a_table(is_dated):
    labels = {"source": support.cutoffs(), "as_of": "cutoff"} if is_dated else support.cutoffs().to_pandas()
    task = {"type": "classify", "target": "left"}
    model = fit(support.clicks(), inputs=PAGES["inputs"], task=task, data=support.EVENTS | {"labels": labels})
    assert model.metrics["data"]["train"]["read"] == 60


def test_an_empty_held_out_table_is_a_warning(caplog):
    assert fit(data={"test": ROWS.to_pandas()[:0]}).metrics["test"] == {}
    assert "the test split is empty" in caplog.text


def test_columns_that_it_does_not_read_have_no_say_in_the_order_of_ties(tmp_path):
    events = support.clicks().to_pandas().assign(at=0, page=lambda rows: rows.page % 2)
    task = {"type": "classify", "target": "spend", "per": "token", "weight": "weight"}
    events = events.assign(spend=events.page, weight=np.arange(len(events)) + 1.0)
    for name, table in {"all": events, "read": events[["user", "at", "page", "spend", "weight"]]}.items():
        fit(table, tmp_path / name, inputs=PAGES["inputs"], task=task, data=support.EVENTS)
    assert support.prepared_files(tmp_path / "all") == support.prepared_files(tmp_path / "read")


def test_integers_that_pandas_holds_as_floats_for_their_gaps_give_the_same_data(tmp_path):
    numbers = np.arange(400)
    columns = {"user": numbers % 30, "at": numbers // 60, "item": numbers % 7, "page": numbers % 5}
    gaps = {name: numbers % (31 + n) == 0 for n, name in enumerate(["user", "at", "item"])}
    table = pa.table({name: pa.array(values, mask=gaps.get(name)) for name, values in columns.items()})
    assert table.to_pandas().user.dtype == float
    sections = PAGES | {"inputs": {"page": "category", "item": "category"}}
    for name, own in {"arrow": table, "pandas": table.to_pandas()}.items():
        fit(own, tmp_path / name, **sections, data=support.EVENTS | {"validation": 0.3})
    assert support.prepared_files(tmp_path / "arrow") == support.prepared_files(tmp_path / "pandas")


def test_unsigned_labels_are_given_in_a_type_that_spark_has():
    table = ROWS.append_column("class", pa.array(np.arange(len(ROWS), dtype=np.uint8) % 3))
    assert fit(table, task={"type": "classify", "target": "class"}).predict(table)["prediction"].type == pa.int16()


def test_with_an_output_it_leaves_a_whole_run_and_does_not_train_it_twice(tmp_path):
    model = fit(output=tmp_path)
    assert {"config.yaml", "report.html", "history.jsonl", "tensorboard", "data"} <= set(Folder.at(tmp_path).names())
    assert model.metrics == support.metrics_of(tmp_path) == load(tmp_path).metrics == load(tmp_path / "model").metrics
    same_rows = ROWS.to_pandas()[::-1].assign(id=0, unread=object())
    assert fit(same_rows, tmp_path).metrics == model.metrics


@pytest.mark.parametrize("loses_data", [False, True])
def test_an_unfinished_run_resumes_to_the_same_weights(tmp_path, loses_data):
    expected = answers(fit(output=tmp_path, model={"dropout": 0.3}))
    run = unfinish(tmp_path)
    if loses_data:
        remove_prepared(run.data)
    resumed = fit(output=tmp_path, model={"dropout": 0.3})
    assert (answers(resumed), resumed.metrics["training"]["restarts"]) == (expected, 1)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"table": ROWS[1:]}, "other rows"),
        ({"table": ROWS.to_pandas().replace({"label": {"yes": "no", "no": "yes"}})}, "other rows"),
        ({"data": {"test": ROWS[:8]}}, "other rows"),
        ({"train": {"seed": 1}}, "train.seed was 0, and is now 1"),
    ],
)
def test_other_rows_or_settings_are_refused_until_it_is_told_to_overwrite(tmp_path, change, message):
    first = {"output": tmp_path, "data": {"test": ROWS[:9]}}
    before = fit(**first).metrics
    remove_prepared(RunFolder(tmp_path).data)
    with pytest.raises(InputError, match=f"{message}.*\n.*pass overwrite=True"):
        fit(**first | change)
    assert load(tmp_path).metrics == before
    assert fit(**first | change, overwrite=True).metrics["test"] != before["test"]


@pytest.mark.parametrize(
    "mistake", [{"table": ROWS[:1]}, {"inputs": {"wrods": "category"}}, {"train": {"metric": "rmse"}}]
)
def test_an_old_run_outlives_a_mistake_in_the_one_that_would_replace_it(tmp_path, mistake):
    fit(output=tmp_path)
    before = RunFolder(tmp_path).root.sizes()
    with pytest.raises(InputError):
        fit(output=tmp_path, overwrite=True, **mistake)
    assert RunFolder(tmp_path).root.sizes() == before


@pytest.mark.parametrize(
    ("mistake", "kind", "message"),
    [
        ({"table": "rows.parquet"}, TypeError, "got a path.\nRead it, .* and pass the table"),
        ({"table": {"words": []}}, TypeError, "expected a pandas DataFrame or an Arrow table, got a builtins.dict"),
        ({"data": {"test": Path("/rows.csv")}}, InputError, "data.test: .* /rows.csv.\nRead it, .* and pass the table"),
        ({"data": {"validation": {"sql": "select 1"}}}, InputError, "data.validation: fit takes a table in memory"),
        ({"inputs": {"wrods": "category"}}, InputError, 'the train table has no column "wrods".\nDid you mean "words"'),
        ({"data": {"test": ROWS.select(["words"])}}, InputError, 'task.target: the test table has no column "label"'),
        ({"train": {"epoch": 3}}, InputError, 'train: unknown key "epoch"'),
        ({"table": ROWS.to_pandas()[:0]}, InputError, "data.train: the train table has no rows"),
        ({"table": ROWS.to_pandas().assign(label=None)}, InputError, "no row is left to train on: 60 read"),
        (
            {"inputs": {"words": "category", "total": "category"}, "table": ROWS.to_pandas().assign(total=0.5)},
            InputError,
            "0.5 is not a whole number.* in the row with id=0",
        ),
    ],
)
def test_a_mistake_is_named(mistake, kind, message):
    with pytest.raises(kind, match=message):
        fit(**mistake)


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
def test_a_missing_gpu_is_named_before_any_data_is_read():
    with pytest.raises(InputError, match=r"train\.device: torch finds no GPU"):
        fit(ROWS[:1], train={"device": "cuda"})


def test_it_is_lean_needs_no_java_and_shows_its_warnings_each_time():
    done = python(
        """
import gc, sys, pandas, sparkseq
rows = pandas.DataFrame({"text": ["a b", "b c", None] * 5, "label": list("xyx") * 5})
for _ in range(2):
    sparkseq.fit(rows, inputs={"text": "text"}, task={"type": "classify", "target": "label"},
                 data={"validation": 0}, train={"epochs": 1})
assert gc.isenabled() and not gc.get_freeze_count()
print(list(sys.modules.keys() & {"pyspark", "py4j", "horovod", "tensorboard", "jinja2", "torch._dynamo"}))
""",
        env=os.environ | {"PATH": "", "JAVA_HOME": ""},
    )
    assert done.stdout == "[]\n"
    assert done.stderr.count("warning: 5 of 15 train rows were skipped as empty_sequence.") == 2


def test_progress_goes_to_the_logger(caplog):
    with caplog.at_level(logging.INFO, "sparkseq"):
        fit()
    assert "epoch 2/2" in caplog.text


def state_of_the_process():
    return {
        "random": (random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()),
        "threads": (torch.get_num_threads(), os.sched_getaffinity(0)),
        "torch": (torch.get_default_dtype(), torch.is_grad_enabled(), torch.get_deterministic_debug_mode()),
        "keeps denormals": bool(torch.tensor(1e-40, dtype=torch.float32) * 1),
        "environment": dict(os.environ),
        "process group": torch.distributed.is_initialized(),
    }


def test_the_callers_settings_neither_change_nor_change_the_model(request):
    expected = answers(fit(model={"dropout": 0.3}))
    request.addfinalizer(lambda: torch.set_default_dtype(torch.float32))
    torch.set_default_dtype(torch.float64)
    torch.manual_seed(5)
    with torch.no_grad(), torch.autocast("cpu"):
        before = state_of_the_process()
        model = fit(model={"dropout": 0.3})
        assert state_of_the_process() == before
    torch.set_default_dtype(torch.float32)
    assert answers(model) == expected
    with torch.device("meta"):
        model = fit(model={"dropout": 0.3})
    assert answers(model) == expected


@pytest.mark.parametrize("workers", [1, 2])
def test_ctrl_c_stops_every_rank_and_leaves_a_run_to_resume(tmp_path, workers, request):
    # A shell starts a background job with this signal ignored.
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, handler))
    run, threads = RunFolder(tmp_path), threading.enumerate()
    train = {"epochs": 300, "workers": workers, "backend": "torch", "device": "cpu"}

    def interrupt():
        processes.wait_for(run.newest_checkpoint)
        os.kill(os.getpid(), signal.SIGINT)

    threading.Thread(target=interrupt, daemon=True).start()
    with pytest.raises(KeyboardInterrupt):
        fit(output=tmp_path, train=train)
    assert not processes.ranks_of(run.root)
    processes.wait_for(lambda: set(threading.enumerate()) <= set(threads), seconds=10)
    assert not run.finished
    assert not run.root.has("lease.json")
    assert support.decided(run, run.config()).has_weights


def test_a_table_sorted_by_label_is_learned():
    model = fit(support.sentences(400).sort_by("label"), train={"epochs": 4, "lr": 0.03, "batch_tokens": 128})
    assert model.evaluate(support.sentences(200, seed=1))["accuracy"] > 0.95


def test_a_run_that_began_without_summaries_gets_none_when_its_data_is_prepared_again(tmp_path):
    """An earlier release wrote no such key."""
    job = {"inputs": {"page": "category"}, "task": {"type": "classify", "target": "churned"}}
    expected = support.fit(support.clicks(), tmp_path, data=support.PLAIN_EVENTS, **job).metrics["training"]["steps"]
    begun, config = json.loads((tmp_path / "run.json").read_text()), tmp_path / "config.yaml"
    del begun["given"]["data"]["summaries"]
    (tmp_path / "run.json").write_text(json.dumps(begun))
    config.write_text(config.read_text().replace("  summaries: false\n", ""))
    (tmp_path / "metrics.json").unlink()
    shutil.rmtree(tmp_path / "data")
    training = support.fit(support.clicks(), tmp_path, data=support.EVENTS, **job).metrics["training"]
    assert (training["restarts"], training["steps"], "encoder_share" in training) == (1, expected, False)
