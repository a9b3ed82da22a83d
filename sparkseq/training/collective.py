"""All that training asks of a backend: a sum across the ranks."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar

import torch
from torch import Tensor

from sparkseq.errors import PeerError
from sparkseq.training.place import Place


class Collective(ABC):
    name: ClassVar[str]

    def __init__(self, place: Place, device: torch.device) -> None:
        self.rank, self.size, self.device = place.rank, place.size, device
        self.on_sum: Callable[[int], None] = lambda begun: None
        self._begun = 0

    def sum(self, tensor: Tensor) -> Tensor:
        """Replace a contiguous tensor with its sum over the ranks, which is the same on all to the last bit."""
        self._begun += 1
        self.on_sum(self._begun)
        try:
            if self.size > 1 and tensor.device == self.device:
                self._sum(tensor)
            elif self.size > 1:  # NCCL sums only what is on the GPU.
                self._sum(moved := tensor.to(self.device))
                tensor.copy_(moved)
        except RuntimeError as error:
            raise PeerError(f"rank {self.rank} lost another rank: {error}") from error
        return tensor

    def differentiable_sum(self, tensor: Tensor) -> Tensor:
        """A new tensor with the sum. Every rank must take part in its backward pass too."""
        return _Sum.apply(tensor, self)  # type: ignore[no-untyped-call]

    def broadcast(self, tensor: Tensor) -> Tensor:
        """Replace a tensor with rank 0's."""
        return self.sum(tensor.zero_() if self.rank else tensor)

    @abstractmethod
    def _sum(self, tensor: Tensor) -> None: ...

    @abstractmethod
    def close(self) -> None: ...


class _Sum(torch.autograd.Function):
    """Every rank's loss depends on the sum, so each addend's gradient is the sum of the ranks' gradients."""

    @staticmethod
    def forward(ctx: Any, tensor: Tensor, collective: Collective) -> Tensor:
        ctx.collective = collective
        return collective.sum(tensor.clone(memory_format=torch.contiguous_format))

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return ctx.collective.differentiable_sum(gradient), None
