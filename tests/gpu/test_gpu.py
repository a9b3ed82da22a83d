"""On a GPU, with no Spark and no Java: `make gpu`."""

import pytest
import torch

from sparkseq import load, nn
from sparkseq.training.optimizer import Optimizer
from tests import support

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="torch finds no GPU")
DEVICE = "cuda"


def prepared(output, train, **sections):
    train = {"backend": "torch", "device": DEVICE, "optimizer": "sgd"} | train
    job = support.config(output=output, train=train, data={"validation": 0.2}, **sections)
    return support.prepare(support.sentences(), job)[0]


@pytest.mark.parametrize("name", sorted(support.EVERY_KIND_OF_STEP.keys() - {"sampled negatives"}))
def test_a_gpu_trains_and_predicts_as_a_cpu_does(tmp_path, name):
    on_cpu = prepared(tmp_path / "a", {"device": "cpu"}, **support.EVERY_KIND_OF_STEP[name])
    on_gpu = prepared(tmp_path / "b", {}, **support.EVERY_KIND_OF_STEP[name])
    assert [support.train_here(run)["training"]["device"] for run in (on_cpu, on_gpu)] == ["cpu", DEVICE]
    support.assert_same_weights(on_cpu.root, on_gpu.root, 1e-3)
    answers = [load(tmp_path / "b", device=device).evaluate(support.sentences()) for device in ("cpu", DEVICE)]
    assert answers[0]["loss"] == pytest.approx(answers[1]["loss"], rel=1e-3)


def test_a_gpu_updates_the_touched_rows_as_a_cpu_does(tmp_path):
    runs = [prepared(tmp_path / device, {"device": device, "sparse": True}) for device in ("cpu", DEVICE)]
    assert [support.train_here(run)["training"]["device"] for run in runs] == ["cpu", DEVICE]
    support.assert_same_weights(runs[0].root, runs[1].root, 1e-3)


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_a_resumed_run_ends_with_identical_weights(tmp_path, precision):
    train = {"optimizer": "adam", "precision": precision}
    run = prepared(tmp_path, train, model={"dropout": 0.3, "layers": 2})
    support.train_here(run)
    expected = {name: weight.clone() for name, weight in support.weights_of(tmp_path).items()}
    run.checkpoints.remove(run.newest_checkpoint())
    assert support.train_here(run)["training"]["restarts"] == 1
    torch.testing.assert_close(support.weights_of(tmp_path), expected, atol=0, rtol=0)


@pytest.mark.parametrize("name", support.EVERY_KIND_OF_STEP)
def test_a_step_never_waits_for_the_gpu(name):
    job = support.config(**support.EVERY_KIND_OF_STEP[name])
    network = support.untrained(support.sentences(), job).train().to(DEVICE)
    optimizer = Optimizer(network, job.train, 2, support.Alone())
    batch = support.batch_of(support.sentences(), network.encoding)
    try:
        for step, mode in enumerate(["default", "error"]):
            torch.cuda.set_sync_debug_mode(mode)
            report = optimizer.step(support.loss_of(network, batch), batch, step)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert report.isfinite().all()


@pytest.mark.parametrize("cell", ["lstm", "gru", "rnn"])
def test_the_stock_cells_run_in_cudnn(cell):
    encoder = nn.RNNEncoder(cell, input_size=4, hidden_size=8, bidirectional=True).to(DEVICE)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        encoder(nn.Ragged(torch.randn(9, 4, device=DEVICE), [5, 0, 4]))
    assert "aten::_cudnn_rnn" in {event.key for event in profile.key_averages()}


@pytest.mark.parametrize("backend", ["horovod", "torch"])
@pytest.mark.parametrize("workers", [1, 2])
def test_ranks_sum_over_nccl(tmp_path, backend, workers):
    if torch.cuda.device_count() < workers:
        pytest.skip("it needs a GPU for each rank")
    alone, together = prepared(tmp_path / "a", {}), prepared(tmp_path / "b", {"backend": backend})
    support.train_here(alone)
    assert support.run_ranks(together, workers)["training"].items() >= {"backend": backend, "device": DEVICE}.items()
    support.assert_same_weights(alone.root, together.root, 1e-4)
