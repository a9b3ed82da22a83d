"""What Horovod's build needs to sum on GPUs: a CUDA toolkit, and the very NCCL that torch loads."""

import os
import re
from importlib import metadata
from pathlib import Path

import torch

from sparkseq.errors import SparkseqError

_FIRST_NVCC_WHEEL = 13


def toolkit_wheels() -> list[str]:
    """NVIDIA's wheels of the toolkit that torch was built with, unless `CUDA_HOME` names one or there are none."""
    version = torch.version.cuda or "0"
    if "CUDA_HOME" in os.environ or int(version.partition(".")[0]) < _FIRST_NVCC_WHEEL:
        return []
    return [f"cuda-toolkit[nvcc,nvvm,crt,cudart,cccl]=={version}.*"]


def settings(tools: Path) -> dict[str, str]:
    """The build's environment. `tools` is where `toolkit_wheels` were installed."""
    toolkit = _toolkit(tools)
    return {
        "HOROVOD_GPU_OPERATIONS": "NCCL",
        "HOROVOD_NCCL_LINK": "SHARED",
        "HOROVOD_NCCL_HOME": os.environ.get("HOROVOD_NCCL_HOME") or str(_nccl(tools / "nccl")),
        "HOROVOD_BUILD_CUDA_CC_LIST": os.environ.get("HOROVOD_BUILD_CUDA_CC_LIST") or _architectures(),
        "HOROVOD_CUDA_HOME": str(toolkit),
        "PATH": f"{toolkit / 'bin'}{os.pathsep}{os.environ['PATH']}",  # A wrapper called nvcc would mislead CMake.
    }


def _toolkit(tools: Path) -> Path:
    if toolkit_wheels():
        (home,) = tools.glob("nvidia/cu*")
        (home / "lib64").symlink_to("lib")
        (home / "lib" / "libcudart.so").symlink_to(next(home.glob("lib/libcudart.so.*")))
        return home
    home = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"))
    if not (home / "bin" / "nvcc").exists():
        raise SparkseqError(f"{home} has no bin/nvcc.\nInstall CUDA {torch.version.cuda}, and name it in CUDA_HOME.")
    return home


def _nccl(home: Path) -> Path:
    """torch's wheel of NCCL, laid out as a linker expects."""
    wheels = [found for found in metadata.distributions() if re.match(r"nvidia[-_]nccl", found.name or "")]
    if not wheels:
        raise SparkseqError("this torch has no wheel of NCCL.\nName the folder of its NCCL in HOROVOD_NCCL_HOME.")
    own = Path(str(wheels[0].locate_file("nvidia/nccl")))
    (home / "lib").mkdir(parents=True)
    (home / "include").symlink_to(own / "include")
    (home / "lib" / "libnccl.so").symlink_to(own / "lib" / "libnccl.so.2")
    return home


def _architectures() -> str:
    """All that torch runs on, so that the wheel fits any executor. `get_arch_list` is empty where there is no GPU."""
    return ",".join(re.findall(r"sm_(\d+)", torch._C._cuda_getArchFlags() or ""))
