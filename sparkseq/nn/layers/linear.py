"""A linear layer whose sizes can be inferred."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from sparkseq.nn.registry import register
from sparkseq.nn.sizes import Sized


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
        self._infer_input_size(x, x.shape[-1])
        if x.shape[-1] != self.input_size:
            raise ValueError(f"Linear: expected {self.input_size} features, got {x.shape[-1]}")
        return functional.linear(x, self.weight, self.bias)
