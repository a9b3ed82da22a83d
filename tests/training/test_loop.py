"""The loop on one rank, in this process."""

import json
import shutil
import subprocess
from pathlib import Path

import pyarrow as pa
import pytest
import torch
from torch.nn.utils import clip_grad_norm_, clip_grad_value_

from sparkseq import InputError, SparkseqError, load
from sparkseq.dataset.loader import Loader
from sparkseq.dataset.plan import Plan
from sparkseq.examples.assigner import SplitAssigner
from sparkseq.model.initialisation import chrono_init
from sparkseq.model.network import Network
from sparkseq.nn.kernel.library import library
from sparkseq.run.run_folder import RunFolder
from sparkseq.training import checkpoints
from tests import support

UNCALIBRATED = {"type": "classify", "target": "label", "calibrate": False}
"""Its final validation metrics are exactly those of the kept epoch."""


def prepare(output, table=None, train=None, **sections):
    job = support.config(output=output, train={"backend": "torch", "device": "cpu"} | (train or {}), **sections)
    return support.prepare(table or support.sentences(), job)


def clip_to_one(parameters):
    clip_grad_norm_(parameters, 1)


def epochs_of(output):
    lines = map(json.loads, (output / "history.jsonl").read_text().splitlines())
    return [line for line in lines if line["kind"] == "epoch"]


@pytest.mark.parametrize(
    ("settings", "optimizer", "clip"),
    [
        ({"optimizer": "sgd", "clip_norm": None}, lambda p: torch.optim.SGD(p, 0.05, 0.9), lambda p: None),
        (
            {"optimizer": "sgd", "clip_norm": 0.05},
            lambda p: torch.optim.SGD(p, 0.05, 0.9),
            lambda p: clip_grad_norm_(p, 0.05),
        ),
        (
            {"optimizer": "adamw", "weight_decay": 0.1, "clip_norm": None, "clip_value": 0.001},
            lambda p: torch.optim.AdamW(p, 0.05, eps=1e-6, weight_decay=0.1),
            lambda p: clip_grad_value_(p, 0.001),
        ),
        ({"weight_decay": 0.1}, lambda p: torch.optim.Adam(p, 0.05, eps=1e-6, weight_decay=0.1), clip_to_one),
        ({"optimizer": "rmsprop"}, lambda p: torch.optim.RMSprop(p, 0.05, eps=1e-6), clip_to_one),
        ({"optimizer": "adagrad"}, lambda p: torch.optim.Adagrad(p, 0.05, eps=1e-6), clip_to_one),
    ],
)
def test_training_equals_a_plain_torch_loop_in_which_every_target_weighs_the_same(tmp_path, settings, optimizer, clip):
    run, manifest, preprocessor = prepare(tmp_path, train=settings | {"schedule": "constant", "lr": 0.05})
    support.train_here(run)

    config, plan = run.config(), Plan(manifest.splits["train"], 64, seed=0)
    torch.manual_seed(0)
    network = Network(preprocessor, config.model, config.task)
    chrono_init(network.encoder, config.model.memory)
    plain, sizes = optimizer(network.parameters()), set()
    for epoch in range(2):
        for batch in Loader(run.data, preprocessor, plan).epoch(epoch):
            plain.zero_grad()
            (support.loss_of(network, batch) / (60 / plan.steps)).backward()
            clip(network.parameters())
            plain.step()
            sizes.add(len(batch))
    assert len(sizes) > 1
    torch.testing.assert_close(support.weights_of(tmp_path), dict(network.state_dict()), atol=2e-4, rtol=0)


@pytest.mark.parametrize(
    ("inputs", "task", "model", "settings", "metric", "good"),
    [
        ({"text": "text"}, {"type": "classify", "target": "label"}, {}, {}, "accuracy", 0.95),
        (
            {"words": "category"},
            {"type": "classify", "target": "tags", "per": "token"},
            {"cell": "rnn"},
            {"optimizer": "rmsprop", "lr": 0.01},
            "accuracy",
            0.99,
        ),
        (
            {"sizes": "number"},
            {"type": "regress", "target": "total"},
            {"cell": "gru", "pooling": "last"},
            {"schedule": "cosine"},
            "rmse",
            4.0,
        ),
        (
            {"words": "category"},
            {"type": "regress", "target": "sizes", "per": "token"},
            {"layers": 2},
            {"optimizer": "adagrad", "lr": 0.1},
            "rmse",
            4.0,
        ),
    ],
)
def test_it_learns(tmp_path, inputs, task, model, settings, metric, good):
    settings = {"epochs": 6, "lr": 0.03, "batch_tokens": 128} | settings
    run, _, _ = prepare(
        tmp_path, support.sentences(400), settings, inputs=inputs, task=task, model=model, data={"test": 0.2}
    )
    score = support.train_here(run)["test"][metric]
    assert score < good if metric == "rmse" else score > good


def test_it_learns_the_next_number_of_a_wave(tmp_path):
    waves = (torch.arange(200)[:, None] * 0.37 + torch.arange(20) * 0.8).sin()
    settings = {"epochs": 8, "lr": 0.03, "batch_tokens": 200}
    task = {"type": "next", "target": "x", "score": "last"}
    run, _, _ = prepare(
        tmp_path, pa.table({"x": waves.tolist()}), settings, inputs={"x": "number"}, task=task, data={"test": 0.2}
    )
    scores = support.train_here(run)["test"]
    assert scores["rmse"] < 0.2 * scores["baseline_rmse"]


def randomly_labelled(rows):
    return support.sentences(rows).drop_columns("label").append_column("label", support.sentences(rows, 1)["label"])


def validation_rows(table, run):
    (chunk,) = support.examples_of(table, support.bound(table, run.config()))
    return table.filter(SplitAssigner("train", validation=0.3)(chunk) == 1)


def test_it_stops_early_and_keeps_the_best_weights(tmp_path):
    noise = randomly_labelled(120)
    settings = {"epochs": 60, "lr": 0.03, "schedule": "constant", "patience": 3, "metric": "loss"}
    run, _, _ = prepare(tmp_path, noise, settings, task=UNCALIBRATED, data={"validation": 0.3})
    metrics, losses = support.train_here(run), [line["validation"]["loss"] for line in epochs_of(tmp_path)]

    best = losses.index(min(losses)) + 1
    assert (metrics["training"]["best_epoch"], metrics["training"]["epochs"]) == (best, best + 3)
    assert metrics["validation"]["loss"] == min(losses)
    assert load(tmp_path).evaluate(validation_rows(noise, run)) == pytest.approx(metrics["validation"], abs=1e-3)


@pytest.mark.parametrize(
    ("rows", "settings", "keeps_last"),
    [(120, {}, True), (500, {}, False), (120, {"metric": "auc"}, False), (500, {"keep": "last"}, True)],
)
def test_a_small_validation_split_picks_no_epoch_unless_asked(tmp_path, rows, settings, keeps_last):
    noise = randomly_labelled(rows)
    train = {"epochs": 8, "lr": 0.03} | settings
    run, _, _ = prepare(tmp_path, noise, train, task=UNCALIBRATED, data={"validation": 0.3})
    metrics, scores = support.train_here(run), [line["validation"]["auc"] for line in epochs_of(tmp_path)]

    assert max(scores) > scores[-1]
    kept = 8 if keeps_last else scores.index(max(scores)) + 1
    assert (metrics["training"]["best_epoch"], metrics["validation"]["auc"]) == (kept, scores[kept - 1])
    assert load(tmp_path).evaluate(validation_rows(noise, run)) == pytest.approx(metrics["validation"], abs=1e-3)


def test_a_run_resumed_from_any_checkpoint_ends_with_identical_weights(tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoints, "_KEPT", 1000)
    whole = tmp_path / "whole"
    run, _, _ = prepare(
        whole, train={"checkpoint_steps": 1, "batch_tokens": 150}, model={"dropout": 0.3}, data={"validation": 0.2}
    )
    expected, names = support.train_here(run), run.checkpoints.names()
    assert len(names) == expected["training"]["steps"] + 2

    for count in range(1, len(names) + 1):
        cut = Path(
            shutil.copytree(whole, tmp_path / str(count), ignore=shutil.ignore_patterns("model", "metrics.json"))
        )
        for name in names[count:]:
            (cut / "checkpoints" / name).unlink()
        found = support.train_here(RunFolder(cut))
        support.assert_same_weights(cut, whole)
        assert (found["validation"], found["training"]["restarts"]) == (expected["validation"], 1)
        assert found["training"]["tokens"] == expected["training"]["tokens"]
        assert [line["loss"] for line in epochs_of(cut)] == [line["loss"] for line in epochs_of(whole)]


def test_a_truncated_checkpoint_gives_way_to_the_one_before(tmp_path):
    run, _, _ = prepare(tmp_path / "cut", model={"dropout": 0.3})
    support.train_here(run)
    shutil.copytree(tmp_path / "cut", tmp_path / "whole")
    newest = tmp_path / "cut" / "checkpoints" / run.checkpoints.names()[-1]
    newest.write_bytes(newest.read_bytes()[:-100])
    assert support.train_here(run)["training"]["restarts"] == 1
    support.assert_same_weights(tmp_path / "cut", tmp_path / "whole")


def test_a_diverged_run_stops_before_it_saves_anything(tmp_path):
    settings = {"optimizer": "sgd", "lr": 1e30, "clip_norm": None}
    run, _, _ = prepare(tmp_path, train=settings, task={"type": "regress", "target": "total"})
    with pytest.raises(InputError, match="training diverged"):
        support.train_here(run)
    assert not run.checkpoints.names()


def test_a_run_says_where_its_time_went_and_which_kernel_it_used(tmp_path):
    training = support.train_here(prepare(tmp_path)[0])["training"]
    assert list(training["phases"]) == ["data", "forward", "backward", "exchange", "update"]
    assert min(training["phases"].values()) > 0
    assert sum(training["phases"].values()) == pytest.approx(training["seconds"])
    assert training["ranks"][0]["kernel"] == library().variant


@pytest.fixture
def small_disk(tmp_path):
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=1m", "tmpfs", tmp_path], check=False).returncode:
        pytest.skip("a small file system cannot be mounted here")
    yield tmp_path
    subprocess.run(["umount", "--lazy", tmp_path], check=True)


def test_a_full_disk_is_named_and_leaves_the_last_checkpoint_good(small_disk, monkeypatch):
    whole, full = (prepare(small_disk / name, model={"dropout": 0.3})[0] for name in ("whole", "full"))
    support.train_here(whole)
    save, ballast = checkpoints.Checkpoints.save, small_disk / "ballast"

    def save_and_fill_the_disk(*arguments):
        save(*arguments)
        ballast.write_bytes(bytes(shutil.disk_usage(small_disk).free - 8192))

    with monkeypatch.context() as patch:
        patch.setattr(checkpoints.Checkpoints, "save", save_and_fill_the_disk)
        with pytest.raises(SparkseqError, match=r"the disk is full, so .*epoch-000002.* was not written"):
            support.train_here(full)
    assert full.checkpoints.names() == [full.newest_checkpoint()]
    ballast.unlink()
    assert support.train_here(full)["training"]["restarts"] == 1
    support.assert_same_weights(full.root, whole.root)


@pytest.mark.parametrize("cell", ["lstm", "gru", "rnn", "peephole_lstm"])
def test_mixed_precision_learns_what_float32_does(tmp_path, cell):
    task, losses = {"type": "classify", "target": "tags", "per": "token"}, []
    for precision in ("float32", "bfloat16"):
        train = {"precision": precision, "truncate": 6, "lr": 0.02}
        model = {"cell": cell, "batch_norm": cell == "gru"}
        run, _, _ = prepare(tmp_path / precision, train=train, task=task, model=model, data={"validation": 0.2})
        losses.append(support.train_here(run)["validation"]["loss"])
        assert {weight.dtype for weight in support.weights_of(run.root).values()} <= {torch.float32, torch.int64}
    assert losses[0] == pytest.approx(losses[1], abs=0.01)
    # Where the processor has no bfloat16, the kernel stays in float32.
    assert (losses[0] != losses[1]) == bool(model["batch_norm"] or library(bfloat16=True))
