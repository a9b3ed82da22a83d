"""The optimisers, as torch's own functions.

Its optimiser classes call the same functions, but first import its compiler, which doubles the time that a rank takes
to start.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from torch import Tensor
from torch.optim.adagrad import adagrad
from torch.optim.adam import adam
from torch.optim.rmsprop import rmsprop
from torch.optim.sgd import sgd

# Adaptive optimisers divide by a gradient's size. A larger epsilon than torch's keeps them from blowing a
# gradient that is only rounding error, and so depends on the workers, up into a full step.
_EPSILON = 1e-6


class Weights(NamedTuple):
    values: Tensor
    gradient: Tensor
    kept: dict[str, Tensor]
    """What the rule keeps for them."""


@dataclass(frozen=True)
class Rule:
    update: Callable[..., Any]
    arguments: dict[str, str]
    """For each tensor that it keeps of a parameter: its name in a checkpoint, and the argument that takes them."""
    is_fused: bool = False

    def start(self, parameter: Tensor) -> dict[str, Tensor]:
        """Only a fused rule counts its steps on the device. Another would have to wait to read them."""
        step = parameter.new_zeros((), device=None if self.is_fused else "cpu")
        return {name: step if name == "step" else parameter.new_zeros(parameter.shape) for name in self.arguments}

    def apply(self, weights: list[Weights], lr: float, weight_decay: float) -> None:
        values, gradients, kept = map(list, zip(*weights, strict=True))
        lists = {argument: [own[name] for own in kept] for name, argument in self.arguments.items()}
        self.update(values, gradients, **lists, lr=lr, weight_decay=weight_decay, maximize=False)


_adam = partial(adam, max_exp_avg_sqs=[], fused=True, amsgrad=False, beta1=0.9, beta2=0.999, eps=_EPSILON)
_rmsprop = partial(rmsprop, grad_avgs=[], momentum_buffer_list=[], alpha=0.99, eps=_EPSILON, momentum=0, centered=False)
_STEP = {"step": "state_steps"}
_AVERAGES = _STEP | {"exp_avg": "exp_avgs", "exp_avg_sq": "exp_avg_sqs"}

RULES = {
    "adam": Rule(_adam, _AVERAGES, is_fused=True),
    "adamw": Rule(partial(_adam, decoupled_weight_decay=True), _AVERAGES, is_fused=True),
    "sgd": Rule(partial(sgd, momentum=0.9, dampening=0, nesterov=False), {"momentum_buffer": "momentum_buffer_list"}),
    "rmsprop": Rule(_rmsprop, _STEP | {"square_avg": "square_avgs"}),
    "adagrad": Rule(partial(adagrad, lr_decay=0, eps=_EPSILON), _STEP | {"sum": "state_sums"}),
}
