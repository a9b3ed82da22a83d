import contextlib
import os
import runpy

import pytest
import torch
from hypothesis import HealthCheck, settings

import tests.stores  # noqa: F401 - It pins every store's client to loopback.

# The tests start many short-lived processes, which should not each compile the same code anew.
_JAVA_OPTIONS = [
    "-XX:TieredStopAtLevel=1 -XX:ReservedCodeCacheSize=240m",  # The first alone leaves too little for a long session.
    "-XX:+UseSerialGC -XX:MetaspaceSize=256m",  # Or loading Spark's classes sets off full collections.
    "-XX:-PrintWarnings -XX:+UnlockDiagnosticVMOptions -XX:-BytecodeVerificationRemote",  # Of Spark's own jars.
]
os.environ.setdefault("JAVA_TOOL_OPTIONS", " ".join(_JAVA_OPTIONS))
os.environ.setdefault("OMP_WAIT_POLICY", "passive")  # A rank's idle threads would spin on cores that other tests need.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=40,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _seeded_torch():
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def undisturbed(tmp_path_factory):
    """The run that `support.LONG_JOB` gives when nothing goes wrong."""
    from tests import support

    output = tmp_path_factory.mktemp("undisturbed")
    support.run_ranks(support.prepare(support.sentences(), support.config(output=output, **support.LONG_JOB))[0], 2)
    return output


@pytest.fixture(scope="module")
def example_tables(request, tmp_path_factory):
    """A folder in which examples/tables.py has run."""
    with contextlib.chdir(folder := tmp_path_factory.mktemp("examples")):
        runpy.run_path(str(request.config.rootpath / "examples" / "tables.py"), run_name="__main__")
    return folder


@pytest.fixture(scope="session")
def spark():
    """One embedded session for all tests, with slots for three workers."""
    from sparkseq.spark.session import EMBEDDED, get_session

    session = get_session(workers=3)
    session.conf.set(EMBEDDED, "")  # One thread a worker, as in a cluster. On models this small, more only spin.
    yield session
    session.stop()
