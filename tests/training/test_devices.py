"""What can be shown of GPUs without one."""

import json
import os
import subprocess

import pytest

from sparkseq import InputError
from sparkseq.training.devices import choose_for_task
from sparkseq.training.optimizer import Optimizer
from sparkseq.training.place import gpu_index
from tests import support


@pytest.mark.parametrize(
    ("assigned", "visible", "index"),
    [("1", None, 1), ("1", "2,3", 1), ("3", "2,3", 1), ("0", "5", 0), ("GPU-b", "GPU-a, GPU-b", 1)],
)
def test_sparks_address_becomes_torchs_index(assigned, visible, index):
    assert gpu_index(assigned, visible) == index


def test_an_address_that_is_not_visible_is_refused():
    with pytest.raises(InputError, match='assigned the GPU "7", and CUDA_VISIBLE_DEVICES is 2,3'):
        gpu_index("7", "2,3")


@pytest.mark.parametrize(("visible", "addresses"), [("2,3", ["0", "1"]), ("GPU-a", ["0"]), ("", [])])
def test_the_discovery_script_lists_the_visible_gpus(visible, addresses):
    script, environment = support.ROOT / "conf/spark/find-gpus.sh", os.environ | {"CUDA_VISIBLE_DEVICES": visible}
    assert json.loads(subprocess.check_output([script], env=environment)) == {"name": "gpu", "addresses": addresses}


def test_prediction_takes_no_gpu_that_spark_did_not_assign():
    assert choose_for_task("auto", None, 0).type == "cpu"


@pytest.mark.parametrize("name", support.EVERY_KIND_OF_STEP)
def test_a_step_never_reads_from_the_device(name):
    """A tensor on the meta device has no values, so anything that would wait for a GPU fails on it."""
    job = support.config(**support.EVERY_KIND_OF_STEP[name] | {"train": {"optimizer": "sgd", "epochs": 1}})
    network = support.untrained(support.sentences(), job).train().to("meta")
    optimizer = Optimizer(network, job.train, 1, support.Alone())
    batch = support.batch_of(support.sentences(), network.encoding)
    for loss, window in network.losses(batch, 4 if job.task.is_causal else None):
        assert optimizer.step(loss + network.penalty(), window, 0).is_meta
