"""The contract that every layer keeps."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor, nn

from sparkseq.nn.layouts import Sequences, as_padded
from sparkseq.nn.sizes import Shape, expect_output, inferring
from sparkseq.nn.state import State, map_state


class Times(NamedTuple):
    """The seconds spent in the forward and backward passes."""

    forward: float
    backward: float


class Layer(nn.Module, ABC):
    """`output, state = layer(x, state=None)`, where the output has the layout of `x` and padding changes nothing."""

    @abstractmethod
    def forward(self, x: Any, state: State = None) -> tuple[Any, State]: ...

    @property
    def name(self) -> str:
        return type(self).__name__

    @property
    def looks_ahead(self) -> bool:
        """Whether an output depends on later tokens."""
        return any(layer.looks_ahead for layer in self._nearest_layers())

    def step(self, x: Any, state: State = None) -> tuple[Any, State]:
        """Advance by one time step. `x` has a token for each sequence, and no time axis."""
        if self.looks_ahead:
            raise TypeError(f"{self.name}: expected one direction to step in, got a layer that reads in both")
        output, state = self(map_state(lambda token: token.unsqueeze(1), x), state)
        return map_state(lambda tokens: tokens.squeeze(1), output), state

    def shapes(self, shape: Shape) -> tuple[Shape, Any]:
        """The shapes of the output and of the state for a padded input of this shape, without running."""
        raise NotImplementedError(f"{self.name} does not report its shapes")

    def state_widths(self) -> Any:
        """The state's structure, with each tensor replaced by its width (its second axis)."""
        raise NotImplementedError(f"{self.name} does not report its state's widths")

    def initialize(self, x: Sequences, y: Sequences | None = None) -> Self:
        """Infer the sizes left unset, from a sample input and, for the last width, a sample output."""
        initialize(self, (x,), y)
        return self

    def penalty(self) -> Tensor:
        """The L1 and L2 penalties of all the layers in this one. Add it to a batch's loss, once."""
        return sum((layer.penalty() for layer in self._nearest_layers()), torch.zeros(()))

    def times(self) -> Times:
        """The time spent in the recurrent layers in this one, since they were made or reset."""
        each = [layer.times() for layer in self._nearest_layers()]
        return Times(sum(t.forward for t in each), sum(t.backward for t in each))

    def reset_times(self) -> None:
        for layer in self._nearest_layers():
            layer.reset_times()

    def reset_parameters(self) -> None:
        """Initialise all the weights again."""
        for child in self.children():
            _reset(child)

    def _nearest_layers(self) -> list["Layer"]:
        return [layer for child in self.children() for layer in _layers_in(child)]


def initialize(module: nn.Module, inputs: tuple[Any, ...], y: Sequences | None) -> None:
    name = type(module).__name__
    width = None
    if y is not None:
        width = _width(y, name)
        expect_output(module, width)
    with inferring(module):
        output, _ = module(*inputs)
    if width is not None and _width(output, name) != width:
        raise ValueError(f"{name}: expected an output as wide as the sample's {width}, got {_width(output, name)}")


def _width(sequences: Sequences, name: str) -> int:
    values = as_padded(sequences, name)[0].values
    if values.dim() < 3:
        raise ValueError(f"{name}: expected a sample output of (batch, time, features), got {tuple(values.shape)}")
    return values.shape[2]


def _layers_in(module: nn.Module) -> list[Layer]:
    if isinstance(module, Layer):
        return [module]
    return [layer for child in module.children() for layer in _layers_in(child)]


def _reset(module: nn.Module) -> None:
    if reset := getattr(module, "reset_parameters", None):
        reset()
    else:
        for child in module.children():
            _reset(child)
