"""Ranks as real processes, without Spark."""

import shutil
from concurrent.futures import wait

import pytest

from sparkseq import InputError
from sparkseq.errors import PeerError, TransientError
from sparkseq.run.run_folder import RunFolder
from tests import processes, support


@pytest.fixture
def _no_horovod(tmp_path, monkeypatch):
    """Ranks inherit `sys.path`, so they find this broken package first."""
    (tmp_path / "broken" / "horovod").mkdir(parents=True)
    (tmp_path / "broken" / "horovod" / "__init__.py").write_text("raise ImportError('undefined symbol')")
    monkeypatch.syspath_prepend(tmp_path / "broken")


@pytest.mark.usefixtures("_no_horovod")
def test_auto_takes_torch_when_horovod_does_not_import_and_says_why(tmp_path):
    run, _, _ = support.prepare(support.sentences(), support.config(output=tmp_path / "run"))
    assert support.run_ranks(run, 2)["training"]["backend"] == "torch"
    assert "undefined symbol" in " ".join(note["text"] for note in run.root.read_json("progress.json")["notes"])


@pytest.mark.usefixtures("_no_horovod")
def test_horovod_never_falls_back(tmp_path):
    job = support.config(output=tmp_path / "run", train={"backend": "horovod"})
    with pytest.raises(InputError, match=r"(?s)does not import on rank 0.*sparkseq install-horovod"):
        support.run_ranks(support.prepare(support.sentences(), job)[0], 1)


@pytest.mark.parametrize("backend", ["horovod", "torch"])
def test_after_a_rank_is_killed_all_ranks_resume_alike(tmp_path, backend):
    train = {"backend": backend, "epochs": 12, "checkpoint_steps": 5, "sparse": True}
    job = support.config(output=tmp_path / "killed", train=train, model={"dropout": 0.3}, data={"validation": 0.2})
    run, _, _ = support.prepare(support.sentences(), job)
    undisturbed = RunFolder(shutil.copytree(tmp_path / "killed", tmp_path / "undisturbed"))
    support.run_ranks(undisturbed, 2)

    with support.started_ranks(run, 2) as ranks:
        processes.wait_for(run.newest_checkpoint)
        processes.ranks_of(run.root)[1].kill()
        wait(ranks)
    assert isinstance(ranks[0].exception(), PeerError)
    with pytest.raises(TransientError, match=r"rank 1, on 127\.0\.0\.1, was killed by SIGKILL"):
        ranks[1].result()

    assert support.run_ranks(run, 2)["training"]["restarts"] == 1
    support.assert_same_weights(run.root, undisturbed.root)


@pytest.mark.parametrize("workers", [1, 3])
def test_a_run_begun_on_two_workers_ends_alike_on_another_number(tmp_path, workers):
    train = {"backend": "torch", "epochs": 12, "checkpoint_steps": 5, "optimizer": "sgd", "sparse": True}
    run, whole = (
        support.prepare(support.sentences(), support.config(output=tmp_path / name, train=train))[0] for name in "ab"
    )
    with support.started_ranks(run, 2):
        processes.wait_for(run.newest_checkpoint)
    assert not run.finished
    assert support.run_ranks(run, workers)["training"]["restarts"] == 1
    support.train_here(whole)
    support.assert_same_weights(run.root, whole.root, tolerance=1e-5)


def test_ranks_wait_for_one_that_starts_40_s_late_and_for_a_slow_checkpoint(tmp_path, monkeypatch):
    """Both waits are longer than Gloo's own 30 s, and than the time-out. They run side by side."""
    (tmp_path / "slow_disk.py").write_text(
        "import os, sys, time\n\n"
        "def fsync(file):\n    os.fsync = real\n    time.sleep(35)\n\n"
        "if 'sparkseq.worker.main' in sys.orig_argv:\n    real, os.fsync = os.fsync, fsync\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    late, slow = (
        support.prepare(support.sentences(), support.config(output=tmp_path / name, **sections))[0]
        for name, sections in {
            "late": {"train": {"backend": "horovod", "epochs": 1}},
            "slow": {"train": {"backend": "horovod", "epochs": 1}, "model": {"modules": ["slow_disk"]}},
        }.items()
    )
    with support.started_ranks(late, 2, timeout=10, delay=40) as one, support.started_ranks(slow, 2, timeout=10) as two:
        assert [task.result() for task in one + two] == [None] * 4
    support.assert_same_weights(late.root, slow.root)


def test_a_loss_that_is_not_finite_stops_every_rank_before_any_checkpoint(tmp_path):
    train = {"backend": "horovod", "optimizer": "sgd", "lr": 1e30, "clip_norm": None}
    job = support.config(output=tmp_path, train=train, task={"type": "regress", "target": "total"})
    run, _, _ = support.prepare(support.sentences(), job)
    with support.started_ranks(run, 2) as tasks:
        assert all("training diverged" in str(task.exception()) for task in tasks)
    assert not run.checkpoints.names()
