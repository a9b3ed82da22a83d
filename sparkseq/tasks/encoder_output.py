"""What the encoder hands a head, and what is kept of it so that a sequence can be carried on."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

from torch import Tensor

from sparkseq.nn import Padded
from sparkseq.nn.layers.pooling import Pooling
from sparkseq.nn.state import State
from sparkseq.tasks.forecast.scaling import ScaledWindows


class StreamState(NamedTuple):
    """All that a model of one direction needs of the tokens that it has read, with a row for each sequence."""

    state: State
    tokens: Tensor
    """How many they were."""
    pooled: Tensor
    output: Tensor
    """The encoder's, at the last of them."""
    heads: tuple[State, ...]
    """What each head has `carried`."""
    mass: Tensor | None = None
    """Where pooling weighs the tokens: the sum of their weights."""


@dataclass(frozen=True)
class EncoderOutput:
    outputs: Padded
    """(batch, total_length, width)"""
    state: State
    pooling: Pooling
    bidirectional: bool
    past: StreamState | None = None
    """Of the tokens before these, if there were any."""
    carried: Mapping[str, State] = field(default_factory=dict)
    """By target, what each head carried from those tokens, or from the earlier windows of a batch."""
    members: Tensor | None = None
    """(members, batch, width): where there are summaries, what each member makes of them and of `pooled`. Outside
    training they come as one, their weighted mean. A linear head then gives the mean of their answers."""
    series: ScaledWindows | None = None
    """Of a forecast."""
    known_pooled: Tensor | None = None
    """What `pooled` gives, if it is known already. Where label rows share sequences, it has a row for each cut."""

    def whole(self) -> Tensor:
        """One vector for all that is known of each sequence."""
        return self.pooled() if self.members is None else self.members.mean(dim=0)

    def by_member(self) -> list["EncoderOutput"]:
        """Each must learn the answer by itself, or together they would overfit as one large network does."""
        return [self] if self.members is None else [replace(self, members=own) for own in self.members.split(1)]

    def pooled(self) -> Tensor:
        """One vector for each sequence, of all its tokens so far."""
        if self.known_pooled is not None:
            return self.known_pooled
        own = self.pooling.pool(self.outputs, self.bidirectional)
        if self.past is None:
            return own
        if self._mass is not None and self.past.mass is not None:
            share = self._mass / (self._mass + self.past.mass)
        else:
            share = (self.outputs.lengths / (self.past.tokens + self.outputs.lengths)).to(own)
        return self.pooling.merge(self.past.pooled, own, share.view(-1, *[1] * (own.dim() - 1)))

    @cached_property
    def _mass(self) -> Tensor | None:
        """Where pooling weighs the tokens: the sum of these tokens' weights."""
        return self.pooling.mass(self.outputs) if self.pooling.mass else None

    def as_stream_state(self, heads: tuple[State, ...]) -> StreamState:
        tokens = self.outputs.lengths + (0 if self.past is None else self.past.tokens)
        mass = self._mass
        if mass is not None and self.past and self.past.mass is not None:
            mass = mass + self.past.mass
        return StreamState(self.state, tokens, self.pooled(), self.outputs.last(), heads, mass)
