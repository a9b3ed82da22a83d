"""The time that one layer takes, forward and backward."""

import time
from collections.abc import Iterable
from dataclasses import dataclass

import torch
from torch import Tensor

from sparkseq.nn.state import State, leaves, map_state
from sparkseq.nn.transforms import is_transformed


@dataclass
class Clock:
    forward: float = 0.0
    backward: float = 0.0


class Lap:
    """Times one call, unless torch is tracing or transforming it.

    Autograd runs a graph's nodes in the reverse of the order that made them. So a layer's backward pass begins
    at the first of its results to get a gradient, and ends at a node made before all its others: here, a zero
    that is added to the initial state.
    """

    def __init__(self, clock: Clock) -> None:
        self._clock, self._began = clock, None if is_transformed() else time.perf_counter()
        self._backward_began: float | None = None

    def open(self, state: State, sources: Iterable[Tensor]) -> State:
        """`state`, marked. The mark hangs from the smallest of `sources` that takes a gradient."""
        if self._began is None or not torch.is_grad_enabled():
            return state
        anchor = min((source for source in sources if source.requires_grad), key=Tensor.numel, default=None)
        if anchor is None:
            return state
        zero = anchor.flatten()[:0].sum()
        zero.register_hook(self._end_backward)
        return map_state(lambda part: part + zero if part.is_floating_point() else part, state)

    def close(self, results: State) -> None:
        if self._began is None:
            return
        for result in leaves(results):
            if result.grad_fn:
                result.register_hook(self._begin_backward)
        self._clock.forward += time.perf_counter() - self._began

    def _begin_backward(self, gradient: Tensor) -> None:
        self._backward_began = self._backward_began or time.perf_counter()

    def _end_backward(self, gradient: Tensor) -> None:
        if self._backward_began:
            self._clock.backward += time.perf_counter() - self._backward_began
        self._backward_began = None
