"""Any cell, run by a Python loop over time, or by its own scan."""

import torch
from torch import Tensor

from sparkseq.nn.cells.cell import Cell
from sparkseq.nn.cells.scan_cell import ScanCell
from sparkseq.nn.layers.batch_norm import BatchNorm
from sparkseq.nn.layouts import Padded, Ragged
from sparkseq.nn.state import State, where_rows
from sparkseq.nn.transfer import send


def over_tokens(
    cell: Cell, norm: BatchNorm | None, x: Ragged, state: State, dropout_mask: Tensor | None
) -> tuple[Ragged, State]:
    """Run the cell over the real tokens.

    It takes one time step even with no tokens, so that an idle rank's graph has the same all-reduces as the others'.
    """
    projected = cell.project(x.values)
    if norm:
        projected = norm(projected)
    steps = Ragged(projected, x.lengths).to_padded(max(x.longest, 1))
    if isinstance(cell, ScanCell) and dropout_mask is None:
        scanned, final = cell._checked_scan(steps, state)
        has_tokens = send(x.lengths > 0, scanned.device)
        return Padded(scanned, x.lengths).to_ragged(), where_rows(has_tokens, final, state)
    shortest = int(x.lengths.min()) if len(x.lengths) else 0
    outputs = []
    # `unbind` keeps the backward pass linear in the length, which indexing each time step would not.
    for time, (token, is_real) in enumerate(zip(steps.values.unbind(1), steps.mask.unbind(1), strict=True)):
        output, advanced = _advance(cell, token, state, dropout_mask)
        state = advanced if time < shortest else where_rows(is_real, advanced, state)
        outputs.append(output)
    return Padded(torch.stack(outputs, dim=1), x.lengths).to_ragged(), state


def over_positions(
    cell: Cell,
    norm: BatchNorm | None,
    x: Tensor,
    is_token: Tensor,
    state: State,
    dropout_mask: Tensor | None,
    reverse: bool,
) -> tuple[Tensor, State]:
    """Run the cell over every position of a padded batch.

    This is slower than `over_tokens`, but its operations do not depend on the values of `is_token`, and no row's
    state enters its padding.
    """
    zeroed = where_rows(is_token.flatten(), x.flatten(0, 1), x.new_zeros(()))
    projected = cell.project(zeroed)
    if norm:
        projected = norm(projected, is_token.flatten())
    tokens = projected.view(*is_token.shape, *projected.shape[1:]).unbind(1)
    steps = list(zip(tokens, is_token.unbind(1), strict=True))
    initial = cell.initial_state(torch.zeros_like(x[:, 0]))
    outputs = []
    if reverse:
        steps.reverse()
    for token, is_real in steps:
        output, advanced = _advance(cell, token, where_rows(is_real, state, initial), dropout_mask)
        state = where_rows(is_real, advanced, state)
        outputs.append(where_rows(is_real, output, output.new_zeros(())))
    if reverse:
        outputs.reverse()
    return torch.stack(outputs, dim=1), state


def _advance(cell: Cell, token: Tensor, state: State, dropout_mask: Tensor | None) -> tuple[Tensor, State]:
    return cell.advance(token, state) if dropout_mask is None else cell.advance_with_dropout(token, state, dropout_mask)
