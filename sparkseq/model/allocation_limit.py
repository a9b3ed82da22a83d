"""A bound on what building a model may allocate, so that a wrong description of it costs little."""

import math
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from functools import cache
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

T = TypeVar("T")

# A constructor may make weights and then replace them, and some modules have no weights.
_TIMES_STORED, _SPARE_NUMBERS = 3, 1 << 22
_MODULES_EACH, _SPARE_MODULES = 10, 2_000
_FACTORIES = (torch.empty, torch.zeros, torch.ones, torch.rand, torch.randn, torch.full)


class Exceeded(Exception):
    """What is being built cannot be what the weights were saved from."""


def within(weights: Mapping[str, Tensor], inputs: int, build: Callable[[], T]) -> T:
    """What `build` makes, unless that has far more in it than a model with these weights and this many inputs."""
    _watch_modules()
    try:
        with _Allowance(weights, inputs) as allowance:
            built = build()
        if not allowance.has_withheld:
            return built
    except Exception as error:
        if isinstance(error, Exceeded) or not allowance.has_withheld:
            raise
    # The large tensor was no weight. A layer of the user's may well have such a table or mask.
    with _Allowance(weights, inputs, withholds=False):
        return build()


class _Allowance(TorchFunctionMode):
    """A tensor too large to be one of the weights is made with no memory, until it shows whether it is meant as one."""

    def __init__(self, weights: Mapping[str, Tensor], inputs: int, withholds: bool = True) -> None:
        super().__init__()
        self.numbers = _TIMES_STORED * sum(weight.numel() for weight in weights.values()) + _SPARE_NUMBERS
        self.modules = _MODULES_EACH * (len(weights) + inputs) + _SPARE_MODULES
        self._withholds = withholds
        self.has_withheld = False

    def __enter__(self) -> "_Allowance":
        self._token = _current.set(self)
        super().__enter__()  # type: ignore[no-untyped-call]
        return self

    def __exit__(self, *failure: Any) -> None:
        super().__exit__(*failure)  # type: ignore[no-untyped-call]
        _current.reset(self._token)

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if self._withholds and function in _FACTORIES and _numbers(args or (kwargs.get("size", ()),)) > self.numbers:
            kwargs = kwargs | {"device": "meta"}
            self.has_withheld = True
        return function(*args, **kwargs)


_current: ContextVar[_Allowance | None] = ContextVar("allowance", default=None)


def _numbers(arguments: tuple[Any, ...]) -> int:
    """A shape is given as one sequence, or as several numbers."""
    return math.prod(arguments[0] if isinstance(arguments[0], tuple | list) else arguments)


@cache
def _watch_modules() -> None:
    """These hooks are the whole process's, and removing one could break a loop over them in another thread."""
    nn.modules.module.register_module_module_registration_hook(_spend)
    nn.modules.module.register_module_parameter_registration_hook(_spend)


def _size(part: nn.Module | nn.Parameter | None) -> int:
    return part.numel() if isinstance(part, nn.Parameter) and not nn.parameter.is_lazy(part) else 0


def _spend(owner: nn.Module, name: str, part: nn.Module | nn.Parameter | None) -> None:
    if allowance := _current.get():
        if isinstance(part, nn.Module):
            allowance.modules -= 1
        allowance.numbers -= _size(part) - _size(owner._parameters.get(name))
        if min(allowance.modules, allowance.numbers) < 0:
            raise Exceeded
