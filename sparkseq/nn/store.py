"""A tree of layers on disk: `layers.json` and `weights.safetensors`."""

import hashlib
import json
import os
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch
from torch import Tensor, nn

from sparkseq.errors import InputError
from sparkseq.nn.atomic_files import AtomicFilePair
from sparkseq.nn.registry import build, describe

_HEADER = {"format": "layers", "version": 1}
_TREE = "layers.json"
_WEIGHTS = "weights.safetensors"


def snapshot(module: nn.Module) -> dict[str, Tensor]:
    """A copy of the weights on the CPU. Each has its own storage, as safetensors requires."""
    return {name: weight.detach().to("cpu", copy=True).contiguous() for name, weight in module.state_dict().items()}


def save(layer: nn.Module, folder: str | Path) -> None:
    """Write a registered module, and all that is in it, to a folder. It replaces saved layers, and nothing else."""
    frozen = [name for name, weight in layer.named_parameters() if not weight.requires_grad]
    stored = _HEADER | {"tree": describe(layer), "training": layer.training, "frozen": frozen}
    Path(folder).mkdir(parents=True, exist_ok=True)
    files = AtomicFilePair(Path(folder), _WEIGHTS, _TREE)
    with files.locked():
        _check_replaceable(files)
        with files.staging():
            safetensors.torch.save_file(snapshot(layer), files.new_data)
            files.new_index.write_text(json.dumps(stored | {"sha256": {_WEIGHTS: _checksum(files.new_data)}}, indent=1))


def load(folder: str | Path) -> nn.Module:
    """What `save` wrote, on the CPU. A name that is not registered is refused, and nothing is imported for it."""
    files = AtomicFilePair(Path(folder), _WEIGHTS, _TREE)
    with files.locked():
        return _load(files.folder, json.loads(files.index.read_bytes()), files.current_data)


def _load(folder: Path, stored: dict[str, Any], weights: Path) -> nn.Module:
    if (header := {key: stored.get(key) for key in _HEADER}) != _HEADER:
        raise ValueError(f"{folder}: this release reads {_HEADER}, got {header}")
    with torch.random.fork_rng(devices=[]):
        layer = build(stored["tree"])
    try:
        layer.load_state_dict(safetensors.torch.load(weights.read_bytes()), assign=True)
    except (RuntimeError, safetensors.SafetensorError) as error:
        raise ValueError(f"{folder}: the weights are damaged, or are not those of its layers: {error}") from None
    for name, weight in layer.named_parameters():
        weight.requires_grad_(name not in stored["frozen"])
    return layer.train(stored["training"])


def _check_replaceable(files: AtomicFilePair) -> None:
    hint = "Save to another folder, or move that file away."
    stored = _read_description(files.index)
    if stored is None and os.path.lexists(files.index):
        raise InputError(f"save would replace {files.index}, which does not describe saved layers.\n{hint}")
    if stored is not None and stored.get("version") != _HEADER["version"]:
        raise InputError(
            f"{files.folder} holds saved layers of version {stored.get('version')}, and this release writes version "
            f"{_HEADER['version']}.\nSave to another folder, or upgrade sparkseq."
        )
    owners = filter(None, (stored, _read_description(files.new_index)))  # The second is left by a save that was killed.
    if os.path.lexists(files.data) and not any(_are_weights_of(owner, files.data) for owner in owners):
        reason = f"is not the file that was saved with {_TREE}" if stored else "is not part of saved layers"
        raise InputError(f"save would replace {files.data}, which {reason}.\n{hint}")


def _read_description(path: Path) -> dict[str, Any] | None:
    """The parsed file, or None unless some version of `save` wrote it."""
    try:
        stored = json.loads(path.read_bytes()) if path.is_file() else None
    except ValueError:
        return None
    return stored if isinstance(stored, dict) and stored.get("format") == _HEADER["format"] else None


def _are_weights_of(stored: dict[str, Any], path: Path) -> bool:
    """Whether `path` has the weights saved with `stored`: by checksum, or without one, by names and shapes."""
    if not path.is_file():
        return False
    if "sha256" in stored:
        return stored["sha256"] == {_WEIGHTS: _checksum(path)}
    try:
        with safetensors.safe_open(path, "pt") as file:
            names = file.keys()
            found = {name: file.get_slice(name).get_shape() for name in names}
    except safetensors.SafetensorError:
        return False
    if not isinstance(stored.get("tree"), dict):
        return False
    try:
        with torch.random.fork_rng(devices=[]):
            layer = build(stored["tree"])
    except (ValueError, TypeError):  # This process does not know all its layers, so only a model's file can be told.
        return not path.with_name("model.json").exists()
    return found == {name: list(weight.shape) for name, weight in layer.state_dict().items()}


def _checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
