"""`doctor --cluster`, on a real barrier stage."""

import re
import sys

import pytest

from sparkseq.spark.launch import checkup
from tests import processes

VERSIONS = {"Python": "3.11.7", "sparkseq": "0.1.0", "torch": "2.13.0+cpu", "pyarrow": "27.0.0", "Horovod": "0.28.1"}


def test_a_sound_cluster_sums_on_both_backends_and_nothing_is_left_in_the_store(cli, tmp_path):
    said = cli("doctor", "--cluster", "--output", tmp_path / "runs" / "first").out
    for part in ("Workers   2,", "Versions", "Output", "Devices   2 on CPU"):
        assert f"ok      {part}" in said
    assert re.findall(r"ok      (\w+) +2 ranks sum 16 MB at [\d,]+ MB/s", said) == ["Horovod", "torch"]
    assert "warning Cluster   only this machine is checked" in said
    assert not list(tmp_path.iterdir())


def test_each_fault_is_named_and_the_other_checks_go_on(cli, spark, tmp_path, monkeypatch):
    wrong = processes.broken_sums(tmp_path, "horovod", 2, "tensor[-1] += self.rank")
    monkeypatch.setitem(spark.sparkContext.environment, "PYTHONPATH", wrong)
    said = cli("doctor", "--cluster", "--output", tmp_path / "sitecustomize.py" / "run", status=1).out
    assert "failed  Output    the driver cannot write to" in said
    assert re.search(r"failed  Horovod   set-up fault: .*\(horovod over Gloo\): a sum of .* came out wrong", said)
    assert "ok      torch     2 ranks sum" in said


def test_an_unsupported_spark_is_one_line_among_the_others(cli, monkeypatch):
    monkeypatch.setattr("pyspark.__version__", "3.4.1")
    monkeypatch.delitem(sys.modules, "sparkseq.spark")
    said = cli("doctor", "--cluster", status=1).out
    assert re.search(r"ok      pandas .*\nfailed  Spark     sparkseq needs Spark 3.5 or 4.x, .* is 3.4.1", said)


def test_more_workers_than_slots_end_it_at_once(cli):
    said = cli("doctor", "--cluster", "--workers", 1000, status=1).out
    assert re.search(r"failed  Workers .*1000 workers must run at once", said)


@pytest.mark.parametrize(
    ("other", "status", "words"),
    [
        ({"torch": "2.13.1+cu130", "Python": "3.11.2"}, "ok", "torch 2.13.0+cpu and 2.13.1+cu130"),
        ({"torch": "2.12.0"}, "warning", "the driver has torch 2.13.0+cpu, and b has 2.12.0"),
        ({"torch": None}, "failed", "b has none"),
        ({"sparkseq": "0.1.1"}, "failed", "the driver has sparkseq 0.1.0, and b has 0.1.1"),
        ({"Horovod": None}, "warning", "a has Horovod 0.28.1, and b has none"),
    ],
)
def test_a_host_whose_versions_differ_is_named(other, status, words):
    (found,) = checkup.compare_versions(VERSIONS | {"Horovod": None}, {"a": VERSIONS, "b": VERSIONS | other})
    assert found.status == status
    assert words in found.detail


@pytest.mark.parametrize(("was_assigned", "status"), [(True, "failed"), (False, "warning")])
def test_gpus_that_go_unused_are_a_fault_if_spark_assigned_them(was_assigned, status):
    rank = {"why_not_gpus": "its driver is too old", "was_assigned_gpu": was_assigned, "gpu": None, "has_kernel": True}
    assert list(checkup.describe_devices([rank])) == [
        (status, "Devices", "the workers take CPUs, because its driver is too old.")
    ]
