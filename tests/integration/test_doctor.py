"""`doctor --cluster`, on a real barrier stage."""

import re
import sys

from tests import processes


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
