"""All that training asks of a backend: a sum across the ranks."""

from abc import ABC, abstractmethod
from typing import ClassVar

from torch import Tensor

from sparkseq.errors import PeerError
from sparkseq.training.place import Place


class Collective(ABC):
    name: ClassVar[str]

    def __init__(self, place: Place) -> None:
        self.rank, self.size = place.rank, place.size

    def sum(self, tensor: Tensor) -> Tensor:
        """Replace a contiguous tensor with its sum over the ranks, which is the same on all to the last bit."""
        try:
            if self.size > 1:
                self._sum(tensor)
        except RuntimeError as error:
            raise PeerError(f"rank {self.rank} lost another rank: {error}") from error
        return tensor

    def broadcast(self, tensor: Tensor) -> Tensor:
        """Replace a tensor with rank 0's."""
        return self.sum(tensor.zero_() if self.rank else tensor)

    @abstractmethod
    def _sum(self, tensor: Tensor) -> None: ...

    @abstractmethod
    def close(self) -> None: ...
