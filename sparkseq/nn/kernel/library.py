"""Finding the build of the kernel that suits this processor, and calling it."""

import ctypes
import os
from contextlib import suppress
from enum import IntEnum
from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor

from sparkseq.nn.kernel.build import path_of

SWITCH = "SPARKSEQ_KERNEL"
"""The environment variable that turns the kernel `off`."""

WEIGHTS = ("weight_ih", "weight_hh", "bias_ih", "bias_hh", "peepholes")

_SIZES = ("equations", "rows", "total_length", "distinct", "inputs", "gates", "hidden", "reverse", "threads")
_TENSORS = ("is_token", "lookup", "x", "projected", "mask", *WEIGHTS, "tape", "state", "outputs")
_GRADIENTS = tuple(f"d_{name}" for name in ("x", *WEIGHTS))


class Equations(IntEnum):
    """The cells that the kernel has. Each value is an index into `kEquations` in scan.cpp."""

    RNN = 0
    LSTM = 1
    PEEPHOLE_LSTM = 2
    GRU = 3
    GRU_RESET_BEFORE = 4
    MIN_GRU = 5

    @property
    def weights(self) -> tuple[str, ...]:
        """Those of `WEIGHTS` that such a cell has."""
        if self is Equations.MIN_GRU:
            return ("weight_ih", "bias_ih")
        return WEIGHTS if self is Equations.PEEPHOLE_LSTM else WEIGHTS[:-1]


class KernelSpec(NamedTuple):
    """What the kernel needs to know of a cell."""

    equations: Equations
    weights: list[Tensor]
    """As `Equations.weights` lists them."""


class _Call(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_long) for name in _SIZES),
        *((name, ctypes.c_void_p) for name in _TENSORS + _GRADIENTS),
        ("units", ctypes.c_long),
    )


class Library:
    def __init__(self, variant: str) -> None:
        self.variant = variant
        self._code = ctypes.CDLL(str(path_of(variant)))
        self._code.tape_width.argtypes = [ctypes.c_long] * 2
        self._code.tape_width.restype = ctypes.c_long
        self._code.forward_pass.restype = self._code.backward_pass.restype = ctypes.c_bool

    def tape_width(self, equations: Equations, hidden: int) -> int:
        return self._code.tape_width(equations, hidden)

    def run(self, direction: str, sizes: dict[str, int], tensors: dict[str, Tensor | None]) -> None:
        """Run the forward or backward pass. The caller must check the shapes, which `Call` in call.h lists."""
        addresses = {name: tensor.data_ptr() for name, tensor in tensors.items() if tensor is not None}
        if not getattr(self._code, f"{direction}_pass")(ctypes.byref(_Call(**sizes, **addresses))):
            raise MemoryError("the recurrent kernel ran out of memory")


def library(bfloat16: bool = False) -> Library | None:
    """The kernel, or None if it is turned off, was not built, or has no build that this processor can run."""
    return None if os.environ.get(SWITCH) == "off" else _best(bfloat16)


def runnable(bfloat16: bool = False) -> list[str]:
    """The variants that this processor has the instructions for, fastest first."""
    level = torch.backends.cpu.get_cpu_capability()
    if bfloat16:
        return ["avx512_bf16"] if level == "AVX512" and torch.cpu._is_avx512_bf16_supported() else []
    if level == "AVX512":
        return ["avx512", "avx2", "portable"]
    if level == "AVX2":
        return ["avx2", "portable"]
    return ["portable"]


@cache
def _best(bfloat16: bool) -> Library | None:
    for variant in runnable(bfloat16):
        with suppress(OSError):
            return Library(variant)
    return None
