"""Whether a layer's outputs depend on later tokens, found by changing those tokens and looking."""

import math
import random
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from sparkseq.nn import Layer, Padded

_SHORT, _LONG, _MOST_NUMBERS = 12, 262, 1 << 18
_OF_THE_CHANGE, _ROUNDING, _COARSE_ROUNDING = 1e-4, 4e-6, 0.05
_REPEATS = 8


def reads_ahead(make: Callable[[], Layer], token: tuple[int, ...], while_training: bool = False) -> bool:
    """Of the layer that `make` gives, on tokens of this shape. It leaves no trace."""
    with _own_random_numbers(), torch.no_grad(), _borrowed(make()) as layer:
        for _ in range(2):
            for training in {False, while_training}:
                if _Probe(layer.train(training), token).finds_a_leak():
                    return True
            _disturb(layer)
    return False


class _Input(NamedTuple):
    values: Tensor
    length: int
    seed: int = 0


class _Probe:
    """Each call of the layer has the same random numbers and the same buffers, so dropout makes no difference."""

    def __init__(self, layer: Layer, token: tuple[int, ...]) -> None:
        self._layer, self._token = layer, token
        self._buffers = {name: buffer.clone() for name, buffer in layer.named_buffers()}
        self._draws = torch.Generator().manual_seed(0)

    def finds_a_leak(self) -> bool:
        long = max(min(_LONG, _MOST_NUMBERS // math.prod(self._token)), _SHORT)
        for length, cut in ((_SHORT, 1), (_SHORT, 7), (_SHORT, _SHORT - 1), (long, long // 2)):
            with suppress(Exception):  # A layer may have a limit on the length, or need several tokens.
                values = torch.randn(1, length, *self._token, generator=self._draws)
                if self._sees_values(values, cut) or self._sees_length(values, cut):
                    return True
        return False

    def _sees_values(self, values: Tensor, cut: int) -> bool:
        changed = values.clone()
        changed[:, cut:] = 3 * torch.randn(changed[:, cut:].shape, generator=self._draws)
        first, second = _Input(values, values.shape[1]), _Input(changed, values.shape[1])
        before, after = self._run(first), self._run(second)
        change = (before - after).abs()
        # A convolution by FFT, say, spreads the rounding of later tokens over the earlier ones.
        noise = max(_OF_THE_CHANGE * change.max(), _ROUNDING * before.abs().max())
        return bool(change[:cut].max() > noise) and self._repeats(first, before) and self._repeats(second, after)

    def _sees_length(self, values: Tensor, cut: int) -> bool:
        """Another length draws other random numbers and rounds otherwise, so only a plain difference counts."""
        whole, part = _Input(values, values.shape[1]), _Input(values, cut)
        before, after = self._run(whole), self._run(part)
        if not (before - after)[:cut].abs().max() > _COARSE_ROUNDING * before.abs().max():
            return False
        is_fixed = all(self._run(whole._replace(seed=seed)).equal(before) for seed in range(1, _REPEATS))
        return is_fixed and self._repeats(part, after)

    def _repeats(self, given: _Input, output: Tensor) -> bool:
        """False for a layer with a source of noise of its own, whose differences prove nothing."""
        return all(self._run(given).equal(output) for _ in range(_REPEATS))

    def _run(self, given: _Input) -> Tensor:
        """(time, ...)"""
        for name, buffer in self._layer.named_buffers():
            if name in self._buffers and buffer.shape == self._buffers[name].shape:
                buffer.copy_(self._buffers[name])
        _seed(given.seed)
        output, _ = self._layer(Padded(given.values.clone(), torch.tensor([given.length])))
        return output.values[0].float().clone()


def _disturb(layer: Layer) -> None:
    """A path whose weights start at zero carries nothing until training opens it."""
    for weight in layer.parameters():
        if weight.is_floating_point() and weight.numel():
            weight.add_(torch.randn_like(weight), alpha=0.3 / math.sqrt(math.prod(weight.shape[1:])))


def _seed(seed: int) -> None:
    torch.default_generator.manual_seed(seed)
    random.seed(seed)
    np.random.seed(seed)


@contextmanager
def _borrowed(layer: Layer) -> Iterator[Layer]:
    """Its parts are put back as they were, since a class may share one among all its instances."""
    tensors = [(tensor, tensor.clone()) for tensor in (*layer.parameters(), *layer.buffers())]
    modes = [(part, part.training) for part in layer.modules()]
    try:
        yield layer
    finally:
        for tensor, before in tensors:
            tensor.data = before
        for part, training in modes:
            part.training = training


@contextmanager
def _own_random_numbers() -> Iterator[None]:
    of_python, of_numpy = random.getstate(), np.random.get_state()
    try:
        with torch.random.fork_rng(devices=[]):
            _seed(0)
            yield
    finally:
        random.setstate(of_python)
        np.random.set_state(of_numpy)
