"""A run that starts from another run's model: its layers, its vocabularies and scales, and its weights."""

import hashlib
from collections.abc import Iterator
from typing import Any

import numpy as np
import safetensors.torch
import torch

from sparkseq.columns import arrays
from sparkseq.columns.column import Codec, Column
from sparkseq.columns.scale import Scale
from sparkseq.columns.vocabulary import FIRST_ID, Vocabulary
from sparkseq.config.files import make_config
from sparkseq.config.schema import DECODER_KEYS, Config, ModelConfig
from sparkseq.dataset import preprocessor
from sparkseq.errors import InputError
from sparkseq.examples.spec import DataSpec
from sparkseq.model import store
from sparkseq.model.network import Network
from sparkseq.model.user_modules import import_modules
from sparkseq.storage import Folder
from sparkseq.tasks.outputs.quantities import Quantities
from sparkseq.tasks.target import Target
from sparkseq.tasks.task import Task
from sparkseq.tasks.task_list import TaskList

_KEY = "train.warm_start"
_LAYER_KEYS = ("cell", "cell_options", "layers", "hidden", "bidirectional", "batch_norm", "encoder", "embedding")
"""The keys of `model` that the weights depend on."""


class WarmStart:
    def __init__(self, path: str, recounts: bool = True) -> None:
        """Without `recounts` it lends its counts and its target's mean too, for a run that began with those."""
        self._folder, self._recounts = store.model_folder(path), recounts
        try:
            self._description = store.Description.load(self._folder)
            self._preprocessor = preprocessor.Preprocessor.load(self._folder, store.FORMAT)
        except (InputError, FileNotFoundError) as error:
            raise InputError(f"{_KEY}: {error}") from None

    @property
    def digest(self) -> str:
        """Of all that it lends to a prepared data set."""
        mark = b"recounted" if self._recounts else b""
        return hashlib.sha256(self._folder.read(preprocessor.FILE) + mark).hexdigest()

    def adopted_by(self, config: Config) -> Config:
        """`config` with that model's layers, and its inputs in that model's order.

        For the same task and target, the keys on which a prediction depends default to that model's too.
        """
        if Folder(config.output).holds(self._folder):
            raise InputError(f"{_KEY}: {self._folder} lies in output, so this run would replace it.\nChoose another.")
        import_modules(config.model.modules)
        try:
            store.load_network(self._folder)
        except InputError as error:
            raise InputError(f"{_KEY}: {error}") from None
        theirs = self._preprocessor.spec.inputs
        if set(theirs) != set(config.inputs):
            raise InputError(
                f"{_KEY}: that model reads {', '.join(theirs)}, and this one {', '.join(config.inputs)}.\n"
                "Give this run the same inputs."
            )
        inputs = {name: config.inputs[name] for name in theirs}
        for name, column in inputs.items():
            self._check_same(name, column)
        layers = self._layers(config)
        for key in layers.keys() & config.model.model_fields_set:
            if getattr(config.model, key) not in (layers[key], None):
                raise InputError(
                    f"model.{key}: it is {getattr(config.model, key)}, but {layers[key]} in the model of {_KEY}.\n"
                    "Remove the key: a warm start takes that model's layers."
                )
        if layers["bidirectional"] and config.task.causal:
            raise InputError(
                f"{_KEY}: that model reads in both directions, so it would see the token that it predicts."
            )
        keeps_to_the_past = not (config.task.looks_ahead(bool(config.data.order_by)) or config.task.has_decoder)
        if layers["bidirectional"] and config.model.bidirectional is None and keeps_to_the_past:
            raise InputError(
                f"{_KEY}: that model reads in both directions, so a prediction would see later events.\n"
                "If that is meant, set model.bidirectional to true."
            )
        is_continued = any(map(self._counterpart, config.task))
        if is_continued and "pooling" not in config.model.model_fields_set:
            layers["pooling"] = self._description.model.pooling
        adopted = make_config(config.model_dump() | {"inputs": inputs, "model": config.model.model_dump() | layers})
        return adopted.model_copy(update={"task": config.task.replaced(list(map(self._continued, config.task)))})

    def _continued(self, task: Task) -> Task:
        if not (source := self._counterpart(task)):
            return task
        return task.continuing(source, Target.of(self._preprocessor, task.target), task.model_fields_set)

    def codecs(self, spec: DataSpec, learned: dict[str, Codec]) -> dict[str, Codec]:
        """That model's ids and scales for the inputs, and for each target too whose head can serve.

        The counts, and a target's mean and outliers, are this run's own: baselines and weights come from them.
        """
        theirs = self._preprocessor.codecs
        for name in spec.inputs:
            if (own := learned[name].shape) != (other := theirs[name].shape):
                raise InputError(f"inputs.{name}: a token has the shape {own}, but {other} in the model of {_KEY}.")
        shared = list(spec.inputs)
        for name, target in spec.targets.items():
            source = self._preprocessor.spec.targets.get(name)
            is_read_alike = source and (target.column, target.is_set) == (source.column, source.is_set)
            if is_read_alike and _covers(theirs[name], learned[name]):
                shared.append(name)
        if not self._recounts:
            return learned | {name: theirs[name] for name in shared}
        return learned | {name: _recounted(theirs[name], learned[name], name in spec.inputs) for name in shared}

    def load_into(self, network: Network) -> str:
        """Returns a note that says what was taken."""
        weights = safetensors.torch.load(store.FORMAT.read_file(self._folder, store.WEIGHTS))
        codecs, theirs = network.preprocessor.codecs, self._preprocessor.codecs
        if not all(_reads_alike(codecs[name], theirs.get(name)) for name in network.preprocessor.spec.inputs):
            raise InputError(f"{_KEY}: {self._folder} has changed since the data was prepared.\nPass --overwrite.")
        network.take(
            network.state_dict() | {name: own for name, own in weights.items() if not name.startswith("head.")}
        )
        heads = []
        for task in network.tasks:
            is_taken = self._load_head(network, task, weights)
            heads.append(f"{'its' if is_taken else 'a new'} head" + (f" for {task.name}" if task.name else ""))
        note = f"Starting from the model in {self._folder}, with {' and '.join(heads)}."
        changes = "; ".join(self._changes(network))
        return f"{note} It predicts otherwise than that model: {changes}." if changes else note

    def _load_head(self, network: Network, task: Task, weights: dict[str, torch.Tensor]) -> bool:
        """Returns whether that model has a head that serves this task."""
        source = self._counterpart(task)
        if not source or source.per not in task.answers_per:
            return False
        head, codec = network.heads[task.name], self._preprocessor.codecs[task.target]
        prefix = _head_prefix(self._description.task, source)
        theirs = {name.removeprefix(prefix): weight for name, weight in weights.items() if name.startswith(prefix)}
        fits = {name: own.shape for name, own in head.state_dict().items()} == {n: w.shape for n, w in theirs.items()}
        if not (fits and _answers_alike(network.preprocessor.codecs[task.target], codec)):
            return False
        head.load_state_dict(theirs)
        _recentre(head, codec)
        task.adapt_head(head, source, Target.of(self._preprocessor, task.target))
        return True

    def _counterpart(self, task: Task) -> Task | None:
        """That model's task of the same type and target."""
        return next((own for own in self._description.task if (own.type, own.target) == (task.type, task.target)), None)

    def _layers(self, config: Config) -> dict[str, Any]:
        """Beside a tree, the named keys describe only a decoder, which this run may lack or choose anew."""
        source = self._description.model
        layers = {key: getattr(source, key) for key in _LAYER_KEYS}
        if not source.encoder:
            return layers
        for key in layers.keys() & DECODER_KEYS:
            if not config.task.has_decoder:
                layers[key] = ModelConfig.model_fields[key].default
            elif key in config.model.model_fields_set:
                del layers[key]
        return layers

    def _changes(self, network: Network) -> Iterator[str]:
        """In what its predictions depend on, besides the weights."""
        continued = [
            (task, source)
            for task in network.tasks.resolve(network.preprocessor)
            if (source := self._counterpart(task))
        ]
        if not continued:
            return
        sections: list[tuple[str, object, object, tuple[str, ...]]] = [
            ("model", network.config, self._description.model, ("pooling", "cell", "cell_options", "layers", "hidden")),
            *((task.section, task, source, ("per", *task.prediction_keys)) for task, source in continued),
            ("data", network.preprocessor.spec, self._preprocessor.spec, ("max_length", "overlong")),
        ]
        for section, own, theirs, keys in sections:
            for key in keys:
                if getattr(own, key) != getattr(theirs, key):
                    yield f"{section}.{key} is {getattr(own, key)} here and {getattr(theirs, key)} there"

    def _check_same(self, name: str, own: Column) -> None:
        theirs = self._preprocessor.spec.inputs[name]
        for key in type(own).model_fields:
            if key != "per" and getattr(own, key) != getattr(theirs, key, None):
                raise InputError(
                    f"inputs.{name}: its {key} is {getattr(own, key)}, but {getattr(theirs, key, None)} in the model "
                    f"of {_KEY}.\nMake them alike."
                )


def _head_prefix(tasks: TaskList, task: Task) -> str:
    """Of the names of its head's weights."""
    return f"head.{list(tasks).index(task)}." if tasks.are_named else "head."


def _covers(theirs: Codec, learned: Codec) -> bool:
    if isinstance(theirs, Vocabulary) and isinstance(learned, Vocabulary):
        return set(learned.values) <= set(theirs.values)
    return type(theirs) is type(learned) and theirs.shape == learned.shape


def _recounted(theirs: Codec, learned: Codec, is_input: bool) -> Codec:
    if isinstance(theirs, Scale):
        assert isinstance(learned, Scale)
        return theirs.model_copy(update={"bounds": learned.bounds} | ({} if is_input else {"mean": learned.mean}))
    assert isinstance(learned, Vocabulary)
    counts = np.zeros(FIRST_ID + len(theirs.values), np.int64)
    np.add.at(counts, arrays.to_numpy(theirs.encode(learned.array)), np.array(learned.counts, np.int64))
    return Vocabulary(values=theirs.values, counts=counts[FIRST_ID:].tolist())


def _reads_alike(own: Codec, theirs: Codec | None) -> bool:
    if isinstance(own, Vocabulary) and isinstance(theirs, Vocabulary):
        return own.values == theirs.values
    if isinstance(own, Scale) and isinstance(theirs, Scale):
        return own.model_copy(update={"bounds": theirs.bounds}) == theirs
    return False


def _answers_alike(own: Codec, theirs: Codec) -> bool:
    if isinstance(own, Scale) and isinstance(theirs, Scale):
        return (own.shape, own.deviation) == (theirs.shape, theirs.deviation)
    return _reads_alike(own, theirs)


@torch.no_grad()
def _recentre(head: torch.nn.Module, theirs: Codec) -> None:
    """A head that estimated the distance from the old mean gives the same numbers from the new one."""
    for output in head.modules():
        if isinstance(output, Quantities) and isinstance(theirs, Scale):
            shift = np.subtract(theirs.mean, output.scale.mean) / theirs.deviation
            output.bias.add_(torch.from_numpy(shift.reshape(output.out_features, -1)[:, 0]).to(output.bias))
