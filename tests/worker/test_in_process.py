"""The rank that trains in a thread of the caller's process."""

import threading
import time

import pytest

from sparkseq.worker import in_process, rank


class SlowToStart(threading.Thread):
    is_starting = threading.Event()

    def _bootstrap(self):
        self.is_starting.set()
        time.sleep(0.3)
        super()._bootstrap()


def test_a_rank_is_interrupted_only_once_the_thread_that_it_is_starting_runs(monkeypatch):
    started = []

    def train(*_):
        (thread := SlowToStart()).start()
        started.append(thread)
        while True:
            time.sleep(0.01)

    monkeypatch.setattr(rank, "train", train)
    with in_process.started_rank(None, threads=1) as outcome:
        SlowToStart.is_starting.wait()
    assert started
    with pytest.raises(SystemExit):
        outcome.result()
