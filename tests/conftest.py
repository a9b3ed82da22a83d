import pytest
import torch
from hypothesis import HealthCheck, settings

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
def spark():
    """One embedded session for all tests, with slots for three workers."""
    from sparkseq.spark.session import get_session

    session = get_session(workers=3)
    yield session
    session.stop()
