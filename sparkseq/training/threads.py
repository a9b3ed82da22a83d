"""How many of a rank's threads its steps use. On small steps, threads wait for each other more than they help."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from sparkseq.model.network import Network
from sparkseq.training.gradients import Gradients

_WORK_PER_THREAD = 30_000_000
"""Tokens times weights. It is about two milliseconds of arithmetic."""


def useful_threads(network: Network, gradients: Gradients, tokens: float) -> int | None:
    """For slices of about this many tokens, or None if that is not known. No clock has a say, so a run repeats."""
    if network.config.encoder or network.device.type != "cpu":
        return None
    weights = sum(map(torch.Tensor.numel, gradients.dense))
    positions = math.prod(network.inputs.token_shape[1:])  # A frame uses each weight at every position.
    return max(int(tokens * positions * weights / _WORK_PER_THREAD), 1)


@contextmanager
def at_most(threads: int | None) -> Iterator[None]:
    available = torch.get_num_threads()
    torch.set_num_threads(min(threads or available, available))
    try:
        yield
    finally:
        torch.set_num_threads(available)
