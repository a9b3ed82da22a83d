"""Adam, SGD and the others, as the functions that `torch.optim`'s classes call.

The classes are not used, for two reasons. Making one imports `torch._dynamo`, which takes nearly as long again as
importing torch, in every rank and in every small fit. And their `step` adds about 45 microseconds to the 65 that fused
Adam takes on a small model. (Both with torch 2.13, on one CPU core.) The functions also take any tensors, so one rule
serves whole parameters and the gathered rows of sparse tables alike.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from torch import Tensor
from torch.optim.adagrad import adagrad
from torch.optim.adam import adam
from torch.optim.rmsprop import rmsprop
from torch.optim.sgd import sgd

# Adaptive optimisers divide by a gradient's size. A larger epsilon than torch's keeps them from blowing a
# gradient that is only rounding error, and so depends on the workers, up into a full step.
_EPSILON = 1e-6


class Weights(NamedTuple):
    """A parameter, or some of its rows."""

    values: Tensor
    gradient: Tensor
    state: dict[str, Tensor]
    """The optimiser's, under the names that `torch.optim` gives it, such as `exp_avg`."""


@dataclass(frozen=True)
class UpdateRule:
    function: Callable[..., object]
    state_arguments: dict[str, str]
    """For each tensor of a parameter's state, the argument of `function` that takes the list of them."""
    is_fused: bool = False

    def initial_state(self, parameter: Tensor) -> dict[str, Tensor]:
        state = {}
        for name in self.state_arguments:
            if name == "step":
                # Only a fused rule counts its steps on the device. Another would have to wait to read them.
                state[name] = parameter.new_zeros((), device=parameter.device if self.is_fused else "cpu")
            else:
                state[name] = parameter.new_zeros(parameter.shape)
        return state

    def apply(self, weights: list[Weights], lr: float, weight_decay: float) -> None:
        values, gradients, states = map(list, zip(*weights, strict=True))
        state_lists = {argument: [state[name] for state in states] for name, argument in self.state_arguments.items()}
        self.function(values, gradients, **state_lists, lr=lr, weight_decay=weight_decay, maximize=False)


_adam = partial(adam, max_exp_avg_sqs=[], fused=True, amsgrad=False, beta1=0.9, beta2=0.999, eps=_EPSILON)
_adamw = partial(_adam, decoupled_weight_decay=True)
_sgd = partial(sgd, momentum=0.9, dampening=0, nesterov=False)
_rmsprop = partial(rmsprop, grad_avgs=[], momentum_buffer_list=[], alpha=0.99, eps=_EPSILON, momentum=0, centered=False)
_adagrad = partial(adagrad, lr_decay=0, eps=_EPSILON)
_ADAM_STATE = {"step": "state_steps", "exp_avg": "exp_avgs", "exp_avg_sq": "exp_avg_sqs"}

UPDATE_RULES = {
    "adam": UpdateRule(_adam, _ADAM_STATE, is_fused=True),
    "adamw": UpdateRule(_adamw, _ADAM_STATE, is_fused=True),
    "sgd": UpdateRule(_sgd, {"momentum_buffer": "momentum_buffer_list"}),
    "rmsprop": UpdateRule(_rmsprop, {"step": "state_steps", "square_avg": "square_avgs"}),
    "adagrad": UpdateRule(_adagrad, {"step": "state_steps", "sum": "state_sums"}),
}
