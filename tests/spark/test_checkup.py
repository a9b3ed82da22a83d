"""What `doctor --cluster` makes of the hosts' answers."""

import pytest

from sparkseq.spark.launch import checkup

VERSIONS = {"Python": "3.11.7", "sparkseq": "0.1.0", "torch": "2.13.0+cpu", "pyarrow": "27.0.0", "Horovod": "0.28.1"}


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
