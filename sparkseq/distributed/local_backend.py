"""The backend of a rank that has nobody to talk to. It opens no port, and leaves nothing behind in its process."""

from collections.abc import Callable

from torch import Tensor

from sparkseq.distributed.collective import Collective


class LocalCollective(Collective):
    name = "local"

    def _begin(self, tensor: Tensor) -> Callable[[], object]:
        return lambda: tensor

    def close(self) -> None:
        pass
