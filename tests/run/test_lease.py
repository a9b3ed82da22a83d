import time

import pytest

from sparkseq import InputError, SparkseqError
from sparkseq.run import lease
from sparkseq.run.lease import Lease
from sparkseq.storage import Folder
from tests import processes


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(lease, "BEAT_SECONDS", 0.05)
    monkeypatch.setattr(lease, "STALE_SECONDS", 2)
    return Folder.at(tmp_path / "run")


def test_a_live_holder_refuses_a_second_and_leaves_nothing(folder):
    with Lease(folder) as first:
        with pytest.raises(InputError, match="in use by a live run"), Lease(folder):
            pass
        first.check()
    assert not folder.has()


@pytest.mark.parametrize("left", [b'{"token": "dead", "beat": 7}', b'{"tok'])
def test_what_a_crash_left_is_taken_over(folder, left):
    folder.write(lease.FILE, left)
    with Lease(folder) as taken:
        assert folder.read_json(lease.FILE)["token"] == taken.token


def test_a_holder_that_was_paused_and_replaced_stops_and_leaves_the_new_lease(folder):
    def has_stopped():
        folder.write_json(lease.FILE, {"token": "new", "holder": "a later one"})
        time.sleep(0.1)
        try:
            old.check()
        except SparkseqError as error:
            return str(error)

    with Lease(folder) as old:
        assert "another run (a later one) has taken over" in processes.wait_for(has_stopped, 30)
    assert folder.read_json(lease.FILE)["token"] == "new"
