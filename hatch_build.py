"""Puts the compiled kernel into the wheel. Where it cannot be compiled, the wheel is pure Python."""

import runpy
import sysconfig
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class Kernel(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if runpy.run_path(str(Path(self.root, "sparkseq/nn/kernel/build.py")))["build"]():
            system = sysconfig.get_platform().replace("-", "_").replace(".", "_")
            build_data.update(pure_python=False, tag=f"py3-none-{system}", artifacts=["sparkseq/nn/kernel/*.so"])
