"""A saved model: `model/` and `metrics.json`, as a run and a Spark ML stage have them."""

from contextlib import suppress
from typing import Any

from sparkseq import ownership
from sparkseq.errors import InputError
from sparkseq.model import store
from sparkseq.model.network import Network
from sparkseq.run.run_folder import METRICS, MODEL_FILES, is_run
from sparkseq.storage import Folder

_MODEL = "model"
_STAGE_METADATA = "metadata"


def save(network: Network, metrics: dict[str, Any], folder: Folder) -> None:
    """The new files are whole before the old ones go."""
    old = _replaced_files(folder)
    with ownership.scratch(folder) as staged:
        store.save_network(network, staged / _MODEL)
        if metrics:
            staged.write_json(METRICS, metrics)
        ownership.swap(folder, old, staged, last=f"{_MODEL}/{store.FORMAT.file}")


def metrics_beside(model: Folder) -> dict[str, Any]:
    """Empty if there are none to be had: a model predicts without them."""
    with suppress(OSError, InputError):
        if model.name == _MODEL and _is_metrics(metrics := model.parent.read_json(METRICS)):
            return metrics
    return {}


def _replaced_files(folder: Folder) -> list[str]:
    """Those of a model that was saved here. Raises if saving would replace or hide anything else."""
    if folder.info().is_file:
        raise InputError(f"{folder} is a file.\nSave the model to a folder.")
    if is_run(folder) or _is_model(folder):
        kind = "a run's folder" if is_run(folder) else "a model's own folder"
        raise InputError(f"{folder} is {kind}, and saving would replace its model.\nChoose another path.")
    model = folder / _MODEL
    store.FORMAT.check_not_newer(model)
    is_own = {_MODEL: _is_model(model), METRICS: _is_model(model) and bool(metrics_beside(model))}
    for name in (_STAGE_METADATA, _MODEL, METRICS):
        if folder.has(name) and not is_own.get(name):
            raise InputError(
                f"{folder}/{name} is not part of a model that `save` wrote, and would be replaced or taken for one.\n"
                "Choose another path, or move that away."
            )
    if not is_own[_MODEL]:
        return []
    return [METRICS, *(f"{_MODEL}/{name}" for name in model.names() if MODEL_FILES.fullmatch(name))]


def _is_model(folder: Folder) -> bool:
    """Other programs write a model.json too."""
    with suppress(InputError, NotADirectoryError, IsADirectoryError):
        store.FORMAT.read(folder)
        return True
    return False


def _is_metrics(content: Any) -> bool:
    return isinstance(content, dict) and {"validation", "test", "training", "data"} <= content.keys()
