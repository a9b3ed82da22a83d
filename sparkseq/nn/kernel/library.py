"""Finding the build of the kernel that suits this processor, and calling it."""

import ctypes
import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from enum import IntEnum
from functools import cache
from typing import Literal, NamedTuple

import torch
from torch import Tensor, nn

from sparkseq.nn.kernel.build import path_of
from sparkseq.nn.transforms import is_plain, is_transformed

SWITCH = "SPARKSEQ_KERNEL"
"""The environment variable that turns the kernel `off`."""

WEIGHTS = ("weight_ih", "weight_hh", "bias_ih", "bias_hh", "peepholes")

LINE = 16
"""The kernel's widths are multiples of this."""

_SIZES = ("equations", "rows", "total_length", "distinct", "inputs", "gates", "hidden", "reverse")
_LAYOUT = ("units", "output_stride", "shares")
_TENSORS = ("is_token", "lookup", "x", "projected", "mask", *WEIGHTS, "tape", "outputs")
_STATES = ("h_in", "c_in", "h_out", "c_out")
_GRADIENTS = tuple(f"d_{name}" for name in ("x", *WEIGHTS))

Arguments = dict[str, int | Tensor | None]
"""By the names that the kernel's own structures have. It checks no shape, so its callers must."""


class Equations(IntEnum):
    """The cells that the kernel has. Each value is an index into `kEquations` in scan.cpp."""

    RNN = 0
    LSTM = 1
    PEEPHOLE_LSTM = 2
    GRU = 3
    GRU_RESET_BEFORE = 4
    MIN_GRU = 5

    @property
    def gates(self) -> int:
        return (1, 4, 4, 3, 3, 2)[self]

    @property
    def state_parts(self) -> int:
        return 2 if self in (Equations.LSTM, Equations.PEEPHOLE_LSTM) else 1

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
        *((name, ctypes.c_long) for name in _SIZES + _LAYOUT),
        *((name, ctypes.c_void_p) for name in _TENSORS + _STATES + _GRADIENTS),
    )


class _Maxima(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_long) for name in ("rows", "total_length", "width")),
        *((name, ctypes.c_void_p) for name in ("lengths", "values", "maxima", "d_maxima", "d_values")),
    )


class Library:
    def __init__(self, variant: str) -> None:
        self.variant = variant
        code = self._code = ctypes.CDLL(str(path_of(variant)))
        code.tape_width.argtypes = [ctypes.c_long] * 2
        code.tape_width.restype = ctypes.c_long
        for function in (code.forward_pass, code.backward_pass):
            function.argtypes = [ctypes.POINTER(_Call), ctypes.c_long, ctypes.c_long]
            function.restype = ctypes.c_bool
        for function in (code.forward_maxima, code.backward_maxima):
            function.argtypes = [ctypes.POINTER(_Maxima), ctypes.c_long]
            function.restype = ctypes.c_bool

    def tape_width(self, equations: Equations, hidden: int) -> int:
        return self._code.tape_width(equations, hidden)

    def scan(self, way: Literal["forward", "backward"], directions: list[Arguments], threads: int) -> None:
        """`Call` in call.h lists a direction's arguments."""
        calls = (_Call * len(directions))(*(_Call(**_addressed(own)) for own in directions))
        _check(getattr(self._code, f"{way}_pass")(calls, len(directions), threads))

    def maxima(self, way: Literal["forward", "backward"], arguments: Arguments, threads: int) -> None:
        """`Maxima` in pooling.h lists the arguments."""
        _check(getattr(self._code, f"{way}_maxima")(_Maxima(**_addressed(arguments)), threads))


def _addressed(arguments: Arguments) -> dict[str, int | None]:
    return {name: own if own is None or isinstance(own, int) else own.data_ptr() for name, own in arguments.items()}


def _check(had_memory: bool) -> None:
    if not had_memory:
        raise MemoryError("the recurrent kernel ran out of memory")


def library_for(tensors: Sequence[Tensor], weights: Sequence[Tensor] = ()) -> Library | None:
    """The kernel, if these are plain float32 tensors on the CPU and nothing is tracing or transforming the call."""
    if (
        is_transformed()
        or not all(type(weight) is nn.Parameter for weight in weights)
        or not all(map(is_plain, tensors))
        or not all(tensor.is_cpu and tensor.dtype == torch.float32 for tensor in (*tensors, *weights))
        or not tensors[0].numel()
    ):
        return None
    if torch.is_autocast_enabled("cpu") and torch.get_autocast_dtype("cpu") == torch.bfloat16:
        return library(bfloat16=True) or library()
    return library()


def must_recompute(gradients: Iterable[Tensor | None]) -> bool:
    """Whether this backward pass is differentiated, batched or traced, which takes torch's own operations."""
    return torch.is_grad_enabled() or is_transformed() or not all(own is None or is_plain(own) for own in gradients)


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
