"""The model folder: JSON and safetensors. Loading it runs none of its content."""

from functools import partial
from pathlib import Path

import safetensors
import safetensors.torch
import torch
from pydantic import ValidationError

from sparkseq.columns.time import Time
from sparkseq.config.schema import ModelConfig
from sparkseq.dataset.preprocessor import Preprocessor
from sparkseq.errors import InputError
from sparkseq.examples.fields import Field
from sparkseq.examples.spec import DataSpec
from sparkseq.formats import Format
from sparkseq.model import allocation_limit
from sparkseq.model.network import Network
from sparkseq.model.networks import make_network
from sparkseq.nn.store import snapshot
from sparkseq.settings import Settings
from sparkseq.storage import Folder
from sparkseq.tasks.task_list import TaskList

FORMAT = Format("model", "model.json", version=5)
WEIGHTS = "weights.safetensors"
_KEYS_OF_VERSION_5 = {"residual", "share_embeddings", "repeats", "later_share", "exclude_seen", "end", "fit_thresholds"}


class Description(Settings):
    model: ModelConfig
    task: TaskList

    @classmethod
    def load(cls, folder: Folder) -> "Description":
        try:
            return cls.model_validate(FORMAT.read(folder))
        except ValidationError as error:
            raise _damaged(folder, error) from None

    def version(self, preprocessor: Preprocessor) -> int:
        """The earliest that can hold it, so that an earlier release opens what it can, and names what it cannot."""
        keys = {key for section in (self.model, *self.task) for key in section.model_dump()}
        predicts_time = any(isinstance(preprocessor.spec.inputs[name], Time) for name in preprocessor.spec.shifted)
        if (
            keys & _KEYS_OF_VERSION_5
            or self.model.cell == "mingru"
            or self.model.pooling == "attention"
            or predicts_time
        ):
            return 5
        return preprocessor.document.version

    def check(self, spec: DataSpec) -> None:
        """Raise a ValueError unless this is a model of the data that `spec` reads."""
        targets = [task.target for task in self.task if task.target]
        if targets != list(spec.targets):
            raise ValueError(
                f"its task has the target {', '.join(targets)}, and its encoding {', '.join(spec.targets)}."
            )
        for task in self.task:
            if task.target and not _is_read_as(task.fields()[0], spec.targets[task.target]):
                raise ValueError(f'its encoding does not read "{task.target}" for {task.type} per {task.per}.')
        self.model.check(self.task)
        self.task.check(spec.inputs, self.model.bidirectional)


def _is_read_as(declared: Field, stored: Field) -> bool:
    if any(getattr(declared, key) != getattr(stored, key) for key in ("is_shifted", "end", "has_own_length", "is_set")):
        return False
    own, read = declared.column, stored.column
    return own is None or (read is not None and (own.type, own.per) == (read.type, read.per))


def model_folder(path: str | Path | Folder) -> Folder:
    """A model may be named by its own folder or by its run's."""
    folder = path if isinstance(path, Folder) else Folder.at(path)
    if folder.has("stages") and not folder.has("model"):
        ours = [f"{folder}/stages/{name}" for name in (folder / "stages").names() if folder.has(f"stages/{name}/model")]
        raise InputError(
            f"{folder} is a Spark ML pipeline, which only Spark can run whole.\n"
            f"Name its SequenceModel stage: {' or '.join(ours) or 'it has none'}"
        )
    return folder / "model" if folder.has("model") else folder


def save_network(network: Network, folder: Folder) -> None:
    files = network.preprocessor.files() | {WEIGHTS: safetensors.torch.save(snapshot(network))}
    # Which code to run is for whoever loads the model to say, so the modules are not part of it.
    config = network.config.model_copy(update={"modules": []})
    description = Description(model=config, task=network.tasks)
    FORMAT.write(folder, description.model_dump(mode="json"), files, description.version(network.preprocessor))


def load_network(folder: Folder) -> Network:
    """The description is trusted only as far as the encoding and the weights bear it out."""
    description, preprocessor = Description.load(folder), Preprocessor.load(folder, FORMAT)
    try:
        weights = safetensors.torch.load(FORMAT.read_file(folder, WEIGHTS))
    except (FileNotFoundError, safetensors.SafetensorError) as error:
        raise _damaged(folder, error) from None
    build = partial(make_network, preprocessor, description.model, description.task, is_stored=True)
    try:
        description.check(preprocessor.spec)
        with torch.random.fork_rng(devices=[]):  # Loading leaves the caller's random numbers alone.
            network = allocation_limit.within(weights, len(preprocessor.codecs), build)
        network.take(weights)
    except allocation_limit.Exceeded:
        raise _damaged(folder, f"{FORMAT.file} describes a far larger model than {WEIGHTS} holds.") from None
    except (InputError, MemoryError):
        raise
    except Exception as error:  # A layer's constructor may fail in any way on arguments that it was not saved with.
        raise _damaged(folder, error) from error
    return network.eval()


def _damaged(folder: Folder, why: Exception | str) -> InputError:
    return InputError(f"the model in {folder} is incomplete or damaged: {why}")
