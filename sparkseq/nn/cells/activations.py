"""Activation functions by name, and any function as a module."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from sparkseq.errors import suggest
from sparkseq.nn.registry import register_as_is

FunctionLike = str | Callable[..., Any]


def hard_sigmoid(x: Tensor) -> Tensor:
    """0.2x + 0.5, clipped to [0, 1]. torch's own has a slope of 1/6."""
    return (0.2 * x + 0.5).clamp(0, 1)


def identity(x: Tensor) -> Tensor:
    return x


_FUNCTIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "tanh": torch.tanh,
    "sigmoid": torch.sigmoid,
    "relu": torch.relu,
    "hard_sigmoid": hard_sigmoid,
    "identity": identity,
}
_NAMES = {function: name for name, function in _FUNCTIONS.items()}
_NAMES |= {functional.tanh: "tanh", functional.sigmoid: "sigmoid", functional.relu: "relu"}


class Function(nn.Module):
    """A function as a module. It can be saved only if `_FUNCTIONS` has a name for it."""

    def __init__(self, function: FunctionLike) -> None:
        super().__init__()
        if isinstance(function, str) and function not in _FUNCTIONS:
            raise ValueError(f'unknown function "{function}".\n{suggest(function, _FUNCTIONS, "The functions")}')
        self.function = _FUNCTIONS[function] if isinstance(function, str) else function
        self.name = _NAMES.get(self.function)

    def forward(self, *x: Tensor) -> Any:
        return self.function(*x)

    def _get_name(self) -> str:
        return self.name or getattr(self.function, "__name__", "Function")


def as_module(function: FunctionLike) -> nn.Module:
    return function if isinstance(function, nn.Module) else Function(function)


def is_function(module: nn.Module, name: str) -> bool:
    return isinstance(module, Function) and module.name == name


register_as_is("function.v1", Function, lambda module: {"function": module.name or module.function})
