"""A tree of layers on disk: `layers.json` and `weights.safetensors`."""

import json
from pathlib import Path

import safetensors
import safetensors.torch
import torch
from torch import Tensor, nn

from sparkseq.nn.registry import build, describe

_STAMP = {"format": "layers", "version": 1}
_TREE, _WEIGHTS = "layers.json", "weights.safetensors"


def snapshot(module: nn.Module) -> dict[str, Tensor]:
    """A copy of the weights on the CPU. Each has its own storage, as safetensors requires."""
    return {name: weight.detach().to("cpu", copy=True).contiguous() for name, weight in module.state_dict().items()}


def save(layer: nn.Module, folder: str | Path) -> None:
    """Write a registered module, and all that is in it, to a folder."""
    frozen = [name for name, weight in layer.named_parameters() if not weight.requires_grad]
    stored = json.dumps(_STAMP | {"tree": describe(layer), "training": layer.training, "frozen": frozen}, indent=1)
    Path(folder).mkdir(parents=True, exist_ok=True)
    safetensors.torch.save_file(snapshot(layer), Path(folder, _WEIGHTS))
    Path(folder, _TREE).write_text(stored)


def load(folder: str | Path) -> nn.Module:
    """What `save` wrote, on the CPU. A name that is not registered is refused, and nothing is imported for it."""
    stored = json.loads(Path(folder, _TREE).read_bytes())
    if (stamp := {key: stored.get(key) for key in _STAMP}) != _STAMP:
        raise ValueError(f"{folder}: this release reads {_STAMP}, got {stamp}")
    with torch.random.fork_rng(devices=[]):
        layer = build(stored["tree"])
    try:
        layer.load_state_dict(safetensors.torch.load(Path(folder, _WEIGHTS).read_bytes()), assign=True)
    except (RuntimeError, safetensors.SafetensorError) as error:
        raise ValueError(f"{folder}: the weights are damaged, or are not those of its layers: {error}") from None
    for name, weight in layer.named_parameters():
        weight.requires_grad_(name not in stored["frozen"])
    return layer.train(stored["training"])
