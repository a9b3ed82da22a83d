"""How much each input moves a prediction's score, by integrated gradients (Sundararajan et al. 2017).

The path runs straight from a typical example of the same length to the real one, over all that the encoder and the
members read. A prediction's contributions therefore add up to its score less that typical example's.
"""

from collections.abc import Iterable
from contextlib import nullcontext
from dataclasses import dataclass

import torch
from torch import Tensor

from sparkseq.dataset.batch import Batch
from sparkseq.model.network import Network
from sparkseq.model.tf32 import gpu_arithmetic
from sparkseq.nn import Padded
from sparkseq.tasks.head import Head
from sparkseq.tasks.task import Task

_STEPS = 16


@dataclass(frozen=True)
class Attribution:
    """Of one task on one batch, on the CPU. The inputs are in the order of `Attributor.inputs`."""

    by_input: Tensor
    """(batch, inputs)"""
    by_token: Tensor
    """(batch, time, inputs): the part that goes through the encoder."""
    by_summary: Tensor
    """(batch, summaries)"""


class Attributor:
    def __init__(self, network: Network) -> None:
        self._network = network
        preprocessor, layers = network.preprocessor, network.inputs
        of_channels = [channel.input for channel in layers.channels]
        of_ranked: list[str] = []
        if network.members:
            of_ranked += preprocessor.summaries.values()
            for name in layers.example_numbers:
                of_ranked += [name] * preprocessor.codecs[name].width
        of_embedded = [name for name, width in layers.example_categories.items() for _ in range(width)]

        self.inputs = list(dict.fromkeys([*preprocessor.spec.inputs, *of_channels]))
        """A history's timing counts for its first `order_by` column, even if that is no input."""
        self._channel_owners = self._positions_of(of_channels)
        self._ranked_owners = self._positions_of(of_ranked)
        self._embedded_owners = self._positions_of(of_embedded)
        nothing = Batch.empty(preprocessor, 1).to(network.device)
        with torch.no_grad():
            encoded = network(nothing)
            self.tasks = [own for own in network.tasks if network.heads[own.name].scores(encoded, nothing) is not None]
        """Those that can be explained."""

    def __call__(self, task: Task, batch: Batch) -> Attribution:
        # cuDNN has no backward pass for a recurrent layer that is not training.
        without_cudnn = (
            torch.backends.cudnn.flags(enabled=False) if self._network.device.type == "cuda" else nullcontext()
        )
        with gpu_arithmetic(self._network.device), without_cudnn:
            tokens, *described = self._integrate(self._network.heads[task.name], batch.to(self._network.device))
        by_token = self._by_input(Padded(tokens, batch.lengths).filled(0).movedim(2, -1), self._channel_owners)
        if by_token.dim() > 3:  # Over the positions of a frame.
            by_token = by_token.sum(dim=tuple(range(2, by_token.dim() - 1)))
        if not described:
            return Attribution(by_token.sum(dim=1), by_token, torch.zeros(len(batch), 0))
        ranked, embedded = described[0].sum(dim=2), described[1]
        by_input = by_token.sum(dim=1) + self._by_input(ranked, self._ranked_owners)
        by_input += self._by_input(embedded, self._embedded_owners)
        return Attribution(by_input, by_token, ranked[:, : len(self._network.preprocessor.summaries)])

    def _positions_of(self, names: list[str]) -> Tensor:
        return torch.tensor([self.inputs.index(name) for name in names], dtype=torch.long)

    def _by_input(self, parts: Tensor, owners: Tensor) -> Tensor:
        """Sum the last axis by `owners`, which has the input that each of its positions belongs to."""
        return parts.new_zeros(*parts.shape[:-1], len(self.inputs)).index_add_(-1, owners, parts)

    def _integrate(self, head: Head, batch: Batch) -> list[Tensor]:
        """The contribution of each number of the tokens, and of all that `Network.described` gives."""
        network = self._network

        def scores(parts: list[Tensor]) -> Tensor:
            found = head.scores(network.encode(Padded(parts[0].clone(), batch.lengths), parts[1:]), batch)
            assert found is not None
            return found

        with torch.no_grad():
            starts, ends = (
                [network.inputs.tokens(batch, typical).values, *network.described(batch, typical)]
                for typical in (True, False)
            )
            chosen = scores(ends).argmax(dim=1, keepdim=True)
        totals = list(map(torch.zeros_like, ends))
        for step in range(_STEPS):
            with torch.enable_grad():
                along = (step + 0.5) / _STEPS
                parts = [start.lerp(end, along).requires_grad_() for start, end in zip(starts, ends, strict=True)]
                gradients = torch.autograd.grad(scores(parts).gather(1, chosen).sum(), parts)
            for total, gradient in zip(totals, gradients, strict=True):
                total += gradient
        return [(total * (end - start) / _STEPS).cpu() for total, start, end in zip(totals, starts, ends, strict=True)]

    def importance(self, batches: Iterable[Batch]) -> list[dict[str, float]]:
        """For each of `tasks`: the mean size of each input's contribution, the largest first."""
        totals, count = torch.zeros(len(self.tasks), len(self.inputs), dtype=torch.float64), 0
        for batch in batches:
            totals += torch.stack([self(task, batch).by_input.abs().sum(dim=0) for task in self.tasks])
            count += len(batch)
        pairs = (zip(self.inputs, means, strict=True) for means in (totals / max(count, 1)).tolist())
        return [dict(sorted(own, key=lambda pair: -pair[1])) for own in pairs]
