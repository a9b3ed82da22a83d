"""Sizes left unset, and their inference from samples."""

from abc import ABCMeta
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor, nn

Shape = tuple[Any, ...]

_inferring = ContextVar("inferring", default=False)


@contextmanager
def inferring(module: nn.Module) -> Iterator[None]:
    """In this context, a submodule with unset sizes takes them from its input. It runs in eval mode, with no grad."""
    modes = {part: part.training for part in module.modules()}
    token = _inferring.set(True)
    module.eval()
    try:
        with torch.no_grad():
            yield
    finally:
        _inferring.reset(token)
        for part, training in modes.items():  # Parents come first, and pass their mode to any new child.
            part.train(training)


def _require_inferring(layer: str, unset: str) -> None:
    """Raise outside `inferring`: an optimiser that already exists would miss weights made by an ordinary call."""
    if not _inferring.get():
        raise ValueError(f"{layer}: {unset} is not set. Give it, or call initialize(x, y) on the outermost layer.")


def expect_output(module: nn.Module, width: int) -> None:
    """Give a module the width of the sample output, which it uses if its output size is unset."""
    if expect := getattr(module, "_expect_output", None):
        expect(width)


def token_output_shape(module: nn.Module, token: Shape) -> Shape:
    """A plain module's output shape for one token of this shape. It runs on meta tensors, so nothing is computed.

    A token with no axes is an id.
    """
    tensors = {name: t.to("meta") for name, t in (*module.named_parameters(), *module.named_buffers())}
    dtype = next((t.dtype for t in tensors.values() if t.is_floating_point()), None)
    x = torch.empty(2, *token, device="meta", dtype=dtype if token else torch.long)
    return tuple(torch.func.functional_call(module, tensors, (x,)).shape[1:])


class _BuildsWhenSized(ABCMeta):
    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        module = super().__call__(*args, **kwargs)
        if module.is_built:
            module.build()
        return module


class Sized(nn.Module, metaclass=_BuildsWhenSized):
    """A module whose weights are made by `build`, as soon as its input and output widths are both known."""

    def __init__(self, input_size: int | None, output_size: int | None) -> None:
        super().__init__()
        for size in (input_size, output_size):
            if size is not None and (not isinstance(size, int) or size < 1):
                raise ValueError(f"{type(self).__name__}: expected sizes that are positive or None, got {size!r}")
        # Typed as they are once built, which is the only time that they are used.
        self.input_size: int = input_size  # type: ignore[assignment]
        self.output_size: int = output_size  # type: ignore[assignment]

    @property
    def is_built(self) -> bool:
        return None not in (self.input_size, self.output_size)

    def build(self) -> None:
        """Make the weights."""

    def _expect_output(self, width: int) -> None:
        if self.output_size is None:
            self.output_size = width
            if self.is_built:
                self.build()

    def _infer_input_size(self, x: Tensor, width: int) -> None:
        """Called with each input, which is `width` wide, to infer the input size if it is still unset."""
        if not self.is_built:
            _require_inferring(type(self).__name__, "its output size" if self.input_size else "its input size")
            if self.output_size is None:
                raise ValueError(f"{type(self).__name__}: its output size is not set, and no sample output shows it")
            self.input_size = width
            self.build()
            self.to(x)

    def extra_repr(self) -> str:
        return f"{self.input_size}, {self.output_size}"
