"""A warm start's weights, fitted to a network with more values or other channels.

What is new starts with no effect, so that the network begins by computing what the other did.
"""

import numpy as np
import torch
from torch import nn

from sparkseq.columns.column import Codec
from sparkseq.columns.scale import Scale
from sparkseq.columns.vocabulary import UNSEEN
from sparkseq.errors import InputError
from sparkseq.model.inputs import Embedded
from sparkseq.model.network import Network
from sparkseq.tasks.outputs.labels import LabelLayer
from sparkseq.tasks.outputs.quantities import Quantities

_SHORTCUT = "layers.0.merge.shortcut.weight"


@torch.no_grad()
def take_inputs(network: Network, source: Network) -> None:
    """A value that is new starts as the unseen one."""
    for name, layer in network.inputs.by_name.items():
        theirs = source.inputs.by_name.get(name)
        if isinstance(layer, Embedded) and isinstance(theirs, Embedded):
            layer.weight.copy_(theirs.weight[UNSEEN])
            layer.weight[: len(theirs.weight)] = theirs.weight


def take_encoder(network: Network, source: Network) -> None:
    """In the weights that read a token, each channel takes its namesake's column, and a new one has zeros."""
    channels, theirs = network.inputs.channels, source.inputs.channels
    weights = source.encoder.state_dict()
    if channels != theirs:
        places = {channel: place for place, channel in enumerate(theirs)}
        columns = [places.get(channel, len(theirs)) for channel in channels]
        names = _reading_the_token(network, source)
        if source.config.residual:  # A block whose input is as wide as its output has no weights on its shortcut.
            weights.setdefault(_SHORTCUT, torch.eye(len(theirs)))
            names.append(_SHORTCUT)
        for name in names:
            weights[name] = torch.cat([weights[name], torch.zeros_like(weights[name][:, :1])], dim=1)[:, columns]
    network.encoder.load_state_dict(weights)


def take_forecaster(network: Network, source: Network) -> None:
    """All but the embeddings. The band is calibrated anew."""
    for own, theirs in zip(network.inputs, source.inputs, strict=True):
        if not isinstance(own, Embedded):
            own.load_state_dict(theirs.state_dict())
    network.encoder.load_state_dict(source.encoder.state_dict())
    network.head.load_state_dict(source.head.state_dict() | {"band_factor": torch.ones(())})


def _reading_the_token(network: Network, source: Network) -> list[str]:
    """The first layer's input weights, in each direction."""
    is_own = source.config.encoder or "." in source.config.cell
    if is_own or (source.config.residual and _SHORTCUT not in network.encoder.state_dict()):
        why = "its layers are your own" if is_own else "its first residual block would add them up out of place"
        raise InputError(
            f"train.warm_start: this run's tokens hold other inputs than that model's, and {why}.\n"
            "Give this run the same inputs, and the same data.summaries."
        )
    names = [name for name in source.encoder.state_dict() if name.endswith("weight_ih")]
    return names[: 2 if source.config.bidirectional else 1]


@torch.no_grad()
def take_head(head: nn.Module, source: nn.Module, codec: Codec) -> bool:
    """Returns whether it fits. `codec` is that model's, of the target. A new label starts as its rarest."""
    weights, own = dict(source.state_dict()), head.state_dict()
    for name, layer in head.named_modules():
        if isinstance(layer, LabelLayer) and f"{name}.bias" in weights:
            bias = weights[f"{name}.bias"]
            known, end = torch.arange(len(bias)).tensor_split([len(bias) - layer.has_end])
            rows = torch.cat([known, bias[known].argmin().expand(max(len(layer.bias) - len(bias), 0)), end])
            weights |= {key: weights[key][rows] for key in (f"{name}.weight", f"{name}.bias") if key in weights}
    weights.pop("thresholds", None)  # They are fitted anew, if at all.
    if "thresholds" in own:
        weights["thresholds"] = own["thresholds"]
    if {name: weight.shape for name, weight in own.items()} != {name: weight.shape for name, weight in weights.items()}:
        return False
    head.load_state_dict(weights)
    _recentre(head, codec)
    return True


def _recentre(head: nn.Module, theirs: Codec) -> None:
    """A head that estimated the distance from the old mean gives the same numbers from the new one."""
    for output in head.modules():
        if isinstance(output, Quantities) and isinstance(theirs, Scale):
            shift = np.subtract(theirs.mean, output.scale.mean) / theirs.deviation
            output.bias.add_(torch.from_numpy(shift.reshape(output.out_features, -1)[:, 0]).to(output.bias))
