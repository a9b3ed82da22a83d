"""On a GPU, with no Spark and no Java: `make gpu`.

With GPU_TESTS_DEVICE=cpu they run without one. That tries the tests, and leaves out what they ask of cuDNN and NCCL.
"""

import os
from contextlib import contextmanager
from functools import cache

import numpy as np
import pyarrow as pa
import pytest
import torch
from torch.testing import assert_close

from sparkseq import load, nn
from sparkseq.distributed.devices import make_repeatable
from sparkseq.model.tf32 import gpu_arithmetic
from sparkseq.run.run_folder import PROGRESS
from tests import series, support
from tests.nn.long_runs import error_under_bfloat16, every_way_to_run, results_on
from tests.training.trainers import trainer_of

DEVICE = os.environ.get("GPU_TESTS_DEVICE", "cuda")
ON_GPU = DEVICE == "cuda"
pytestmark = [
    pytest.mark.skipif(ON_GPU and not torch.cuda.is_available(), reason="torch finds no GPU"),
    pytest.mark.filterwarnings("error:.*deterministic"),  # An operation that has no such form.
]
BATCH_TOKENS = 16_384
"""On a small batch, torch takes other kernels, and atomic additions seldom meet."""
STEPS = support.EVERY_KIND_OF_STEP | {
    "sparse": {"train": {"sparse": True}},
    "bags": {"inputs": {"words": "category", "text": {"type": "text", "per": "sequence"}}},
    "truncated": {"task": {"type": "next", "target": "words"}, "train": {"truncate": 20, "batch_tokens": 8_192}},
    "frames": {"inputs": {"frames": "number"}, "model": {"cell": "convlstm", "hidden": 4}},
}


@cache
def table():
    """With the columns of `support.sentences`. Its lengths are alike, so that its buckets fill their batches."""
    random = np.random.default_rng(0)
    numbers = [random.zipf(1.5, size=random.integers(56, 61)) % 200 for _ in range(1_000)]
    return pa.table(
        {
            "words": [[f"w{n}" for n in row] for row in numbers],
            "text": [" ".join(f"w{n}" for n in row) for row in numbers],
            "sizes": [(row * 10.0).tolist() for row in numbers],
            "frames": [random.normal(size=(len(row), 2, 2)).tolist() for row in numbers],
            "tags": [["odd" if n % 2 else "even" for n in row] for row in numbers],
            "label": ["yes" if 12 in row else "no" for row in numbers],
            "total": [float(row.sum()) for row in numbers],
        }
    )


def job_of(name, output="/unused", model=None, **train):
    sections = STEPS[name]
    model = {"hidden": 32, "embedding": 32} | sections.get("model", {}) | (model or {})
    usual = {"backend": "torch", "device": DEVICE, "optimizer": "sgd", "lr": 0.05, "batch_tokens": BATCH_TOKENS}
    sections = sections | {"model": model, "train": usual | {"keep": "last"} | sections.get("train", {}) | train}
    return support.config(output=output, data={"validation": 0.2}, **sections)


def prepared(*arguments, **options):
    return support.prepare(table(), job_of(*arguments, **options))[0]


@contextmanager
def no_waiting():
    if ON_GPU:
        torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        if ON_GPU:
            torch.cuda.set_sync_debug_mode("default")


@pytest.mark.parametrize("name", STEPS)
def test_a_gpu_trains_and_predicts_as_a_cpu_does(tmp_path, name):
    runs = prepared(name, tmp_path / "a", device="cpu"), prepared(name, tmp_path / "b")
    on_cpu, on_gpu = (support.train_here(run)["training"] for run in runs)
    assert (on_cpu["device"], on_gpu["device"]) == ("cpu", DEVICE)
    assert on_gpu["tokens"] / on_gpu["steps"] > BATCH_TOKENS / 4
    support.assert_same_weights(runs[0].root, runs[1].root, 2e-4)
    models, rows = [load(tmp_path / "b", device=device) for device in ("cpu", DEVICE)], table()[:200]
    assert models[1].evaluate(rows)["loss"] == pytest.approx(models[0].evaluate(rows)["loss"], rel=1e-4)
    support.assert_close(*(model.predict(rows, embeddings=True)["embedding"].to_pylist() for model in models), 1e-4)


@pytest.mark.parametrize(
    ("name", "precision"),
    [(name, "float32") for name in STEPS] + [("classify", "bfloat16"), ("batch normalisation", "bfloat16")],
)
def test_a_resumed_run_ends_with_identical_weights(tmp_path, name, precision):
    run = prepared(name, tmp_path, {"dropout": 0.3}, optimizer="adam", lr=0.003, precision=precision)
    support.train_here(run)
    expected = {key: weight.clone() for key, weight in support.weights_of(tmp_path).items()}
    run.checkpoints.remove(run.newest_checkpoint())
    assert support.train_here(run)["training"]["restarts"] == 1
    assert_close(support.weights_of(tmp_path), expected, atol=0, rtol=0)


@pytest.mark.parametrize(("name", "loops"), [("classify", 0), ("batch normalisation", 2)])
def test_a_run_warns_of_each_option_that_loops_over_time(tmp_path, name, loops):
    run = prepared(name, tmp_path, epochs=1)
    support.train_here(run)
    assert sum("loop over time" in note["text"] for note in run.root.read_json(PROGRESS)["notes"]) == loops * ON_GPU


def test_a_loaded_model_takes_no_tf32_whatever_its_caller_has_set(tmp_path):
    support.train_here(prepared("classify", tmp_path, {"hidden": 128, "layers": 1}, epochs=1))
    settings = torch.backends.cudnn.rnn, torch.backends.cuda.matmul
    with torch.backends.flags(fp32_precision="tf32"):
        model = load(tmp_path, device=DEVICE)
        answers = [model.predict(table(), embeddings=True)]
        assert [operations.fp32_precision for operations in settings] == ["tf32"] * 2
    answers.append(load(tmp_path).predict(table(), embeddings=True))
    for column in ("embedding", "probabilities"):
        support.assert_close(*(answer[column].to_pylist() for answer in answers), 5e-6)


@pytest.mark.parametrize("name", support.EVERY_KIND_OF_STEP)
def test_a_step_never_waits_for_the_gpu(name):
    make_repeatable()
    job, rows = job_of(name), table()[:280]
    network = support.untrained(rows, job).train().to(DEVICE)
    trainer = trainer_of(network, job.train)
    batch = support.batch_of(rows, network.preprocessor)
    trainer.train_batch(batch)
    with no_waiting():
        trainer.train_batch(batch)
    assert trainer.state.steps == 2
    assert np.isfinite(trainer.results.read()).all()


@pytest.mark.skipif(not ON_GPU, reason="a CPU has no cuDNN")
@pytest.mark.parametrize("cell", ["lstm", "gru", "rnn"])
@pytest.mark.parametrize("mixed", [False, True])
def test_the_stock_cells_run_in_cudnn(cell, mixed):
    encoder = nn.RNNEncoder(cell, input_size=4, hidden_size=8, bidirectional=True).to(DEVICE)
    with (
        torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile,
        torch.autocast(DEVICE, torch.bfloat16, enabled=mixed),
    ):
        encoder(nn.Ragged(torch.randn(9, 4, device=DEVICE), [5, 0, 4]))
    assert "aten::_cudnn_rnn" in {event.key for event in profile.key_averages()}


@every_way_to_run
def test_bfloat16_leaves_the_state_in_float32(make):
    assert error_under_bfloat16(make(), DEVICE) < 0.015


@pytest.mark.parametrize("cell", ["lstm", "gru", "rnn"])
def test_a_sequence_may_be_longer_than_cudnn_allows(cell, monkeypatch):
    """Against the compiled kernel, which reads it whole."""
    layer = nn.RNNEncoder(cell, input_size=2, hidden_size=4, bidirectional=True)
    x, lengths = torch.randn(3, 65_540, 2), [65_540, 65_535, 7]
    whole = results_on("cpu", layer, x, lengths)
    monkeypatch.setenv("SPARKSEQ_KERNEL", "off")
    with gpu_arithmetic(torch.device(DEVICE)):
        for found, expected in zip(results_on(DEVICE, layer, x, lengths), whole, strict=True):
            assert_close(found, expected, atol=1e-3 * float(expected.abs().max()), rtol=0)


@pytest.mark.parametrize("backend", ["horovod", "torch"])
@pytest.mark.parametrize("workers", [1, 2])
def test_ranks_sum_over_nccl(tmp_path, backend, workers, monkeypatch):
    if ON_GPU and torch.cuda.device_count() < workers:
        pytest.skip("it needs a GPU for each rank")
    alone, together = prepared("classify", tmp_path / "a"), prepared("classify", tmp_path / "b", backend=backend)
    support.train_here(alone)
    for name, value in {"": "INFO", "_SUBSYS": "COLL", "_FILE": str(tmp_path / "nccl-%p.log")}.items():
        monkeypatch.setenv(f"NCCL_DEBUG{name}", value)
    training = support.run_ranks(together, workers)["training"]
    assert (training["backend"], training["device"]) == (backend, DEVICE)
    support.assert_same_weights(alone.root, together.root, 1e-4)
    # NCCL itself says that each rank called it at every step.
    sums = [log.read_text().count("AllReduce: opCount") for log in tmp_path.glob("nccl-*.log")]
    assert sum(count >= training["steps"] for count in sums) == workers * ON_GPU


def test_a_forecast_trains_twice_to_the_same_weights_and_predicts_as_on_a_cpu(tmp_path):
    sales = series.with_unknown_end(series.sales(40))
    for name in ("first", "second"):
        series.fit(sales, series.INPUTS, train={"device": DEVICE, "epochs": 2}, output=tmp_path / name)
    support.assert_same_weights(tmp_path / "first", tmp_path / "second")
    here, there = (load(tmp_path / "first", device=device).predict(sales).q90 for device in ("cpu", DEVICE))
    np.testing.assert_allclose(there, here, rtol=1e-3)
