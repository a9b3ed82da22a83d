"""Running one script under this sparkseq and under a released one, each in a process of its own."""

import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any, Literal

from benchmarks.speed.measure import Options

Version = Literal["present", "released"]

_PRESENT = Path(__file__).parents[2]
_BUILD_KERNEL = """
from sparkseq.nn.kernel.build import build, path_of

if not path_of("portable").exists():
    build()
"""


def build_kernel(checkout: Path) -> None:
    """Without its kernel, the released version would be an unfairly slow rival."""
    _python(checkout, "-c", _BUILD_KERNEL)


def run_in(options: Options, version: Version, script: str | Path, *arguments: object) -> Any:
    """The JSON that the script prints last. It may use only what both versions have."""
    checkout = _PRESENT if version == "present" else options.released
    assert checkout, "the rows that need --released are left out without it"
    return json.loads(_python(checkout, str(script), *map(str, arguments)).splitlines()[-1])


def _python(checkout: Path, *arguments: str) -> str:
    environment = os.environ | {"PYTHONPATH": str(checkout)}
    command = [sys.executable, "-P", *arguments]
    return subprocess.run(command, env=environment, check=True, stdout=subprocess.PIPE, text=True).stdout
