"""What a graph carries from one call to the next, as one vector of doubles.

It holds a tag of the model, the size of each part, and then the parts. An empty vector stands for their first values.
Services store it, so the parts and their order never change within a version of the format.
"""

import hashlib

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from sparkseq.export.functions import concat
from sparkseq.export.graph import Graph, Value

STATE_IN, STATE_OUT = "state_in", "state_out"
_TAG_BYTES = 6
"""A double holds that many exactly."""


class State:
    """Where it is not carried, every call starts from the first values."""

    def __init__(self, graph: Graph, is_carried: bool) -> None:
        self._graph, self.is_carried = graph, is_carried
        self._parts: list[Value] = []
        self._firsts: list[np.ndarray] = []
        self._kept: dict[Value, Value | None] = {}

    def recall(self, first: ArrayLike, dtype: DTypeLike = np.float64) -> Value:
        """A new part, as the call before left it. Its first axis may change in size."""
        first = np.asarray(first, dtype)
        if not self.is_carried:
            return self._graph.constant(first, dtype)
        self._parts.append(self._graph.variable(np.float64))
        self._firsts.append(first)
        recalled = self._parts[-1].to(dtype)
        if first.ndim > 1:
            recalled = recalled.reshape(-1, *first.shape[1:])
        self._kept[recalled] = None
        return recalled

    def keep(self, recalled: Value, now: Value) -> Value:
        """Give a part its value for the next call, which is returned."""
        self._kept[recalled] = now
        return now

    def before_each(self, values: Value, first: ArrayLike) -> Value:
        """For each row, the one before it, which for the first row came in an earlier call."""
        last = self.recall(first, values.dtype)
        both = concat([last, values])
        self.keep(last, both[-1:])
        return both[:-1]

    def close(self, model: bytes) -> None:
        """Add the input and the output, once all the parts are known. `model` tells it from any other."""
        if not self.is_carried:
            return
        graph, count = self._graph, len(self._parts)
        shapes = str([first.shape for first in self._firsts]).encode()
        tag = int.from_bytes(hashlib.sha256(model + shapes).digest()[:_TAG_BYTES])
        blank = np.concatenate([[tag], [own.size for own in self._firsts], *(own.ravel() for own in self._firsts)])
        with graph.at_the_start():
            given = graph.input(STATE_IN, np.float64, ["state"])
            state = concat([given, given.like(blank)[: given.rows.equals(0).to(np.int64) * len(blank)]])
            state = state.unless(~state[:1].equals(tag), f"{STATE_IN}: it did not come from this model, or is damaged")
            graph.node("Split", [state[1 + count :], state[1 : 1 + count].to(np.int64)], self._parts)
        parts = [now.to(np.float64).reshape(-1) for now in self._kept.values() if now]
        assert len(parts) == count
        sizes = concat([part.rows for part in parts]).to(np.float64)
        graph.output(STATE_OUT, concat([[tag], sizes, *parts]), ["next_state"])
