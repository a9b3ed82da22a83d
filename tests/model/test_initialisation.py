import pytest
import torch

from sparkseq import nn
from sparkseq.model.initialisation import chrono_init


@pytest.mark.parametrize("cell", ["lstm", "peephole_lstm", "gru"])
def test_the_units_start_with_memories_from_one_time_step_to_the_span(cell):
    encoder = nn.RNNEncoder(cell, input_size=1, hidden_size=5)
    for weight in encoder.parameters():
        weight.data.zero_()
    chrono_init(encoder, 201)
    _, zeros = encoder(torch.zeros(1, 1, 1))
    _, state = encoder(torch.zeros(1, 1, 1), nn.state.map_state(torch.ones_like, zeros))
    kept = max(nn.state.leaves(state), key=torch.sum)[0]
    torch.testing.assert_close(kept / (1 - kept), torch.tensor([1.0, 51, 101, 151, 201]), rtol=1e-3, atol=0)
