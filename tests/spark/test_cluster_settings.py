"""What is known from a session's settings alone."""

from types import SimpleNamespace

import pytest

from sparkseq import InputError
from sparkseq.spark import cluster
from tests.support import ROOT


def session(master, **settings):
    return SimpleNamespace(
        conf={"spark.master": master} | {f"spark.{k.replace('_', '.')}": v for k, v in settings.items()}
    )


@pytest.mark.parametrize(
    ("spark", "slots"),
    [
        (session("local[2]"), 2),
        (session("local[8]", task_cpus="4"), 2),
        (session("spark://master:7077", cores_max="2"), 2),
        (session("yarn", executor_instances="1", executor_cores="5", task_cpus="2"), 2),
        (session("k8s://https://api", executor_instances="2"), 2),
    ],
)
def test_too_few_slots_are_refused_with_both_numbers(spark, slots):
    cluster.check_settings(spark, slots)
    with pytest.raises(InputError, match=f"3 workers must run at once, and Spark has {slots} task slot"):
        cluster.check_settings(spark, 3)


def test_dynamic_allocation_is_refused_with_the_setting_to_change():
    with pytest.raises(InputError, match=r"--conf spark\.dynamicAllocation\.enabled=false"):
        cluster.check_settings(session("yarn", dynamicAllocation_enabled="True"), 1)


@pytest.mark.parametrize("file", sorted(ROOT.glob("conf/spark/*.properties")), ids=lambda file: file.stem)
def test_each_property_file_gives_four_workers_four_threads_each(file):
    settings = dict(line.split("=") for line in file.read_text().splitlines() if line.startswith("spark."))
    master = {"standalone": "spark://master:7077", "yarn": "yarn", "kubernetes": "k8s://https://api"}
    spark = SimpleNamespace(conf={"spark.master": master[file.stem.removesuffix("-gpu")]} | settings)
    cluster.check_settings(spark, 4)
    assert cluster.threads_per_worker(spark, 4) == 4
    assert ("spark.task.resource.gpu.amount" in settings) == file.stem.endswith("-gpu")
