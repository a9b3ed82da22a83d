"""How a GPU multiplies float32 numbers. torch has only settings for the whole process, so they are put back."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from threading import RLock
from typing import Any

import torch

_SETTINGS = RLock()
"""Without it, one thread would put them back while another still computes."""


@contextmanager
def gpu_arithmetic(device: torch.device, mixed: bool = False) -> Iterator[None]:
    """No TF32, whose ten bits would let a row's answer depend on its batch.

    With `mixed`, cuDNN does take it: that is its recurrent kernels' one way to tensor cores with a float32 state.
    The backward pass reads the setting anew, so it belongs inside too.
    """
    if device.type == "cpu":
        yield
        return
    cudnn: Any = torch.backends.cudnn
    with _SETTINGS, ExitStack() as stack:
        # `cudnn` is the others' default, so they are touched only if they have a value of their own: torch's initial
        # one cannot be set again. A "tf32" of their own shows only against "ieee", so that always comes first.
        for precision in ["ieee", "tf32"] if mixed else ["ieee"]:
            for operations in (cudnn, cudnn.conv, cudnn.rnn):
                stack.enter_context(_set(operations, precision))
            stack.enter_context(_set(torch.backends.cuda.matmul, "ieee"))
        yield


@contextmanager
def _set(operations: Any, precision: str) -> Iterator[None]:
    before = operations.fp32_precision
    if before == precision:
        yield
        return
    operations.fp32_precision = precision
    try:
        yield
    finally:
        operations.fp32_precision = "none"  # If `before` was inherited, it must be so again.
        if operations.fp32_precision != before:
            operations.fp32_precision = before
