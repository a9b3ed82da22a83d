"""A run that starts from another run's model: its layers, its vocabularies and scales, and its weights."""

import hashlib

import safetensors.torch

from sparkseq.columns.column import Codec, Column
from sparkseq.columns.scale import Scale
from sparkseq.columns.vocabulary import Vocabulary
from sparkseq.config.files import make_config
from sparkseq.config.schema import Config
from sparkseq.dataset import encoding
from sparkseq.dataset.recipe import Recipe
from sparkseq.errors import InputError
from sparkseq.model import store
from sparkseq.model.network import Network
from sparkseq.storage import Folder

_KEY = "train.warm_start"
_LAYER_KEYS = ("cell", "cell_options", "layers", "hidden", "bidirectional", "batch_norm", "encoder", "embedding")
"""The keys of `model` that the weights depend on."""


class WarmStart:
    def __init__(self, path: str) -> None:
        self._folder = store.model_folder(path)
        try:
            self._description = store.Description.load(self._folder)
            self._encoding = encoding.Encoding.load(self._folder, store.FORMAT)
        except (InputError, FileNotFoundError) as error:
            raise InputError(f"{_KEY}: {error}") from None

    @property
    def digest(self) -> str:
        """Of all that it lends to a prepared data set."""
        return hashlib.sha256(self._folder.read(encoding.FILE)).hexdigest()

    def adopted_by(self, config: Config) -> Config:
        """`config` with that model's layers, and its inputs in that model's order."""
        if Folder(config.output).holds(self._folder):
            raise InputError(f"{_KEY}: {self._folder} lies in output, so this run would replace it.\nChoose another.")
        theirs = self._encoding.recipe.inputs
        if set(theirs) != set(config.inputs):
            raise InputError(
                f"{_KEY}: that model reads {', '.join(theirs)}, and this one {', '.join(config.inputs)}.\n"
                "Give this run the same inputs."
            )
        inputs = {name: config.inputs[name] for name in theirs}
        for name, column in inputs.items():
            self._check_same(name, column)
        layers = {key: getattr(self._description.model, key) for key in _LAYER_KEYS}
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
        keeps_to_the_past = not (config.task.looks_ahead(bool(config.data.group_by)) or config.task.decodes)
        if layers["bidirectional"] and config.model.bidirectional is None and keeps_to_the_past:
            raise InputError(
                f"{_KEY}: that model reads in both directions, so a prediction would see later events.\n"
                "If that is meant, set model.bidirectional to true."
            )
        return make_config(config.model_dump() | {"inputs": inputs, "model": config.model.model_dump() | layers})

    def codecs(self, recipe: Recipe, learned: dict[str, Codec]) -> dict[str, Codec]:
        """That model's for the inputs, and for the target too if its head can serve."""
        theirs = self._encoding.codecs
        for name in recipe.inputs:
            if (own := _shape(learned[name])) != (other := _shape(theirs[name])):
                raise InputError(f"inputs.{name}: a token has the shape {own}, but {other} in the model of {_KEY}.")
        target, other_recipe = recipe.target, self._encoding.recipe
        same_target = target == other_recipe.target and recipe.target_column == other_recipe.target_column
        shared = [*recipe.inputs, *[target] * (same_target and _covers(theirs[target], learned[target]))]
        return learned | {name: theirs[name] for name in shared}

    def load_into(self, network: Network) -> str:
        """Returns a note that says what was taken."""
        weights = safetensors.torch.load(store.FORMAT.read_file(self._folder, store.WEIGHTS))
        target = network.task.target
        own, task = network.state_dict(), self._description.task
        codecs = network.encoding.codecs
        if any(codecs[name] != self._encoding.codecs.get(name) for name in network.encoding.recipe.inputs):
            raise InputError(f"{_KEY}: {self._folder} has changed since the data was prepared.\nPass --overwrite.")
        takes_head = (
            (task.type, task.target) == (network.task.type, target)
            and codecs[target] == self._encoding.codecs[target]
            and {name: w.shape for name, w in own.items()} == {name: w.shape for name, w in weights.items()}
        )
        taken = {name: weight for name, weight in weights.items() if takes_head or not name.startswith("head.")}
        network.load_state_dict(own | taken)
        return f"Starting from the model in {self._folder}, with {'its' if takes_head else 'a new'} head."

    def _check_same(self, name: str, own: Column) -> None:
        theirs = self._encoding.recipe.inputs[name]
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
