"""The gated recurrent unit."""

import torch
from torch import Tensor

from sparkseq.nn.cell import GatedCell, State, parts
from sparkseq.nn.layouts import Padded


class GRUCell(GatedCell):
    """A GRU whose reset gate acts after the recurrent product. Its gates: reset, update, candidate."""

    gates = 3

    def advance(self, projected: Tensor, state: State) -> tuple[Tensor, State]:
        (h,) = parts(state)
        x_reset, x_keep, x_candidate = projected.chunk(3, dim=-1)
        h_reset, h_keep, h_candidate = self._recur(h).chunk(3, dim=-1)
        candidate = (x_candidate + (x_reset + h_reset).sigmoid() * h_candidate).tanh()
        h = candidate.lerp(h, (x_keep + h_keep).sigmoid())
        return h, h

    def _scan(self, x: Padded, state: State) -> tuple[Tensor, State]:
        """The dense kernel runs on through the padding, so the final state is read from the outputs."""
        start = parts(state)[0].unsqueeze(0).contiguous()
        outputs, _ = torch.gru(x.values, start, *self._kernel_arguments(self.weight_ih))
        return outputs, Padded(outputs, x.lengths).last()
