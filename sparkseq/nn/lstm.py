"""The long short-term memory cell."""

import torch
from torch import Tensor

from sparkseq.nn.cell import GatedCell, State
from sparkseq.nn.layouts import Padded

# Saturates a sigmoid to exactly 0 or 1 in every float type, and is finite in float16.
_SATURATE = 1e4


class LSTMCell(GatedCell):
    """An LSTM. Its state is `(h, c)`, and its gates lie in the order input, forget, candidate, output."""

    gates = 4

    def initial_state(self, x: Tensor) -> State:
        return x.new_zeros(len(x), self.hidden_size), x.new_zeros(len(x), self.hidden_size)

    def advance(self, projected: Tensor, state: State) -> tuple[Tensor, State]:
        h, c = state
        write, keep, candidate, show = (projected + self._recur(h)).chunk(4, dim=-1)
        c = keep.sigmoid() * c + write.sigmoid() * candidate.tanh()
        h = show.sigmoid() * c.tanh()
        return h, (h, c)

    def _scan(self, x: Padded, state: State) -> tuple[Tensor, State]:
        """Exact results from the dense kernel, the only one that reaches oneDNN.

        That kernel runs on through the padding. Each row's `h` can be read from the outputs, but `c` is
        returned only at the end. So one more input feature marks the padding, with fixed weights that shut
        the input gate and open the forget gate: `c` then crosses the padding unchanged.
        """
        marked = torch.cat([x.values, (~x.mask).unsqueeze(-1).to(x.values.dtype)], dim=-1)
        hold = self.weight_ih.new_zeros(4, self.hidden_size, 1)
        hold[0], hold[1] = -_SATURATE, _SATURATE
        weight_ih = torch.cat([self.weight_ih, hold.flatten(0, 1)], dim=1)
        start = [part.unsqueeze(0).contiguous() for part in state]
        outputs, _, c = torch.lstm(marked, start, *self._kernel_arguments(weight_ih))
        return outputs, (Padded(outputs, x.lengths).last(), c.squeeze(0))
