"""A cell run over a batch by torch's own operations: its fused kernels where they apply, and else a loop."""

from dataclasses import dataclass

import torch
from torch import Tensor

from sparkseq.nn.cells.cell import Cell
from sparkseq.nn.cells.precision import is_autocast, upcast
from sparkseq.nn.layers.batch_norm import BatchNorm
from sparkseq.nn.layers.loops import over_positions, over_tokens
from sparkseq.nn.layouts import Padded, Ragged
from sparkseq.nn.state import State, leaves, map_state, where_rows
from sparkseq.nn.transfer import send
from sparkseq.nn.transforms import is_readable, needs_simple_operations

MAX_TIME_STEPS = 65_535
"""The most time steps in one call of a fused kernel. cuDNN refuses more."""


@dataclass(frozen=True)
class TorchPath:
    cell: Cell
    norm: BatchNorm | None
    dropout_mask: Tensor | None
    """The recurrent dropout mask."""
    reverse: bool

    def __call__(self, batch: Padded, start: State, kept: Tensor | None) -> tuple[Padded, State]:
        """`kept` marks the tokens to read, if that is not all of them."""
        if not self._has_fast_path(batch, kept):
            return self._run_all_positions(batch, start, kept)
        outputs, final = self._run_kept_tokens(batch, start, kept)
        if not self._is_corrupted_by_padding(batch, kept, final):
            return outputs, final
        redone, redone_final = self._run_all_positions(batch, start, kept)  # Under autocast, its dtypes may differ.
        return Padded(redone.values.to(outputs.values), batch.lengths), map_state(Tensor.type_as, redone_final, final)

    def _run_all_positions(self, batch: Padded, start: State, kept: Tensor | None) -> tuple[Padded, State]:
        is_token = batch.mask if kept is None else kept
        values, final = over_positions(
            self.cell, self.norm, batch.values, is_token, start, self.dropout_mask, self.reverse
        )
        return Padded(values, batch.lengths), final

    @property
    def _can_fuse(self) -> bool:
        return self.cell._is_fused and self.dropout_mask is None and not self.norm and not needs_simple_operations()

    def _has_fast_path(self, batch: Padded, kept: Tensor | None) -> bool:
        """Whether the lengths or `kept` can be read to remove tokens, or a fused kernel can do without them."""
        if kept is None:
            return is_readable(batch.lengths) or self._can_fuse
        return is_readable(kept) and not needs_simple_operations()

    def _is_corrupted_by_padding(self, batch: Padded, kept: Tensor | None, final: State) -> bool:
        """Whether the fast path ran past a row's end with a state that is not finite, so the call must be redone.

        It is false on a GPU, where the check would synchronise, and where batch statistics would be updated twice.
        """
        parts = leaves(final)
        if (self.norm and self.norm.training) or not all(part.is_cpu and is_readable(part) for part in parts):
            return False
        if all(part.detach().sum().isfinite() for part in parts):
            return False
        return not (batch.mask if kept is None else kept).all()

    def _run_kept_tokens(self, batch: Padded, start: State, kept: Tensor | None) -> tuple[Padded, State]:
        """Tokens that are not `kept` are taken out first, so the fused kernels and batch_norm need not know."""
        x = batch if kept is None else Ragged(batch.values[kept], kept.sum(dim=1)).to_padded()
        if self.reverse:
            reversal = x._reversal()
            outputs, final = self._run(x._rearranged(reversal), start)
            outputs = outputs._rearranged(reversal)
        else:
            outputs, final = self._run(x, start)
        if kept is None:
            return outputs, final
        scattered = outputs.values.new_zeros(*kept.shape, *outputs.values.shape[2:])
        return Padded(scattered.index_put((kept,), outputs.to_ragged().values), batch.lengths), final

    def _run(self, batch: Padded, start: State) -> tuple[Padded, State]:
        known = batch.lengths.tolist() if is_readable(batch.lengths) else None
        if not self._can_fuse or (known is not None and not any(known)):
            tokens, final = over_tokens(self.cell, self.norm, batch.to_ragged(), start, self.dropout_mask)
            return tokens.to_padded(batch.total_length), final
        # Zeroed first: a NaN in the padding would otherwise reach the weights' gradients.
        is_token = batch.mask.unsqueeze(2)
        outputs, final = self._run_fused(batch._with(batch.values.where(is_token, 0)), is_token, start)
        if known is None or not all(known):
            final = where_rows(send(batch.lengths > 0, batch.values.device), final, start)
        return batch._with(outputs.where(is_token, 0)), final

    def _run_fused(self, x: Padded, is_token: Tensor, start: State) -> tuple[Tensor, State]:
        """The fused kernels keep the state in their input's dtype, so they run with autocast off."""
        if not is_autocast(x.values):
            return self._run_in_chunks(x, is_token, start)
        x = x._with(upcast(x.values))
        start = map_state(upcast, start)
        with torch.autocast(x.values.device.type, enabled=False):
            return self._run_in_chunks(x, is_token, start)

    def _run_in_chunks(self, x: Padded, is_token: Tensor, state: State) -> tuple[Tensor, State]:
        """The state and its gradient pass from each chunk to the next. A recorded graph has one chunk."""
        if not is_readable(x.lengths) or x.total_length <= MAX_TIME_STEPS:
            return self.cell._run_fused(x, is_token, state)
        outputs = []
        remaining = x.lengths
        for values, mask in zip(*(own.split(MAX_TIME_STEPS, dim=1) for own in (x.values, is_token)), strict=True):
            chunk = Padded(values.contiguous(), remaining.clamp(0, MAX_TIME_STEPS))
            output, advanced = self.cell._run_fused(chunk, mask, state)
            state = where_rows(send(remaining > 0, values.device), advanced, state)
            remaining = remaining - MAX_TIME_STEPS
            outputs.append(output)
        return torch.cat(outputs, dim=1), state
