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
from sparkseq.tasks.task import Task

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
        return hashlib.sha256(self._folder.read(preprocessor.FILE) + b"recounted" * self._recounts).hexdigest()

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
        if layers["bidirectional"] and config.task.is_causal:
            raise InputError(
                f"{_KEY}: that model reads in both directions, so it would see the token that it predicts."
            )
        keeps_to_the_past = not (config.task.looks_ahead(bool(config.data.order_by)) or config.task.decodes)
        if layers["bidirectional"] and config.model.bidirectional is None and keeps_to_the_past:
            raise InputError(
                f"{_KEY}: that model reads in both directions, so a prediction would see later events.\n"
                "If that is meant, set model.bidirectional to true."
            )
        is_continued = self._has_task(config.task)
        if is_continued and "pooling" not in config.model.model_fields_set:
            layers["pooling"] = self._description.model.pooling
        adopted = make_config(config.model_dump() | {"inputs": inputs, "model": config.model.model_dump() | layers})
        if not is_continued:
            return adopted
        task = adopted.task.continuing(self._description.task, self._preprocessor, config.task.model_fields_set)
        return adopted.model_copy(update={"task": task})

    def codecs(self, spec: DataSpec, learned: dict[str, Codec]) -> dict[str, Codec]:
        """That model's ids and scales for the inputs, and for the target too if its head can serve.

        The counts, and a target's mean and outliers, are this run's own: baselines and weights come from them.
        """
        theirs = self._preprocessor.codecs
        for name in spec.inputs:
            if (own := _shape(learned[name])) != (other := _shape(theirs[name])):
                raise InputError(f"inputs.{name}: a token has the shape {own}, but {other} in the model of {_KEY}.")
        target, other_spec = spec.target, self._preprocessor.spec
        same_target = target == other_spec.target and spec.target_column == other_spec.target_column
        shared = [*spec.inputs, *[target] * (same_target and _covers(theirs[target], learned[target]))]
        if not self._recounts:
            return learned | {name: theirs[name] for name in shared}
        return learned | {name: _recounted(theirs[name], learned[name], name in spec.inputs) for name in shared}

    def load_into(self, network: Network) -> str:
        """Returns a note that says what was taken."""
        weights = safetensors.torch.load(store.FORMAT.read_file(self._folder, store.WEIGHTS))
        own, codecs, theirs = network.state_dict(), network.preprocessor.codecs, self._preprocessor.codecs
        if not all(_reads_alike(codecs[name], theirs.get(name)) for name in network.preprocessor.spec.inputs):
            raise InputError(f"{_KEY}: {self._folder} has changed since the data was prepared.\nPass --overwrite.")
        target, is_continued = network.task.target, self._has_task(network.task)
        takes_head = (
            is_continued
            and (network.task.is_causal or network.task.per == self._description.task.per)
            and _answers_alike(codecs[target], theirs[target])
            and {name: w.shape for name, w in own.items()} == {name: w.shape for name, w in weights.items()}
        )
        network.take(own | {name: w for name, w in weights.items() if takes_head or not name.startswith("head.")})
        if takes_head:
            _recentre(network, theirs[target])
        note = f"Starting from the model in {self._folder}, with {'its' if takes_head else 'a new'} head."
        changes = "; ".join(self._changes(network)) if is_continued else ""
        return f"{note} It predicts otherwise than that model: {changes}." if changes else note

    def _has_task(self, task: Task) -> bool:
        return (task.type, task.target) == (self._description.task.type, self._description.task.target)

    def _layers(self, config: Config) -> dict[str, Any]:
        """Beside a tree, the named keys describe only a decoder, which this run may lack or choose anew."""
        source = self._description.model
        layers = {key: getattr(source, key) for key in _LAYER_KEYS}
        for key in layers.keys() & DECODER_KEYS if source.encoder else ():
            if not config.task.decodes:
                layers[key] = ModelConfig.model_fields[key].default
            elif key in config.model.model_fields_set:
                del layers[key]
        return layers

    def _changes(self, network: Network) -> Iterator[str]:
        """In what its predictions depend on, besides the weights."""
        task, source = network.task, self._description
        for section, own, theirs, keys in (
            ("model", network.config, source.model, ("pooling", "cell", "cell_options", "layers", "hidden")),
            ("task", task.resolve(network.preprocessor), source.task, ("per", *task.prediction_keys)),
            ("data", network.preprocessor.spec, self._preprocessor.spec, ("max_length", "overlong")),
        ):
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


def _shape(codec: Codec) -> tuple[int, ...]:
    return codec.shape if isinstance(codec, Scale) else ()


def _covers(theirs: Codec, learned: Codec) -> bool:
    if isinstance(theirs, Vocabulary) and isinstance(learned, Vocabulary):
        return set(learned.values) <= set(theirs.values)
    return _shape(theirs) == _shape(learned)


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
def _recentre(network: Network, theirs: Codec) -> None:
    """A head that estimated the distance from the old mean gives the same numbers from the new one."""
    for output in network.head.modules():
        if isinstance(output, Quantities) and isinstance(theirs, Scale):
            shift = np.subtract(theirs.mean, output.scale.mean) / theirs.deviation
            output.bias.add_(torch.from_numpy(shift.reshape(output.out_features, -1)[:, 0]).to(output.bias))
