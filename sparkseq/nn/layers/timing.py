"""The time that one layer takes, forward and backward."""

import time
from collections.abc import Iterable
from dataclasses import dataclass

import torch
from torch import Tensor

from sparkseq.nn.state import State, leaves, map_state
from sparkseq.nn.transforms import is_transformed


@dataclass
class TimeTotals:
    """The seconds that a layer has spent in each pass."""

    forward: float = 0.0
    backward: float = 0.0
    is_wanted: bool = True
    """Whether calls by torch's operations are timed. The kernel's always are, since that costs nothing."""


class CallTimer:
    """Times one call by torch's operations, unless torch is tracing or transforming it.

    Autograd runs a graph's nodes in the reverse of the order that made them. So a layer's backward pass begins
    at the first of its results to get a gradient, and ends at a node made before all its others: here, a zero
    that is added to the initial state.
    """

    def __init__(self, totals: TimeTotals) -> None:
        self._totals = totals
        self._started = time.perf_counter() if totals.is_wanted and not is_transformed() else None
        self._backward_started: float | None = None

    def start(self, state: State, sources: Iterable[Tensor]) -> State:
        """`state` plus the zero marker. The marker is computed from the smallest of `sources` that requires grad."""
        if self._started is None or not torch.is_grad_enabled():
            return state
        anchor = min((source for source in sources if source.requires_grad), key=Tensor.numel, default=None)
        if anchor is None:
            return state
        zero = anchor.flatten()[:0].sum()
        zero.register_hook(self._stop_backward)
        return map_state(lambda part: part + zero if part.is_floating_point() else part, state)

    def stop(self, results: tuple[Tensor, State]) -> None:
        if self._started is None:
            return
        for result in leaves(results):
            if result.grad_fn:
                result.register_hook(self._start_backward)
        self._totals.forward += time.perf_counter() - self._started

    def _start_backward(self, gradient: Tensor) -> None:
        if not self._backward_started:
            self._backward_started = time.perf_counter()

    def _stop_backward(self, gradient: Tensor) -> None:
        if self._backward_started:
            self._totals.backward += time.perf_counter() - self._backward_started
        self._backward_started = None
