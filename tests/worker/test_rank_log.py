import subprocess
import sys
from contextlib import contextmanager

import pytest

from sparkseq.errors import TransientError
from sparkseq.storage import Folder
from sparkseq.worker import rank_log
from sparkseq.worker.rank_log import RankLog, with_stored_ending
from tests import processes


@contextmanager
def printing(log, code):
    """The process lives until this is left."""
    command, pipe = [sys.executable, "-u", "-c", f"{code}\ninput()"], subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe) as child, log.following(child.stdout):
        yield
        child.stdin.write(b"\n")
        child.stdin.flush()
        child.wait()


def test_a_log_is_in_the_store_while_its_rank_lives_and_has_no_secrets(tmp_path, monkeypatch):
    monkeypatch.setattr(rank_log, "_SAVE_SECONDS", 0.1)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "from-the-environment")
    log, file = RankLog(Folder.at(tmp_path), 2, 1, ["of-the-rendezvous"]), tmp_path / "attempt-2-rank-1.log"
    with printing(log, "print('s3://me:word@bucket/a from-the-environment /of-the-rendezvous/ from-the-env', end='')"):
        processes.wait_for(file.exists)
        assert file.read_text() == "s3://bucket/a [secret] /[secret]/ "


def test_a_long_log_keeps_its_start_and_its_end(tmp_path):
    log = RankLog(Folder.at(tmp_path), 1, 0)
    with printing(log, "print(*(f'line {n}' for n in range(200_000)), sep='\\n')"):
        pass
    text = (tmp_path / "attempt-1-rank-0.log").read_text()
    assert (text[:7], text[-12:]) == ("line 0\n", "line 199999\n")
    assert 500_000 < len(text) < 525_000
    assert "bytes are left out]" in text
    error = log.with_ending(TransientError("lost"))
    assert isinstance(error, TransientError)
    assert str(error).splitlines()[2:] == [f"  line {n}" for n in range(199_985, 200_000)]


def test_a_store_that_refuses_the_log_does_not_cost_its_ending(tmp_path):
    (tmp_path / "logs").touch()
    log = RankLog(Folder.at(tmp_path / "logs"), 1, 0)
    with printing(log, "print('last words')"):
        pass
    assert str(log.with_ending(TransientError("lost"))).endswith("\n  last words")


@pytest.mark.parametrize(
    ("message", "added"),
    [
        ("rank 2, on host, has not answered.", "of rank 2"),
        ("Spark lost a task.", "of rank 1"),
        ("rank 0, on host, has not answered.", None),
        ("rank 2, on host, died.\nThe output of rank 2 ends:\n  its own", None),
    ],
)
def test_the_driver_adds_the_ending_of_a_rank_that_could_not_speak(tmp_path, message, added):
    for rank in (1, 2):
        (tmp_path / f"attempt-3-rank-{rank}.log").write_text(f"of rank {rank}\n")
    error = with_stored_ending(TransientError(message), Folder.at(tmp_path), 3, 3)
    assert isinstance(error, TransientError)
    assert str(error).endswith(f"ends:\n  {added}") if added else str(error) == message
