"""Compiling the kernel for each set of instructions. It imports nothing of sparkseq, which pip has yet to install."""

import hashlib
import os
import platform
import shlex
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

FOLDER = Path(__file__).parent

_AVX2 = ["-mavx2", "-mfma"]
_AVX512 = [*_AVX2, "-mavx512f", "-mavx512bw", "-mavx512dq", "-mavx512vl"]
_X86 = {"avx2": _AVX2, "avx512": _AVX512, "avx512_bf16": [*_AVX512, "-mavx512bf16"]}
VARIANTS: dict[str, list[str]] = {"portable": [], **(_X86 if platform.machine() == "x86_64" else {})}

# Its OpenMP is the one that torch has loaded, so the two share their threads.
_FLAGS = ["-std=c++17", "-O2", "-ffp-contract=fast", "-fopenmp", "-shared", "-fPIC", "-s"]
_FLAGS += ["-fvisibility=hidden"]  # Two variants in one process must share nothing.


def path_of(variant: str) -> Path:
    """A variant's shared library. Its name has a hash of the sources, so a stale build is never loaded."""
    sources = b"".join(path.read_bytes() for path in sorted([*FOLDER.glob("*.h"), *FOLDER.glob("*.cpp")]))
    return FOLDER / f"{variant}-{hashlib.sha256(sources).hexdigest()[:12]}.so"


def build() -> list[Path]:
    """The builds that succeeded, which is none where there is no compiler. `CXX` may hold flags too."""
    for old in FOLDER.glob("*.so"):
        old.unlink()
    with ThreadPoolExecutor() as pool:
        return [path for path in pool.map(_compile, VARIANTS) if path.exists()]


def _compile(variant: str) -> Path:
    path = path_of(variant)
    compiler = shlex.split(os.environ.get("CXX", "c++"))
    try:
        subprocess.run([*compiler, *_FLAGS, *VARIANTS[variant], FOLDER / "scan.cpp", "-o", path], check=True)
    except (OSError, subprocess.CalledProcessError) as error:
        print(f"warning: the {variant} kernel was not built, so torch will do its work: {error}")
    return path
