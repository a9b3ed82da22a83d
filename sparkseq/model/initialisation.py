"""The first weights that are not left to chance: the gates' biases, and pretrained embeddings."""

import safetensors.torch
import torch
from torch import nn

from sparkseq.columns.vocabulary import FIRST_ID
from sparkseq.dataset import manifest
from sparkseq.model.inputs import Embedded
from sparkseq.model.network import Network
from sparkseq.nn import GRUCell, LSTMCell, MinGRUCell
from sparkseq.storage import Folder

_PRETRAINED_DEVIATION = 0.3
"""Larger than that of new embeddings, so that training moves a token little from its neighbours that it never sees."""


@torch.no_grad()
def chrono_init(encoder: nn.Module, span: int) -> None:
    """Give the units memories that are spread from one time step to `span`, which is known as chrono initialisation.

    With torch's initial weights a unit keeps half its state at each time step, and training spends most of a short
    run on leaving that regime. A unit whose forget gate has the bias log T forgets in about T time steps. A span of 1
    changes nothing.
    """
    for cell in encoder.modules():
        if isinstance(cell, LSTMCell | GRUCell):
            gates = cell.bias_hh.view(cell.gates, -1)
            bias = torch.linspace(1, span, cell.hidden_size).log().to(gates)
            gates[1] += bias
            if isinstance(cell, LSTMCell):  # The input gate mirrors the forget gate, as a GRU's does by construction.
                gates[0] -= bias
        elif isinstance(cell, MinGRUCell):
            cell.bias_ih[: cell.hidden_size] += torch.linspace(1, span, cell.hidden_size).log().to(cell.bias_ih)


@torch.no_grad()
def take_vectors(network: Network, prepared: Folder) -> None:
    """Give each pretrained input its vectors. A narrower embedding gets their first principal components."""
    if network.preprocessor.document.version < 5 or not prepared.has(manifest.VECTORS):
        return
    for name, stored in safetensors.torch.load(manifest.FORMAT.read_file(prepared, manifest.VECTORS)).items():
        if isinstance(layer := network.inputs.by_name[name], Embedded):
            vectors = stored.float() - stored.float().mean(dim=0)
            if layer.width < vectors.shape[1]:
                vectors = vectors @ torch.linalg.eigh(vectors.T @ vectors).eigenvectors[:, -layer.width :]
            layer.weight[FIRST_ID:] = _PRETRAINED_DEVIATION * vectors / vectors.std()
