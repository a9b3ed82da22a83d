"""Training in a real barrier stage, under real Horovod. Nothing here is ever skipped."""

from pathlib import Path

import pyarrow as pa
import pytest

from sparkseq import load
from tests import support

TAGGING = {"type": "classify", "target": "tags", "per": "token"}
HOROVOD = {"workers": 2, "backend": "horovod"}


def run_on(cli, config, output, workers, backend="horovod"):
    said = cli("run", config, f"output={output}", f"train.workers={workers}", f"train.backend={backend}")
    metrics = support.metrics_of(output)
    assert (metrics["training"]["workers"], metrics["training"]["backend"]) == (workers, backend)
    return metrics, said.err


def test_one_two_and_three_workers_on_either_backend_give_the_same_model(cli, job, tmp_path):
    three_rows = support.parquet(support.sentences(3, seed=1), tmp_path / "validation.parquet")
    inputs = {"words": "category", "sizes": "number"}
    config = job(support.sentences(100), {"validation": three_rows}, inputs=inputs, task=TAGGING, train={"lr": 0.01})
    expected, _ = run_on(cli, config, tmp_path / "alone", 1, "torch")
    assert expected["validation"]["sequences"] == 3

    for backend, workers in [("horovod", 1), ("horovod", 2), ("horovod", 3), ("torch", 2), ("torch", 3)]:
        found, _ = run_on(cli, config, tmp_path / f"{backend}{workers}", workers, backend)
        support.assert_same_weights(tmp_path / f"{backend}{workers}", tmp_path / "alone", tolerance=1e-5)
        assert found["validation"] == pytest.approx(expected["validation"], abs=1e-5)
        assert found["training"]["sequences"] == 200


def test_the_same_config_twice_gives_identical_weights_with_dropout_on(cli, job, tmp_path):
    config = job(support.sentences(), model={"dropout": 0.3})
    for name in ("first", "second"):
        run_on(cli, config, tmp_path / name, 2)
    support.assert_same_weights(tmp_path / "first", tmp_path / "second")


@pytest.mark.parametrize(
    ("tags", "batch_tokens", "steps"),
    [
        pytest.param([["a", "b"]] * 6, 4, 3, id="three batches on two workers"),
        pytest.param([["a", "b", "a"]], 64, 1, id="one sequence"),
        pytest.param([["a"], list("ababababb")], 64, 1, id="one target on one rank and nine on the other"),
        pytest.param([list("ababa"), list("abab"), list("ab"), ["b"]], 64, 1, id="lengths 5, 4, 2 and 1"),
        pytest.param([[None, None], ["a", "b"]], 64, 1, id="a rank with no labelled token"),
    ],
)
def test_uneven_slices_train_as_one_process_does(cli, job, tmp_path, tags, batch_tokens, steps):
    table = pa.table({"words": [[f"w{i}"] * len(row) for i, row in enumerate(tags)], "tags": tags})
    # Plain SGD with no clipping: Adam or clipping would hide a gradient of the wrong size.
    train = {"batch_tokens": batch_tokens, "optimizer": "sgd", "clip_norm": None, "lr": 0.5, "schedule": "constant"}
    config = job(table, task=TAGGING, train=train)
    metrics, said = run_on(cli, config, tmp_path / "two", 2)

    alone, _, _ = support.prepare(table, support.config(task=TAGGING, train=train, output=tmp_path / "one"))
    support.run_ranks(alone, 1)
    support.assert_same_weights(tmp_path / "two", tmp_path / "one", tolerance=1e-6)
    training = metrics["training"]
    assert (training["steps"], training["sequences"]) == (2 * steps, 2 * len(tags))
    assert training["tokens"] == 2 * sum(map(len, tags))
    assert ("workers sit idle" in said) == (len(tags) == 1)


def test_a_failed_fit_reports_its_own_error_and_the_next_fit_in_the_session_resumes(cli, job, tmp_path):
    config, run = job(support.sentences(), train=HOROVOD, model={"dropout": 0.3}), tmp_path / "run"
    cli("run", config)
    expected = support.weights_of(run)
    (run / "metrics.json").unlink()
    max((run / "checkpoints").iterdir()).unlink()

    (shard,) = run.glob("data/train-*.arrow")
    content = shard.read_bytes()
    shard.write_bytes(content[:100])
    failed = cli("run", config, status=1)
    assert failed.err.startswith(f"error: the shard {shard} cannot be read")
    assert "java" not in failed.err.lower()

    shard.write_bytes(content)
    support.parquet(support.sentences(500), tmp_path / "train.parquet")  # The table grows meanwhile.
    assert "Resuming after step" in cli("run", config).out
    assert support.metrics_of(run)["data"]["train"]["read"] == 60
    assert all(weight.equal(expected[name]) for name, weight in support.weights_of(run).items())


def test_a_table_sorted_by_label_is_learned(cli, job, tmp_path):
    train = HOROVOD | {"epochs": 4, "lr": 0.03, "batch_tokens": 128}
    cli("run", job(support.sentences(400).sort_by("label"), train=train))
    assert load(Path(tmp_path, "run", "model")).evaluate(support.sentences(200, seed=1))["accuracy"] > 0.95


def test_more_workers_than_slots_are_refused_before_the_data_is_prepared(cli, job, tmp_path):
    refused = cli("run", job(support.sentences(), train={"workers": 1000}), status=2)
    assert "1000 workers must run at once, and Spark has" in refused.err
    assert not (tmp_path / "run").exists()
