"""Build Horovod against the installed torch, once per torch build.

Horovod 0.28.1 has no wheels and asks for C++14, which torch's headers have outgrown. Its unchanged
source builds when *every* C++ file gets a newer standard; raising it for the torch extension alone
fails at link time, in the bundled Gloo.
"""

import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Callable
from pathlib import Path

import torch

from sparkseq.errors import SparkseqError
from sparkseq.install import horovod_nccl

_REQUIREMENT = "horovod==0.28.1"
COMPILER_HELP = "Install one with `apt install build-essential` or `dnf install gcc-c++ make`."

# The bundled Gloo declares a CMake version that CMake 4 refuses.
_BUILD_TOOLS = ["cmake>=3.13,<4", "setuptools>=70.1", "wheel", "packaging", "cffi"]
_LAUNCHER = '#!/bin/sh\nexec "$@" -std=c++20 -g0 -w\n'
_FEATURES = ["WITH_PYTORCH", "WITH_GLOO", "WITHOUT_TENSORFLOW", "WITHOUT_MXNET", "WITHOUT_MPI"]


def has_compiler() -> bool:
    command = os.environ.get("CXX", "").split() or ["c++"]  # CMake too takes an empty CXX for none.
    return bool(shutil.which(command[0]) and shutil.which("make"))


def import_failure(needs_nccl: bool = False) -> str | None:
    """Why Horovod does not load, or None if it does.

    Asked of a new process, because an extension built for another torch can crash its importer.
    """
    probe = "from sparkseq.distributed.horovod_backend import HAS_NCCL\n"
    if needs_nccl:
        probe += "if not HAS_NCCL: raise SystemExit('it was built without NCCL')"
    result = subprocess.run([sys.executable, "-c", probe], capture_output=True, text=True, check=False)
    if result.returncode == 0:
        return None
    lines = result.stderr.strip().splitlines()
    return lines[-1] if lines else f"importing it ended the process with status {result.returncode}"


def _cache_folder() -> Path:
    """Where the wheel for this torch build and this Python is kept."""
    root = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    build = f"torch-{torch.__version__}-{torch.version.git_version[:10]}-{sysconfig.get_config_var('SOABI')}"
    return root / "sparkseq" / "horovod" / build


def install(say: Callable[[str], None]) -> None:
    """Make Horovod importable in this environment, building its wheel if none is cached.

    A torch for CUDA gets one with NCCL. If that cannot be built, it gets one for CPUs, unless it finds a GPU.
    """
    with_nccl = bool(torch.version.cuda)
    try:
        _install(say, with_nccl)
    except SparkseqError as error:
        if not with_nccl or torch.cuda.is_available() or not has_compiler():
            raise
        say(f"warning: {error}\nThere is no GPU here, so Horovod goes without NCCL, for CPUs only.")
        _install(say, with_nccl=False)


def _install(say: Callable[[str], None], with_nccl: bool) -> None:
    which = f"for torch {torch.__version__}{', with NCCL' if with_nccl else ''}"
    if import_failure(with_nccl) is None:
        say(f"Horovod is already installed {which}.")
        return
    cache = _cache_folder() / "nccl" if with_nccl else _cache_folder()
    if not any(cache.glob("*.whl")):
        if not has_compiler():
            raise SparkseqError(
                f"building Horovod needs a C++ compiler and make, and none was found.\n{COMPILER_HELP}\n"
                "Until then, `train.backend: auto` trains with torch.distributed."
            )
        say(f"Building Horovod {which}. This takes a few minutes, once.")
        _build(cache, with_nccl)
    wheel = str(next(cache.glob("*.whl")))
    _pip("install", "--force-reinstall", "--no-deps", wheel)
    _pip("install", wheel)  # Its dependencies, leaving alone those already there.
    if failure := import_failure(with_nccl):
        raise SparkseqError(f"Horovod does not load: {failure}\nDelete {cache} to build it anew.")
    say(f"Installed Horovod from {wheel}")


def _build(cache: Path, with_nccl: bool) -> None:
    cache.mkdir(parents=True, exist_ok=True)
    # Inside the cache, so that the finished wheel appears there by one rename.
    with tempfile.TemporaryDirectory(dir=cache) as name:
        scratch = Path(name)
        tools = scratch / "tools"
        launcher = scratch / "cxx20"
        toolkit = horovod_nccl.toolkit_wheels() if with_nccl else []
        _pip("install", "--target", str(tools), *_BUILD_TOOLS, *toolkit)
        launcher.write_text(_LAUNCHER)
        launcher.chmod(0o755)
        settings = {f"HOROVOD_{feature}": "1" for feature in _FEATURES} | {
            "HOROVOD_CMAKE": str(tools / "cmake" / "data" / "bin" / "cmake"),
            "CMAKE_CXX_COMPILER_LAUNCHER": str(launcher),
            "PYTHONPATH": str(tools),
            "MAKEFLAGS": f"-j{min(os.cpu_count() or 1, 8)}",
        }
        if with_nccl:
            settings |= horovod_nccl.settings(tools)
        # pip's own cache is off: it would offer a wheel that was built for another torch.
        flags = ["--no-build-isolation", "--no-deps", "--no-cache-dir", "--no-binary", "horovod"]
        _pip("wheel", *flags, "--wheel-dir", name, _REQUIREMENT, **settings)
        wheel = next(scratch.glob("*.whl"))
        wheel.replace(cache / wheel.name)


def _pip(*arguments: str, **environment: str) -> None:
    result = subprocess.run(
        [sys.executable, "-m", "pip", *arguments],
        env=os.environ | environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        check=False,
    )
    if result.returncode:
        ending = "\n".join(result.stdout.splitlines()[-40:])
        raise SparkseqError(f"`pip {arguments[0]}` failed while installing Horovod. It ended with:\n{ending}")
