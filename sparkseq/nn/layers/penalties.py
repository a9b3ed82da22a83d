"""L1 and L2 penalties on a cell's weights."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

Penalties = Mapping[str, Mapping[str, float]]
"""As in `{"input": {"l1": 0.01}, "recurrent": {"l2": 0.001}, "bias": {}}`."""

_GROUPS = ("input", "recurrent", "bias")
_POWERS = {"l1": 1, "l2": 2}


def check_penalties(penalties: Penalties, layer: str) -> None:
    def is_valid(rates: object) -> bool:
        return isinstance(rates, Mapping) and all(norm in _POWERS and rate >= 0 for norm, rate in rates.items())

    if not (isinstance(penalties, Mapping) and all(g in _GROUPS and is_valid(r) for g, r in penalties.items())):
        raise ValueError(
            f"{layer}: expected penalties as {{input, recurrent or bias: {{l1 or l2: a rate}}}}, got {penalties}"
        )


def penalty_of(cell: nn.Module, penalties: Penalties) -> Tensor:
    """l1 Σ|w| + l2 Σw². A name with `bias` in it is a bias, one with `_ih` an input weight, and any other recurrent."""
    total = torch.zeros(())
    for name, weight in cell.named_parameters():
        for norm, rate in penalties.get(_group_of(name), {}).items():
            total = total + rate * weight.abs().pow(_POWERS[norm]).sum()
    return total


def _group_of(name: str) -> str:
    if "bias" in name:
        return "bias"
    return "input" if "_ih" in name else "recurrent"
