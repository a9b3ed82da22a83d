"""All that training asks of a backend: a sum across the ranks."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, ClassVar

import torch
from torch import Tensor

from sparkseq.distributed.milestones import Milestones
from sparkseq.distributed.rank_info import RankInfo
from sparkseq.errors import PeerError, SparkseqError


class Collective(ABC):
    name: ClassVar[str]

    def __init__(self, rank_info: RankInfo, device: torch.device) -> None:
        self.rank, self.size, self.device = rank_info.rank, rank_info.size, device
        self.milestones: Milestones | None = None
        """From the end of set-up on."""

    def sum(self, tensor: Tensor) -> Tensor:
        """Replace a contiguous tensor with its sum over the ranks, which is the same on all to the last bit."""
        return self.begin_sum(tensor)()

    def begin_sum(self, tensor: Tensor) -> Callable[[], Tensor]:
        """`sum`, in the background. The result waits for it. Sums that overlap must differ in their type of number,
        since Horovod would join them or not by when they arrive, and that changes the order of the additions.
        """
        if self.device.type != "cpu":  # A lone GPU takes this path too, so that one is enough to test it.
            return self._queue(tensor)
        if self.size == 1:
            return lambda: tensor
        with self._among_peers():
            wait = self._begin(tensor)

        def finish() -> Tensor:
            with self._among_peers():
                wait()
            return tensor

        return finish

    def _queue(self, tensor: Tensor) -> Callable[[], Tensor]:
        """The GPU waits for the sum, and the host goes on. Horovod's thread makes torch's stream wait whenever it gets
        to it, so only if that is awaited at once does the stream wait between the two milestones.
        """
        moved = tensor.to(self.device)  # NCCL sums only what is on the GPU.
        with self._among_peers():
            self._begin(moved)()
        return lambda: tensor if moved is tensor else tensor.copy_(moved)

    @contextmanager
    def _among_peers(self) -> Iterator[None]:
        if not self.milestones:  # In set-up, an error is more likely the backend's own.
            yield
            return
        self._add_milestone(self.milestones)
        try:
            yield
        except RuntimeError as error:
            raise PeerError(f"rank {self.rank} lost another rank: {error}") from error
        self._add_milestone(self.milestones)

    def _add_milestone(self, milestones: Milestones) -> None:
        if self.device.type == "cuda":
            milestones.add(partial(_is_passed, torch.cuda.current_stream(self.device).record_event(), self.device))
        else:
            milestones.add()

    def differentiable_sum(self, tensor: Tensor) -> Tensor:
        """A new tensor with the sum. Every rank must take part in its backward pass too."""
        if self.size == 1:  # Batch normalisation asks at every time step, which is too often to call a backend in vain.
            return tensor.clone(memory_format=torch.contiguous_format)
        return _Sum.apply(tensor, self)  # type: ignore[no-untyped-call]

    def broadcast(self, tensor: Tensor) -> Tensor:
        """Replace a tensor with rank 0's."""
        return self.sum(tensor.zero_() if self.rank else tensor)

    def check_sum(self, size: int) -> None:
        """Sum `size` numbers that differ by rank and by position, and wait for the device to get the right answer."""
        pattern = torch.arange(size, dtype=torch.int32, device=self.device).remainder_(7).add_(1).float()
        if not self.sum(pattern + self.rank).equal(pattern * self.size + sum(range(self.size))):
            raise SparkseqError(f"a sum of {size:,} number(s) over {self.size} rank(s) came out wrong.")

    def leave(self) -> None:
        """No rank leaves, which would end the backend, until all are done."""
        self.sum(torch.zeros(1))
        with self._among_peers():
            self.close()

    @abstractmethod
    def _begin(self, tensor: Tensor) -> Callable[[], object]: ...

    @abstractmethod
    def close(self) -> None: ...


def _is_passed(event: torch.cuda.Event, device: torch.device) -> bool:
    try:
        torch.cuda.set_device(device)  # The heartbeat's thread would otherwise take memory on GPU 0.
        return event.query()
    except RuntimeError:  # The thread that trains meets the same error, and reports it.
        return False


class _Sum(torch.autograd.Function):
    """Every rank's loss depends on the sum, so each addend's gradient is the sum of the ranks' gradients."""

    @staticmethod
    def forward(ctx: Any, tensor: Tensor, collective: Collective) -> Tensor:
        ctx.collective = collective
        return collective.sum(tensor.clone(memory_format=torch.contiguous_format))

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return ctx.collective.differentiable_sum(gradient), None
