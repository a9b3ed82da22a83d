import pytest

from sparkseq import InputError, SparkseqError
from sparkseq.errors import TransientError
from sparkseq.job import retry


@pytest.fixture(autouse=True)
def _no_pauses(monkeypatch):
    monkeypatch.setattr(retry, "_PAUSES", (0,))


def failing(errors, calls):
    def attempt(is_retry):
        calls.append(is_retry)
        if len(calls) <= len(errors):
            raise errors[len(calls) - 1]
        return "done"

    return attempt


def test_it_gives_up_after_the_retries_with_the_last_cause():
    calls = []
    with pytest.raises(SparkseqError, match=r"lost 2\nGave up after 3 attempt"):
        retry.retrying(failing([TransientError(f"lost {n}") for n in range(9)], calls), 2, print)
    assert calls == [False, True, True]


def test_failures_count_anew_after_progress():
    calls = []
    assert retry.retrying(failing([TransientError("lost")] * 9, calls), 1, print, lambda: len(calls)) == "done"


@pytest.mark.parametrize("kind", [InputError, SparkseqError, KeyError])
def test_a_mistake_is_not_tried_again(kind):
    calls = []
    with pytest.raises(kind):
        retry.retrying(failing([kind("a slip")], calls), 3, print)
    assert calls == [False]
