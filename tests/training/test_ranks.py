"""Ranks as real processes, without Spark."""

import os
import shutil
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from sparkseq import InputError, SparkseqError
from sparkseq.errors import PeerError
from sparkseq.training.place import Place
from sparkseq.training.process import run_rank
from sparkseq.training.rendezvous import Rendezvous
from sparkseq.training.run_folder import RunFolder
from tests import support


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
    assert "undefined symbol" in " ".join(run.root.read_json("progress.json")["notes"])


@pytest.mark.usefixtures("_no_horovod")
def test_horovod_never_falls_back(tmp_path):
    job = support.config(output=tmp_path / "run", train={"backend": "horovod"})
    with pytest.raises(InputError, match=r"(?s)does not import on rank 0.*sparkseq install-horovod"):
        support.run_ranks(support.prepare(support.sentences(), job)[0], 1)


@pytest.mark.parametrize("backend", ["horovod", "torch"])
def test_after_a_rank_is_killed_all_ranks_resume_alike(tmp_path, backend):
    train = {"backend": backend, "epochs": 12, "checkpoint_steps": 5}
    job = support.config(output=tmp_path / "killed", train=train, model={"dropout": 0.3}, data={"validation": 0.2})
    run, _, _ = support.prepare(support.sentences(), job)
    undisturbed = RunFolder(shutil.copytree(tmp_path / "killed", tmp_path / "undisturbed"))
    support.run_ranks(undisturbed, 2)

    with Rendezvous.serve("127.0.0.1") as rendezvous, ThreadPoolExecutor(2) as pool:
        places = [Place(rank=rank, hosts=["127.0.0.1"] * 2, rendezvous=rendezvous) for rank in (0, 1)]
        ranks = [pool.submit(run_rank, str(run.root), place) for place in places]
        while len(run.checkpoints.names()) < 2 and not ranks[0].done():
            time.sleep(0.005)
        (victim,) = [c for c in psutil.Process(os.getpid()).children() if places[1].model_dump_json() in c.cmdline()]
        victim.kill()
    assert isinstance(ranks[0].exception(), PeerError)
    with pytest.raises(SparkseqError, match="rank 1 was killed by SIGKILL"):
        ranks[1].result()

    assert support.run_ranks(run, 2)["training"]["restarts"] == 1
    support.assert_same_weights(run.root, undisturbed.root)


def test_local_and_cross_ranks_follow_from_the_hosts():
    hosts, rendezvous = ["a", "b", "a", "c", "b"], Rendezvous("a", 1)
    places = [Place(rank=rank, hosts=hosts, rendezvous=rendezvous) for rank in range(5)]
    assert [(place.local_rank, place.local_size) for place in places] == [(0, 2), (0, 2), (1, 2), (0, 1), (1, 2)]
    assert (places[3].counterparts, places[4].counterparts) == ([0, 1, 3], [2, 4])


def test_the_rendezvous_listens_on_the_one_address_that_it_was_given():
    with Rendezvous.serve("127.0.0.1") as rendezvous:
        rendezvous.put("a key", b"\0bytes")
        assert rendezvous.get("a key") == b"\0bytes"
        listening = [c.laddr for c in psutil.Process().net_connections() if c.status == psutil.CONN_LISTEN]
        assert [address.ip for address in listening if address.port == rendezvous.port] == ["127.0.0.1"]
