"""Layers over many time steps, on any device."""

import copy

import pytest
import torch

from sparkseq import nn
from sparkseq.model.initialisation import chrono_init
from sparkseq.nn.state import leaves
from tests.nn.reference import CELLS

_LAYERS = {name: lambda cell=cell: nn.Recurrent(cell(16, 32)) for name, cell in CELLS.items()} | {
    "batch_norm": lambda: nn.Recurrent(nn.GRUCell(16, 32), batch_norm=True)
}
every_way_to_run = pytest.mark.parametrize("make", _LAYERS.values(), ids=_LAYERS)


def error_under_bfloat16(layer, device, dtype=torch.float32):
    """Of the state after 500 time steps, against float64, with the long memories that training starts from."""
    chrono_init(layer, 500)
    x = torch.randn(4, 500, 16).to(dtype)
    with torch.no_grad():
        exact = torch.cat(leaves(copy.deepcopy(layer).double()(x.double())[1]))
        with torch.autocast(device, torch.bfloat16):
            state = leaves(layer.to(device)(x.to(device))[1])
    assert {part.dtype for part in state} == {torch.float32}
    return float((torch.cat(state).cpu() - exact).norm() / exact.norm())


def results_on(device, layer, x, lengths):
    """The outputs, the final state, and the gradients of a loss to which they all matter."""
    layer, x = copy.deepcopy(layer).to(device), x.detach().to(device).requires_grad_()
    outputs, final = layer(nn.Padded(x, lengths))
    found = [outputs.values, *leaves(final)]
    loss = sum(part.flatten() @ torch.arange(part.numel(), dtype=x.dtype).sin().to(device) for part in found)
    return [tensor.detach().cpu() for tensor in (*found, *torch.autograd.grad(loss, [x, *layer.parameters()]))]
