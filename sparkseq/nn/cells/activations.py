"""Plain modules, which see tokens and not sequences, under names that a tree can use."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from sparkseq.errors import suggest
from sparkseq.nn.registry import register, register_as_is
from sparkseq.nn.sizes import Sized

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
    """A function as a module. It can be saved if it has a name here."""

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


@register("linear.v1")
class Linear(Sized):
    """An affine map of the last axis, either of whose sizes may be left to `initialize`."""

    def __init__(self, input_size: int | None = None, output_size: int | None = None) -> None:
        super().__init__(input_size, output_size)

    def build(self) -> None:
        self.weight = nn.Parameter(torch.empty(self.output_size, self.input_size))
        self.bias = nn.Parameter(torch.empty(self.output_size))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        for weight in self.parameters():
            nn.init.uniform_(weight, -(self.input_size**-0.5), self.input_size**-0.5)

    def forward(self, x: Tensor) -> Tensor:
        self._meet(x, x.shape[-1])
        if x.shape[-1] != self.input_size:
            raise ValueError(f"Linear: expected {self.input_size} features, got {x.shape[-1]}")
        return functional.linear(x, self.weight, self.bias)


def _reading(*names: str) -> Callable[[nn.Module], dict[str, Any]]:
    return lambda module: {n: module.bias is not None if n == "bias" else getattr(module, n) for n in names}


register_as_is("function.v1", Function, lambda module: {"function": module.name or module.function})
register_as_is("torch_linear.v1", nn.Linear, _reading("in_features", "out_features", "bias"))
register_as_is(
    "embedding.v1",
    nn.Embedding,
    _reading("num_embeddings", "embedding_dim", "padding_idx", "max_norm", "norm_type", "scale_grad_by_freq", "sparse"),
)
register_as_is("layer_norm.v1", nn.LayerNorm, _reading("normalized_shape", "eps", "elementwise_affine", "bias"))
register_as_is("torch_sequential.v1", nn.Sequential, lambda module: {"args": list(module)})
register_as_is("dropout.v1", nn.Dropout, _reading("p"))
register_as_is("relu.v1", nn.ReLU, _reading())
register_as_is("tanh.v1", nn.Tanh, _reading())
register_as_is("sigmoid.v1", nn.Sigmoid, _reading())
