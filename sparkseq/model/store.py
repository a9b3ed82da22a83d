"""The model folder: JSON and safetensors. Loading it runs none of its content."""

from pathlib import Path

import safetensors
import safetensors.torch
import torch
from pydantic import ValidationError

from sparkseq.config.schema import ModelConfig
from sparkseq.dataset.encoding import Encoding
from sparkseq.errors import InputError
from sparkseq.formats import Format
from sparkseq.model.network import Network
from sparkseq.nn.store import snapshot
from sparkseq.settings import Settings
from sparkseq.storage import Folder
from sparkseq.tasks import AnyTask

FORMAT = Format("model", "model.json", version=1)
WEIGHTS = "weights.safetensors"


class Description(Settings):
    model: ModelConfig
    task: AnyTask

    @classmethod
    def load(cls, folder: Folder) -> "Description":
        return cls.model_validate(FORMAT.read(folder))


def model_folder(path: str | Path) -> Folder:
    """A model may be named by its own folder or by its run's."""
    folder = Folder.at(path)
    if folder.has("stages") and not folder.has("model"):
        ours = [f"{folder}/stages/{name}" for name in (folder / "stages").names() if folder.has(f"stages/{name}/model")]
        raise InputError(
            f"{folder} is a Spark ML pipeline, which only Spark can run whole.\n"
            f"Name its SequenceModel stage: {' or '.join(ours) or 'it has none'}"
        )
    return folder / "model" if folder.has("model") else folder


def save_network(network: Network, folder: Folder) -> None:
    files = network.encoding.files() | {WEIGHTS: safetensors.torch.save(snapshot(network))}
    # Which code to run is for whoever loads the model to say, so the modules are not part of it.
    config = network.config.model_copy(update={"modules": []})
    FORMAT.write(folder, Description(model=config, task=network.task).model_dump(mode="json"), files)


def load_network(folder: Folder) -> Network:
    try:
        description = Description.load(folder)
        with torch.random.fork_rng(devices=[]):  # Loading leaves the caller's random numbers alone.
            network = Network(Encoding.load(folder, FORMAT), description.model, description.task)
        network.load_state_dict(safetensors.torch.load(FORMAT.read_file(folder, WEIGHTS)))
    except (FileNotFoundError, ValidationError, RuntimeError, safetensors.SafetensorError) as error:
        raise InputError(f"the model in {folder} is incomplete or damaged: {error}") from None
    return network.eval()
