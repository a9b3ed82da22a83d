from dataclasses import dataclass

import pytest
import yaml

from sparkseq.cli import main
from tests import support


@dataclass
class Outcome:
    status: int
    out: str
    err: str


@pytest.fixture
def cli(spark, capsys):
    """The real command line, in this process so that it shares the Spark session."""

    def call(*arguments, status=0):
        with pytest.raises(SystemExit) as exit_:
            main([str(argument) for argument in arguments])
        outcome = Outcome(exit_.value.code, *capsys.readouterr())
        assert outcome.status == status, outcome.err
        return outcome

    return call


@pytest.fixture
def nothing_left_held(spark):
    """Fails a test that leaves rows on the executors. Spark frees those of earlier tests whenever its JVM collects."""

    def held():
        return set(spark.sparkContext._jsc.getPersistentRDDs())

    before = held()
    yield
    assert held() <= before


@pytest.fixture
def job(tmp_path):
    """Writes a table and a config for it, whose output is `tmp_path / "run"`, and returns the config's path."""

    def write(table, data=None, **sections):
        source = table if isinstance(table, str | dict) else support.parquet(table, tmp_path / "train.parquet")
        given = support.settings(output=tmp_path / "run", data={"train": source} | (data or {}), **sections)
        (tmp_path / "job.yaml").write_text(yaml.safe_dump(given, sort_keys=False))
        return tmp_path / "job.yaml"

    return write
