"""Training in a real barrier stage, under real Horovod. Nothing here is ever skipped."""

import pytest

from tests import support

TAGGING = {"type": "classify", "target": "tags", "per": "token"}
HOROVOD = {"workers": 2, "backend": "horovod"}


@pytest.mark.parametrize(("backend", "workers"), [("horovod", 3), ("torch", 2)])
def test_a_stage_on_either_backend_gives_the_model_of_one_worker(cli, job, tmp_path, backend, workers):
    """tests/worker/test_workers.py has the other numbers of workers."""
    table, three_rows = support.sentences(100), support.sentences(3, seed=1)
    sections = {"inputs": {"words": "category", "sizes": "number"}, "task": TAGGING, "train": {"lr": 0.01}}
    expected = support.fit(table, tmp_path / "alone", data={"validation": three_rows}, **sections).metrics
    assert expected["validation"]["sequences"] == 3

    config = job(table, {"validation": support.parquet(three_rows, tmp_path / "validation.parquet")}, **sections)
    cli("run", config, f"train.workers={workers}", f"train.backend={backend}")
    found = support.metrics_of(tmp_path / "run")
    assert found["training"].items() >= {"workers": workers, "backend": backend, "sequences": 200}.items()
    assert found["validation"] == pytest.approx(expected["validation"], abs=1e-5)
    support.assert_same_weights(tmp_path / "run", tmp_path / "alone", tolerance=1e-5)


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


def test_more_workers_than_slots_are_refused_before_the_data_is_prepared(cli, job, tmp_path):
    refused = cli("run", job(support.sentences(), train={"workers": 1000}), status=2)
    assert "1000 workers must run at once, and Spark has" in refused.err
    assert not (tmp_path / "run").exists()
