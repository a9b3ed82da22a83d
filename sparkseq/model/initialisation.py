"""Gate biases from which a recurrent layer can learn long dependencies.

With torch's initial weights a unit keeps half its state at each time step, and training spends most of a short
run on leaving that regime. Here the units start with memories spread from one time step to `span`, which is
known as chrono initialisation.
"""

import torch
from torch import nn

from sparkseq.nn import GRUCell, LSTMCell


@torch.no_grad()
def chrono_init(encoder: nn.Module, span: int) -> None:
    """A unit whose keep gate has the bias log T forgets in about T time steps. A span of 1 changes nothing."""
    for cell in encoder.modules():
        if isinstance(cell, LSTMCell | GRUCell):
            gates = cell.bias_hh.view(cell.gates, -1)
            bias = torch.linspace(1, span, cell.hidden_size).log().to(gates)
            gates[1] += bias
            if isinstance(cell, LSTMCell):  # It writes as much as it forgets, which a GRU does by construction.
                gates[0] -= bias
