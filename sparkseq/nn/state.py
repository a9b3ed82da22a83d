"""Helpers over any nested state. Every tensor in a state has a row for each sequence, on its first axis."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

State = Any
"""A tensor, or tuples of states to any depth. None stands for the initial state."""


def leaves(tree: Any) -> list[Any]:
    if isinstance(tree, tuple | list):
        return [leaf for branch in tree for leaf in leaves(branch)]
    return [] if tree is None else [tree]


def map_state(function: Callable[..., Any], state: State, *others: State) -> State:
    """Apply `function` to each leaf of `state`, and to the leaves at the same path in the `others`."""
    if isinstance(state, tuple | list):
        return tuple(map_state(function, *branches) for branches in zip(state, *others, strict=True))
    return None if state is None else function(state, *others)


def where_rows(rows: Tensor, chosen: State, otherwise: State) -> State:
    """`chosen` in the rows where `rows` is true, and `otherwise` in the rest."""
    return map_state(lambda a, b: a.where(rows.view(-1, *[1] * (a.dim() - 1)), b), chosen, otherwise)


def zero_rows(state: State, rows: Tensor | Sequence[int]) -> State:
    """The state with these rows, given as indices or as a mask, set to zero."""

    def zeroed(part: Tensor) -> Tensor:
        part = part.clone()
        part[_index(rows)] = 0
        return part

    return map_state(zeroed, state)


def select_rows(state: State, rows: Tensor | Sequence[int]) -> State:
    """The state of only these rows, given as indices or as a mask."""
    return map_state(lambda part: part[_index(rows)], state)


def concat_states(states: Sequence[State], rows: Sequence[int] | None = None) -> State:
    """The states of several batches as one. A None stands for zeros: one row, or as many as `rows` gives it."""
    known = [state for state in states if state is not None]
    if not known:
        return None
    sizes = rows or [len(parts[0]) if (parts := leaves(state)) else 1 for state in states]
    if isinstance(known[0], Tensor):
        like = known[0]
        pairs = zip(states, sizes, strict=True)
        return torch.cat([like.new_zeros(size, *like.shape[1:]) if s is None else s for s, size in pairs])
    if len(counts := {len(state) for state in known}) > 1:
        raise ValueError(f"concat_states: expected states of one structure, got {sorted(counts)} entries")
    branches = range(len(known[0]))
    return tuple(concat_states([None if state is None else state[i] for state in states], sizes) for i in branches)


def detach_state(state: State) -> State:
    """The state, cut off from the gradients of all that came before."""
    return map_state(Tensor.detach, state)


def checked_state(state: State, initial: State, layer: str) -> State:
    """`state`, which must have the shapes of `initial`. None gives `initial`."""
    if state is None:
        return initial
    wanted, got = (map_state(lambda part: [*getattr(part, "shape", ())], own) for own in (initial, state))
    if wanted != got:
        raise ValueError(f"{layer}: expected a state of the shapes {wanted}, got {got}")
    return state


def split_state(state: State, count: int, layer: str, what: str) -> Sequence[State]:
    """A container's state as one entry for each of its `count` children. None gives a None for each."""
    if state is None:
        return (None,) * count
    if not isinstance(state, tuple | list) or len(state) != count:
        got = len(state) if isinstance(state, tuple | list) else f"a {type(state).__name__}"
        raise ValueError(f"{layer}: expected {count} states, one for each {what}, got {got}")
    return state


def _index(rows: Tensor | Sequence[int]) -> Tensor:
    index = torch.as_tensor(rows)
    return index if index.dtype == torch.bool else index.long().view(-1)
