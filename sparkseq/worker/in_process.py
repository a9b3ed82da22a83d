"""A lone rank in its caller's process, which it leaves as it found it.

It trains in a thread of its own. Autograd's mode, autocast, the current GPU and the flushing of denormal numbers
belong to a thread, so the rank starts with them as a new process would, and the caller's are never touched.
"""

import ctypes
import os
import sys
import threading
import traceback
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager
from typing import Any

import torch

from sparkseq.distributed.rank_info import RankInfo
from sparkseq.worker import rank
from sparkseq.worker.launch_spec import LaunchSpec

_STOP_SECONDS, _START_SECONDS = 5, 0.01
_TORCH_STATE = threading.RLock()
"""torch has one random generator for the process, so those who seed it take turns."""


@contextmanager
def started_rank(launch_spec: LaunchSpec, threads: int) -> Iterator[Future[None]]:
    """Leaving early, as by Ctrl-C, interrupts the rank, and waits for it to stop."""
    outcome: Future[None] = Future()

    def train() -> None:
        try:
            rank.train(launch_spec, RankInfo.in_process(threads))
        except BaseException as error:
            outcome.set_exception(error)
        else:
            outcome.set_result(None)

    thread = threading.Thread(target=train, name="sparkseq-rank", daemon=True)
    try:
        thread.start()
        yield outcome
    finally:
        while thread.is_alive():  # An interrupt that lands in a finaliser is lost, so it is repeated.
            if _is_starting_a_thread(thread):
                thread.join(_START_SECONDS)
                continue
            if not outcome.done():
                _interrupt(thread)
            thread.join(_STOP_SECONDS)


def _is_starting_a_thread(thread: threading.Thread) -> bool:
    """In Python 3.11, a thread has its maker's id until it runs. An interrupt would end it, and hang its maker."""
    frame = sys._current_frames().get(thread.ident or 0)
    return bool(frame) and any(own.f_code is threading.Thread.start.__code__ for own, _ in traceback.walk_stack(frame))


@contextmanager
def own_torch_state(may_use_gpu: bool) -> Iterator[None]:
    """Start from torch's defaults, and afterwards put back what training changes for the whole process."""
    deterministic: Any = torch.utils.deterministic
    gpus = [0] if may_use_gpu and torch.cuda.is_available() else []
    with _TORCH_STATE, torch.random.fork_rng(gpus), torch.device("cpu"), ExitStack() as stack:
        stack.callback(torch.set_default_dtype, torch.get_default_dtype())
        stack.callback(torch.set_deterministic_debug_mode, torch.get_deterministic_debug_mode())
        stack.callback(setattr, torch.backends.cudnn, "deterministic", torch.backends.cudnn.deterministic)
        stack.callback(setattr, deterministic, "fill_uninitialized_memory", deterministic.fill_uninitialized_memory)
        if "CUBLAS_WORKSPACE_CONFIG" not in os.environ:
            stack.callback(os.environ.pop, "CUBLAS_WORKSPACE_CONFIG", None)
        torch.set_default_dtype(torch.float32)
        yield


def _interrupt(thread: threading.Thread) -> None:
    """Raise `SystemExit` in it at its next line of Python, as a signal would in the main thread."""
    assert thread.ident
    ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(thread.ident), ctypes.py_object(SystemExit))
