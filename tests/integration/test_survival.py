"""Runs that are harmed in local mode. Each must end with the weights of an undisturbed one, with dropout on."""

import os
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from sparkseq.run.run_folder import RunFolder
from sparkseq.storage import DRAFT
from tests import processes, support


@pytest.fixture
def config(job, tmp_path):
    """Its table is a folder, so Spark prepares it. The driver would prepare a small file too quickly to be killed."""
    (table := tmp_path / "table").mkdir()
    support.parquet(support.sentences(), table / "part.parquet")
    return job(str(table), **support.LONG_JOB)


@pytest.fixture
def run(tmp_path):
    return RunFolder(tmp_path / "run")


def command(config):
    return processes.Started(sys.executable, "-m", "sparkseq", "run", config)


def kill_in_a_checkpoint(run, ranks):
    def is_writing():
        if not any(map(DRAFT.fullmatch, run.checkpoints.names())):
            return False
        with processes.paused([ranks[0]]):
            processes.wait_for(lambda: ranks[0].status() == "stopped")
            return any(map(DRAFT.fullmatch, run.checkpoints.names())) and not ranks[0].kill()

    while not is_writing():
        assert ranks[0].is_running()


def test_the_driver_outlives_a_killed_rank_a_frozen_one_and_a_kill_in_a_checkpoint(cli, config, run, undisturbed):
    def harm():
        processes.in_training(run)[1].kill()
        processes.wait_for(lambda: len(run.attempts()) == 2)
        processes.in_training(run)[1].send_signal(signal.SIGSTOP)
        processes.wait_for(lambda: len(run.attempts()) == 3)
        kill_in_a_checkpoint(run, processes.in_training(run))

    with ThreadPoolExecutor(1) as thread:
        harmed = thread.submit(harm)
        said = cli("run", config, "train.timeout_seconds=6", "train.retries=1").err
        harmed.result()

    killed, frozen, writing, last = (attempt.get("failure") for attempt in run.attempts())
    assert killed.startswith("rank 1, on 127.0.0.1, was killed by SIGKILL")
    assert frozen.startswith("rank 1, on 127.0.0.1, has not answered for 6 s")
    assert writing.startswith("rank 0, on 127.0.0.1, was killed by SIGKILL")
    assert (last, said.count("Trying again"), len(run.checkpoints.names())) == (None, 3, 2)
    assert not processes.ranks_of(run.root)
    support.assert_same_weights(run.root, undisturbed)


def test_the_same_command_resumes_after_kills_in_prepare_and_in_training(cli, config, run, undisturbed):
    with command(config) as first:
        first.until(lambda: any(name.endswith(".arrow") for name in run.data.names()))
        processes.kill(first.family())
    assert not run.data.has("manifest.json")

    with command(config) as second:
        with processes.paused(processes.in_training(run, second.until).values()):
            assert f"in use by a live run (process {second.pid} on" in cli("run", config, status=2).err
            family = second.family()
            second.kill()
        processes.wait_for(lambda: not processes.alive(family), 30)
    assert not run.finished

    newest = Path(str(run.checkpoints), run.newest_checkpoint())
    os.truncate(newest, newest.stat().st_size // 2)
    said = cli("run", config).err
    assert f"the checkpoint {newest.name} is damaged" in said
    support.assert_same_weights(run.root, undisturbed)


def test_a_mistake_in_the_code_is_not_tried_again(cli, job, run, tmp_path):
    (tmp_path / "faulty.py").write_text(
        "import torch\nfrom sparkseq import nn\n\n"
        "@nn.register('faulty.v1')\nclass Faulty(nn.RNNCell):\n"
        "    def advance(self, *arguments):\n"
        "        if torch.distributed.is_initialized():\n            raise KeyError('a slip')\n"
        "        return super().advance(*arguments)\n"
    )
    model = {"cell": "faulty.v1", "modules": [str(tmp_path / "faulty.py")]}
    failed = cli("run", job(support.sentences(), model=model, train={"workers": 2, "backend": "torch"}), status=1)
    assert failed.err.startswith("error: a task failed with KeyError: 'a slip'")
    assert len(run.attempts()) == 1


def test_a_rank_lost_in_set_up_is_tried_again_and_a_set_up_fault_is_not(cli, job, run, spark, tmp_path, monkeypatch):
    first = f"not os.path.exists('{run.logs}/attempt-1-rank-1.log')"
    code = f"if self.rank: print('NCCL WARN no room'); os.kill(os.getpid(), 9) if {first} else torch.ones(-1)"
    monkeypatch.setitem(spark.sparkContext.environment, "PYTHONPATH", processes.broken_sums(tmp_path, "torch", 1, code))
    said = cli("run", job(support.sentences(), train={"workers": 2, "backend": "torch"}), status=1).err
    lost, faulty = (attempt["failure"] for attempt in run.attempts())
    assert lost.startswith("rank 1, on 127.0.0.1, was killed by SIGKILL")
    assert faulty.startswith("set-up fault: rank 1, on 127.0.0.1, could not join the others (torch over Gloo): ")
    assert f"{run.logs}/attempt-2-rank-1.log, and ends:\n         NCCL WARN no room" in said
