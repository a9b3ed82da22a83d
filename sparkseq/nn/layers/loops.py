"""Any cell, run by a Python loop over time."""

import torch
from torch import Tensor

from sparkseq.nn.cells.cell import Cell
from sparkseq.nn.layers.batch_norm import BatchNorm
from sparkseq.nn.layouts import Padded, Ragged
from sparkseq.nn.state import State, choose


def over_tokens(
    cell: Cell, norm: BatchNorm | None, x: Ragged, state: State, mask: Tensor | None
) -> tuple[Ragged, State]:
    """Takes one time step even with no tokens, so that an idle rank's graph has the same sums as the others'."""
    projected = cell.project(x.values)
    steps = Ragged(norm(projected) if norm else projected, x.lengths).to_padded(max(x.longest, 1))
    everyone = int(x.lengths.min()) if len(x.lengths) else 0
    outputs = []
    # `unbind` keeps the backward pass linear in the length, which indexing each time step would not.
    for time, (token, real) in enumerate(zip(steps.values.unbind(1), steps.mask.unbind(1), strict=True)):
        output, advanced = _advance(cell, token, state, mask)
        state = advanced if time < everyone else choose(real, advanced, state)
        outputs.append(output)
    return Padded(torch.stack(outputs, dim=1), x.lengths).to_ragged(), state


def over_positions(
    cell: Cell, norm: BatchNorm | None, x: Tensor, is_token: Tensor, state: State, mask: Tensor | None, reverse: bool
) -> tuple[Tensor, State]:
    """Slower, but its operations are the same whatever `is_token` holds, and no row's state enters its padding."""
    zeroed = choose(is_token.flatten(), x.flatten(0, 1), x.new_zeros(()))
    projected = cell.project(zeroed)
    if norm:
        projected = norm(projected, is_token.flatten())
    tokens = projected.view(*is_token.shape, *projected.shape[1:]).unbind(1)
    steps = list(zip(tokens, is_token.unbind(1), strict=True))
    resting = cell.initial_state(torch.zeros_like(x[:, 0]))
    outputs = []
    for token, real in steps[::-1] if reverse else steps:
        output, advanced = _advance(cell, token, choose(real, state, resting), mask)
        state = choose(real, advanced, state)
        outputs.append(choose(real, output, output.new_zeros(())))
    return torch.stack(outputs[::-1] if reverse else outputs, dim=1), state


def _advance(cell: Cell, token: Tensor, state: State, mask: Tensor | None) -> tuple[Tensor, State]:
    return cell.advance(token, state) if mask is None else cell.advance_with_dropout(token, state, mask)
