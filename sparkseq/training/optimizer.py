"""The optimiser: its state, and the update of the weights from their summed gradients."""

from collections.abc import Iterable
from typing import NamedTuple

import torch
from torch import Tensor

from sparkseq.training.gradients import Gradients
from sparkseq.training.sparse_gradients import RowGradient
from sparkseq.training.update_rules import UPDATE_RULES, Weights


class GatheredRows(NamedTuple):
    """A copy of some rows of a parameter, and of the optimiser's state for them."""

    parameter: Tensor
    ids: Tensor
    weights: Weights


class Optimizer:
    """A sparse table is updated only at the rows that the step read. Its other rows, and their state, stay the same."""

    def __init__(self, gradients: Gradients, name: str, weight_decay: float, undecayed: Iterable[Tensor] = ()) -> None:
        self._rule = UPDATE_RULES[name]
        self._weight_decay = weight_decay
        self._state = {parameter: self._rule.initial_state(parameter) for parameter in gradients.parameters}
        dense = {own: Weights(own, gradient, self._state[own]) for own, gradient in gradients.dense.items()}
        self._undecayed = [dense.pop(parameter) for parameter in undecayed if parameter in dense]
        self._dense = list(dense.values())

    def gather_rows(self, gradients: list[RowGradient]) -> list[GatheredRows]:
        """Copy out the rows to update. It reads no gradient's values, so it can run while those are being summed."""
        gathered = []
        for parameter, ids, gradient in gradients:
            values = parameter.detach().index_select(0, ids)
            state = {
                name: tensor if name == "step" else tensor.index_select(0, ids)  # A table has one count of steps.
                for name, tensor in self._state[parameter].items()
            }
            gathered.append(GatheredRows(parameter, ids, Weights(values, gradient, state)))
        return gathered

    @torch.no_grad()
    def step(self, lr: float, sparse_rows: list[GatheredRows]) -> None:
        """Update the dense parameters and these rows, without waiting for the device."""
        self._rule.apply(self._dense + [rows.weights for rows in sparse_rows], lr, self._weight_decay)
        if self._undecayed:
            self._rule.apply(self._undecayed, lr, 0.0)
        for rows in sparse_rows:
            self._scatter(rows)

    def _scatter(self, rows: GatheredRows) -> None:
        rows.parameter.index_copy_(0, rows.ids, rows.weights.values)
        for name, tensor in self._state[rows.parameter].items():
            if name != "step":
                tensor.index_copy_(0, rows.ids, rows.weights.state[name])

    def state_dict(self) -> dict[str, Tensor]:
        """On the CPU, under names such as `3/exp_avg`, where 3 is the parameter's index."""
        return {name: tensor.cpu() for name, tensor in self._named_state().items()}

    def load_state_dict(self, tensors: dict[str, Tensor]) -> None:
        for name, tensor in self._named_state().items():
            tensor.copy_(tensors[name])

    def _named_state(self) -> dict[str, Tensor]:
        return {
            f"{index}/{name}": tensor
            for index, state in enumerate(self._state.values())
            for name, tensor in state.items()
        }
