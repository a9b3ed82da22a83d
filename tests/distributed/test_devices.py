"""What can be shown of GPUs without one."""

import json
import os
import re
import subprocess
from types import SimpleNamespace

import pytest
import torch

from sparkseq import InputError
from sparkseq.distributed import devices
from sparkseq.distributed.devices import choose_for_rank, choose_for_task, unusable_gpus
from sparkseq.distributed.rank_info import gpu_index
from tests import support
from tests.training.trainers import trainer_of

OLD_DRIVER = (
    "The NVIDIA driver on your system is too old (found version 12040). Please update your GPU driver by "
    "downloading and installing a new version from the URL: http://www.nvidia.com/Download/index.aspx"
)
"""torch's words, from c10/cuda/CUDAFunctions.cpp."""


@pytest.fixture
def host(monkeypatch, tmp_path):
    """Gives this host one GPU, as a torch for CUDA 13 would report it."""

    def equip(capability=(9, 0), error=None, built=("sm_75", "sm_80", "sm_90", "sm_100", "compute_100")):
        def init():
            if error:
                raise RuntimeError(error)

        answers = {
            "init": init,
            "device_count": lambda: 0 if error else 1,
            "get_arch_list": lambda: list(built),
            "get_device_capability": lambda index: capability,
            "get_device_name": lambda index: "Some GPU",
            "get_device_properties": lambda index: SimpleNamespace(uuid="GPU-a"),
            "set_device": lambda index: None,
        }
        for name, answer in answers.items():
            monkeypatch.setattr(torch.cuda, name, answer)
        monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: True)
        monkeypatch.setattr(torch.version, "cuda", "13.0")
        monkeypatch.setattr(devices, "_DEVICE_FILES", tmp_path)
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
        (tmp_path / "nvidia0").touch()

    return equip


def place_among(ranks):
    """Rank 0, whose peers all say what it says."""
    return SimpleNamespace(rank=0, local_rank=0, gpu=None, address="10.0.0.1", gather=lambda topic, own: [own] * ranks)


@pytest.mark.parametrize(
    ("gpu", "words"),
    [
        ({"error": OLD_DRIVER}, 'too old (found version 12040)". Install driver 580 or newer'),
        ({"error": "No CUDA GPUs are available"}, "Check that nvidia-smi lists the GPU"),
        ({"capability": (7, 0)}, "none for the Some GPU, which is sm_70. Install a torch for an older CUDA than 13.0"),
        ({"capability": (12, 0), "built": ["sm_80", "sm_90"]}, "Install a torch for a newer CUDA"),
    ],
)
def test_a_gpu_that_cannot_be_used_is_an_error_under_cuda_and_a_warning_under_auto(host, gpu, words):
    host(**gpu)
    assert words in unusable_gpus()
    device, why = choose_for_rank("auto", place_among(1))
    assert (device.type, words in why, "rank 0, on 10.0.0.1" in why) == ("cpu", True, True)
    with pytest.warns(UserWarning, match=re.escape(words)):
        assert choose_for_task("auto", 0, 0).type == "cpu"
    with pytest.raises(InputError, match=re.escape(words)):
        choose_for_rank("cuda", place_among(1))
    with pytest.raises(InputError, match=re.escape(words)):
        choose_for_task("cuda", None, 0)


@pytest.mark.parametrize("capability", [(7, 5), (8, 9), (12, 0)])
def test_a_gpu_runs_the_code_of_an_earlier_one(host, capability):
    host(capability)
    assert unusable_gpus() is None
    assert choose_for_task("auto", 0, 0) == torch.device("cuda", 0)


def test_a_host_without_a_gpu_is_not_warned_of_its_driver(host, tmp_path):
    host(error="Found no NVIDIA driver on your system.")
    (tmp_path / "nvidia0").unlink()
    assert unusable_gpus() is None
    assert choose_for_rank("auto", place_among(1)) == (torch.device("cpu"), None)


def test_ranks_do_not_share_a_gpu(host):
    host()
    assert "ranks 0 and 1 have the same GPU" in choose_for_rank("auto", place_among(2))[1]


def test_a_rank_on_a_gpu_asks_for_deterministic_algorithms(host, monkeypatch):
    host()
    monkeypatch.setattr(os, "environ", {})
    monkeypatch.setattr(torch.backends.cudnn, "deterministic", False)
    monkeypatch.setattr(torch.utils.deterministic, "fill_uninitialized_memory", True)
    try:
        assert choose_for_rank("auto", place_among(1)) == (torch.device("cuda", 0), None)
        assert torch.are_deterministic_algorithms_enabled()
        assert os.environ["CUBLAS_WORKSPACE_CONFIG"] == ":4096:8"
    finally:
        torch.set_deterministic_debug_mode("default")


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
    trainer = trainer_of(network, job.train.model_copy(update={"truncate": 4 if job.task.causal else None}))
    trainer.train_batch(support.batch_of(support.sentences(), network.preprocessor))
    assert trainer.state.steps > 0
