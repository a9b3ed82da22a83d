"""From a rank's loss to an update that is the same on all ranks."""

import math
from collections.abc import Callable

import torch
from torch import Tensor, nn

from sparkseq.config.schema import TrainConfig
from sparkseq.dataset.batch import Batch
from sparkseq.distributed.collective import Collective
from sparkseq.nn.layers.embedding import EmbeddingTable
from sparkseq.nn.transfer import send
from sparkseq.training.sparse_gradients import SparseGradients
from sparkseq.training.stopwatch import Stopwatch
from sparkseq.training.update_rules import RULES, Weights

_WARM_UP = 0.1
_GRAIN = 1 << 14
"""The touched rows are summed in multiples of this many numbers. Horovod is quicker with a size that it has seen."""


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
    """Lays all gradients end to end, so that a step sums one buffer, whose layout follows from the step alone.

    A parameter that a rank did not use, or a rank with nothing to do, adds zeros to it. With `train.sparse`, a table
    has only its touched rows there, and the rest of it, with all that the rule keeps for them, stays as it is.
    """

    def __init__(self, network: nn.Module, config: TrainConfig, total_steps: int, collective: Collective) -> None:
        self._config, self._total_steps, self._collective = config, total_steps, collective
        self._rule, self.stopwatch = RULES[config.optimizer], Stopwatch()
        parameters: list[Tensor] = [parameter for parameter in network.parameters() if parameter.requires_grad]
        self._kept = {parameter: self._rule.start(parameter) for parameter in parameters}
        tables = [part for part in network.modules() if config.sparse and isinstance(part, EmbeddingTable)]
        self._sparse = SparseGradients(tables, collective)
        sparse = set(self._sparse.parameters)
        whole = [parameter for parameter in parameters if parameter not in sparse]
        sizes = [parameter.numel() for parameter in whole]
        self._buffer = parameters[0].new_empty(sum(map(Tensor.numel, parameters)) + _GRAIN + 3)
        self._dense = self._buffer[: sum(sizes)]
        self._whole = []
        for parameter, gradient in zip(whole, self._dense.split(sizes), strict=True):
            parameter.grad = gradient.view_as(parameter)
            self._whole.append(Weights(parameter, parameter.grad, self._kept[parameter]))

    def rate(self, step: int) -> float:
        """Taken at the middle of the step, so that it is never zero."""
        return self._config.lr * SCHEDULES[self._config.schedule]((step + 0.5) / self._total_steps)

    def step(self, loss: Tensor, batch: Batch, step: int) -> Tensor:
        """Update from the sum of the ranks' losses, without waiting for the device.

        Returns that sum, the global batch's sequences and tokens, and the norm of the gradient.
        """
        lap, union = self.stopwatch.lap, self._sparse.agree()
        lap("exchange")
        self._dense.zero_()
        loss.backward()
        lap("backward")
        with torch.no_grad():
            rows = self._sparse.lay_out(union(), self._buffer[len(self._dense) :])
            size = sum(gradient.numel() for _, gradient in rows)
            summed = self._buffer[: len(self._dense) + size + -size % _GRAIN + 3]
            summed[len(self._dense) + size :] = 0
            # The step's loss and its counts of sequences and tokens ride along at the end.
            counts = send(torch.tensor([batch.sequences, batch.tokens], dtype=loss.dtype), loss.device)
            summed[-3:] = torch.cat([loss[None], counts])
            wait = self._collective.begin_sum(summed)
            parts, copies = self._copy_out(rows)
            wait()
            lap("exchange")
            norm = self._clip(summed[:-3])
            self._rule.apply(self._whole + parts, self.rate(step), self._config.weight_decay)
            for whole, ids, part in copies:
                whole.index_copy_(0, ids, part)
            return torch.cat([summed[-3:], norm[None]])

    def _clip(self, gradient: Tensor) -> Tensor:
        """Returns the norm from before."""
        norm = torch.linalg.vector_norm(gradient)
        if (most := self._config.clip_norm) and not (norm.is_cpu and norm <= most):
            gradient.mul_((most / norm).clamp(max=1))
        if most := self._config.clip_value:
            gradient.clamp_(-most, most)
        return norm

    def _copy_out(self, rows: list[tuple[Tensor, Tensor]]) -> tuple[list[Weights], list[tuple[Tensor, Tensor, Tensor]]]:
        """The touched rows as weights like any others, and where each copy goes back to."""
        copies = []

        def take(whole: Tensor, ids: Tensor) -> Tensor:
            if not whole.dim():  # The count of steps is the whole table's.
                return whole
            copies.append((whole, ids, part := whole.index_select(0, ids)))
            return part

        parts = [
            Weights(take(table, ids), gradient, {name: take(kept, ids) for name, kept in self._kept[table].items()})
            for table, (ids, gradient) in zip(self._sparse.parameters, rows, strict=True)
        ]
        return parts, copies

    def tensors(self) -> dict[str, Tensor]:
        return {name: kept.cpu() for name, kept in self._named().items()}

    def restore(self, tensors: dict[str, Tensor]) -> None:
        for name, kept in self._named().items():
            kept.copy_(tensors[name])

    def _named(self) -> dict[str, Tensor]:
        return {f"{index}/{name}": kept for index, own in enumerate(self._kept.values()) for name, kept in own.items()}
