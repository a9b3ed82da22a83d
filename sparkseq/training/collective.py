"""All that training asks of a backend: a sum across the ranks."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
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
        return self.begin_sum(tensor)()

    def begin_sum(self, tensor: Tensor) -> Callable[[], Tensor]:
        """`sum`, in the background. The result waits for it. Sums that overlap must differ in their type of number,
        since Horovod would join them or not by when they arrive, and that changes the order of the additions.
        """
        self._begun += 1
        self.on_sum(self._begun)
        if self.size == 1:
            return lambda: tensor
        moved = tensor.to(self.device)  # NCCL sums only what is on the GPU.
        with self._among_peers():
            wait = self._begin(moved)

        def finish() -> Tensor:
            with self._among_peers():
                wait()
            return tensor if moved is tensor else tensor.copy_(moved)

        return finish

    @contextmanager
    def _among_peers(self) -> Iterator[None]:
        try:
            yield
        except RuntimeError as error:
            raise PeerError(f"rank {self.rank} lost another rank: {error}") from error

    def differentiable_sum(self, tensor: Tensor) -> Tensor:
        """A new tensor with the sum. Every rank must take part in its backward pass too."""
        return _Sum.apply(tensor, self)  # type: ignore[no-untyped-call]

    def broadcast(self, tensor: Tensor) -> Tensor:
        """Replace a tensor with rank 0's."""
        return self.sum(tensor.zero_() if self.rank else tensor)

    @abstractmethod
    def _begin(self, tensor: Tensor) -> Callable[[], object]: ...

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
