import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from sparkseq.scheduling import has_spare_core, polite_threads

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux is asked")


def test_a_thread_stays_polite_and_its_starter_does_not():
    with ThreadPoolExecutor(1) as pool:
        with polite_threads():
            pool.submit(int).result()
        assert pool.submit(os.sched_getscheduler, 0).result() == os.SCHED_BATCH
    assert os.sched_getscheduler(0) == os.SCHED_OTHER


@pytest.mark.parametrize("spare", [0, 1, -1])
def test_a_process_keeps_to_its_core_only_where_the_ranks_fill_the_host_exactly(spare):
    cores = sorted(os.sched_getaffinity(0))
    code = f"s.keep_to_own_cores(0, {len(cores) - spare}, 1); print(sorted(os.sched_getaffinity(0)))"
    said = subprocess.check_output([sys.executable, "-c", f"import os, sparkseq.scheduling as s; {code}"], text=True)
    assert said.strip() == str(cores if spare else cores[:1])


def test_a_core_is_spare_only_beyond_the_computing_threads():
    cores = len(os.sched_getaffinity(0))
    assert [has_spare_core(threads) for threads in (cores - 1, cores, cores + 1)] == [True, False, False]
