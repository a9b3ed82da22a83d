"""From a rank's loss to an update that is the same on all ranks."""

import math
from collections.abc import Callable

import torch
from torch import Tensor, nn

from sparkseq.config.schema import TrainConfig
from sparkseq.dataset.batch import Batch
from sparkseq.nn.transfer import send
from sparkseq.training.collective import Collective
from sparkseq.training.update_rules import RULES

_WARM_UP = 0.1


def _cosine(done: float) -> float:
    return (1 + math.cos(math.pi * done)) / 2


SCHEDULES: dict[str, Callable[[float], float]] = {
    "one_cycle": lambda done: done / _WARM_UP if done < _WARM_UP else _cosine((done - _WARM_UP) / (1 - _WARM_UP)),
    "cosine": _cosine,
    "linear": lambda done: 1 - done,
    "constant": lambda done: 1.0,
}
"""The share of the highest rate, given the share of the run that is done."""


class Optimizer:
    """Keeps all gradients in one flat buffer, so a step costs one collective with a fixed layout.

    A parameter that a rank did not use, or a rank with nothing to do, adds zeros to it.
    """

    def __init__(self, network: nn.Module, config: TrainConfig, total_steps: int, collective: Collective) -> None:
        self._config, self._total_steps, self._collective = config, total_steps, collective
        parameters: list[Tensor] = [parameter for parameter in network.parameters() if parameter.requires_grad]
        sizes = [parameter.numel() for parameter in parameters]
        # The step's loss and its counts of sequences and tokens ride along at the end.
        self._buffer = parameters[0].new_zeros(sum(sizes) + 3)
        self._gradient = self._buffer[:-3]
        for parameter, gradient in zip(parameters, self._gradient.split(sizes), strict=True):
            parameter.grad = gradient.view_as(parameter)
        self._parameters, self._rule = parameters, RULES[config.optimizer]
        self._kept = list(map(self._rule.start, parameters))

    def rate(self, step: int) -> float:
        """Taken at the middle of the step, so that it is never zero."""
        return self._config.lr * SCHEDULES[self._config.schedule]((step + 0.5) / self._total_steps)

    def step(self, loss: Tensor, batch: Batch, step: int) -> Tensor:
        """Update from the sum of the ranks' losses, without waiting for the device.

        Returns that sum, the global batch's sequences and tokens, and the norm of the gradient.
        """
        self._buffer.zero_()
        loss.backward()
        counts = send(torch.tensor([batch.sequences, batch.tokens], dtype=loss.dtype), loss.device)
        self._buffer[-3:] = torch.cat([loss.detach()[None], counts])
        self._collective.sum(self._buffer)
        norm = torch.linalg.vector_norm(self._gradient)
        if (most := self._config.clip_norm) and not (norm.is_cpu and norm <= most):
            self._gradient.mul_((most / norm).clamp(max=1))
        if most := self._config.clip_value:
            self._gradient.clamp_(-most, most)
        with torch.no_grad():
            self._rule.apply(self._parameters, self._kept, self.rate(step), self._config.weight_decay)
        return torch.cat([self._buffer[-3:], norm[None]])

    def tensors(self) -> dict[str, Tensor]:
        return {name: kept.cpu() for name, kept in self._named().items()}

    def restore(self, tensors: dict[str, Tensor]) -> None:
        for name, kept in self._named().items():
            kept.copy_(tensors[name])

    def _named(self) -> dict[str, Tensor]:
        return {f"{index}/{name}": kept for index, own in enumerate(self._kept) for name, kept in own.items()}
