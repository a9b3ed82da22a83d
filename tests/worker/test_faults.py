"""Real ranks whose backend fails, or hangs. Nothing but the heartbeat monitor ends them here: there is no Spark."""

from concurrent.futures import wait

import pytest

from sparkseq.errors import SparkseqError, TransientError
from tests import processes, support

# Each rank waits, in the real backend, for something that the other never sends.
DEADLOCKS = {
    "torch": "torch.distributed.irecv(tensor, 1 - self.rank).wait",
    "horovod": "partial(backend._wait, backend.hvd.allreduce_async_(tensor, name=f'only {self.rank}'))",
}


def failures(tmp_path, monkeypatch, backend, at, code, timeout=60):
    monkeypatch.syspath_prepend(processes.broken_sums(tmp_path, backend, at, code))
    job = support.config(output=tmp_path / "run", train={"backend": backend})
    run, _, _ = support.prepare(support.sentences(), job)
    with support.started_ranks(run, 2, timeout=timeout) as tasks:
        assert not wait(tasks, 200).not_done
        assert not processes.ranks_of(run.root)
    return run, [task.exception() for task in tasks]


@pytest.mark.parametrize(
    ("backend", "at", "kind", "words"),
    [
        ("torch", 1, SparkseqError, "set-up fault: every rank is alive, and their first sum has not ended after 5 s"),
        ("horovod", 20, TransientError, "every rank is alive, and a sum that all have begun is stuck after 10 s"),
    ],
)
def test_ranks_that_stay_alive_inside_a_sum_end_and_say_what_to_try(tmp_path, monkeypatch, backend, at, kind, words):
    monkeypatch.setattr("sparkseq.distributed.heartbeats.SUM_PATIENCE", 2)
    code = f"ctypes.CDLL(None).printf(b'from C on %d\\n', self.rank); return {DEADLOCKS[backend]}"
    run, errors = failures(tmp_path, monkeypatch, backend, at, code, timeout=5)
    assert type(errors[0]) is kind
    assert str(errors[0]).startswith(words)
    assert all(hint in str(errors[0]) for hint in ("NCCL_DEBUG", "NCCL_SOCKET_IFNAME", "P2P_DISABLE", "shared memory"))
    for rank, error in enumerate(errors):
        assert f"from C on {rank}\n" in run.logs.read(f"attempt-1-rank-{rank}.log").decode()
        assert f"\n  from C on {rank}" in str(error)


@pytest.mark.parametrize(
    ("code", "words"),
    [
        ("print('NCCL WARN no room'); raise RuntimeError('system error')", r"system error\n.*  NCCL WARN no room"),
        ("ctypes.string_at(0)", r"it was killed by SIGSEGV.*in _begin"),
    ],
    ids=["an error", "a crash"],
)
def test_a_set_up_fault_is_named_by_every_rank_and_is_not_transient(tmp_path, monkeypatch, code, words):
    _, errors = failures(tmp_path, monkeypatch, "torch", 1, f"if self.rank: {code}")
    for error in errors:
        assert type(error) is SparkseqError
        with pytest.raises(SparkseqError, match=rf"(?s)^set-up fault: rank 1, .*\(torch over Gloo\): {words}"):
            raise error
