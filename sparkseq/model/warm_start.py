"""A run that starts from another run's model: its layers, its vocabularies and scales, and its weights."""

import hashlib
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from sparkseq.columns.category import Category
from sparkseq.columns.column import Codec, Column
from sparkseq.columns.vocabulary import Vocabulary
from sparkseq.config.files import make_config
from sparkseq.config.schema import DECODER_KEYS, Config, ModelConfig
from sparkseq.dataset import preprocessor
from sparkseq.dataset.preprocessor import Preprocessor
from sparkseq.errors import InputError
from sparkseq.examples.spec import DataSpec
from sparkseq.model import store
from sparkseq.model.inherited_codecs import answers_alike, covers, grown, reads_alike, recounted
from sparkseq.model.inherited_weights import take_encoder, take_forecaster, take_head, take_inputs
from sparkseq.model.network import Network
from sparkseq.model.user_modules import import_modules
from sparkseq.storage import Folder
from sparkseq.tasks.target import Target
from sparkseq.tasks.task import Task

_KEY = "train.warm_start"
_LAYER_KEYS = (
    "cell",
    "cell_options",
    "layers",
    "hidden",
    "residual",
    "bidirectional",
    "batch_norm",
    "encoder",
    "embedding",
)
"""The keys of `model` that the weights depend on."""


class WarmStart:
    def __init__(self, path: str, recounts: bool = True, grows: bool = True) -> None:
        """Without `recounts` it lends its counts and its target's mean too, for a run that began with those."""
        self._folder = store.model_folder(path)
        self._recounts = recounts
        self._grows = grows
        try:
            self._description = store.Description.load(self._folder)
            self._preprocessor = Preprocessor.load(self._folder, store.FORMAT)
        except (InputError, FileNotFoundError) as error:
            raise InputError(f"{_KEY}: {error}") from None

    @property
    def digest(self) -> str:
        """Of all that it lends to a prepared data set."""
        mark = (b"recounted" if self._recounts else b"") + (b"" if self._grows else b"fixed")
        return hashlib.sha256(self._folder.read(preprocessor.FILE) + mark).hexdigest()

    @property
    def inputs(self) -> dict[str, Column]:
        return self._preprocessor.spec.inputs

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
        self._check_forecasts(config)
        config = self._with_inputs(config)
        layers = self._layers(config)
        for key in layers.keys() & config.model.model_fields_set:
            if getattr(config.model, key) not in (layers[key], None, layers[key] or False):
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
        if self._description.model.members and not config.model.members:
            layers["members"] = self._description.model.members
        adopted = self._with_summaries(config.with_keys("model", **layers), is_continued)
        make_config(adopted.model_dump())  # It checks that the keys go together.
        return adopted.model_copy(update={"task": config.task.replaced(list(map(self._continued, config.task)))})

    def _check_forecasts(self, config: Config) -> None:
        own, theirs = config.task.forecast, self._description.task.forecast
        if not (own or theirs):
            return
        if not (own and theirs):
            raise InputError(f"{_KEY}: a forecast reads windows of series, so only a forecast goes on from one.")
        for key in ("target", "horizon", *own.model_fields_set & {"quantiles", "season", "context"}):
            if getattr(own, key) not in (getattr(theirs, key), None):
                raise InputError(
                    f"task.{key}: it is {getattr(own, key)}, but {getattr(theirs, key)} in the model of {_KEY}.\n"
                    "Make them alike, or train anew."
                )

    def _with_inputs(self, config: Config) -> Config:
        """The two may differ in the inputs that describe a whole example, which events with no labels do not have."""
        spec = self._preprocessor.spec
        lacking = [name for name in spec.inputs if name not in config.inputs and name not in spec.label_inputs]
        added = [name for name, own in config.inputs.items() if name not in spec.inputs and own.per != "sequence"]
        if lacking or (added and not config.data.labels):
            raise InputError(
                f"{_KEY}: that model reads {', '.join(spec.inputs)}, and this one {', '.join(config.inputs)}.\n"
                "Give this run the same inputs."
            )
        shared = {name: config.inputs[name] for name in spec.inputs if name in config.inputs}
        for name, column in shared.items():
            self._check_same(name, column)
        return config.model_copy(update={"inputs": shared | config.inputs})

    def _with_summaries(self, config: Config, is_continued: bool) -> Config:
        """A model that goes on learning its task reads the events as it did."""
        if not (is_continued and config.data.summaries is None and config.has_summaries):
            return config
        return config.with_keys("data", summaries=bool(self._preprocessor.history))

    def _continued(self, task: Task) -> Task:
        if not (source := self._counterpart(task)):
            return task
        return task.continuing(source, Target.of(self._preprocessor, task.target), task.model_fields_set)

    def codecs(self, spec: DataSpec, learned: dict[str, Codec]) -> dict[str, Codec]:
        """That model's ids and scales for the inputs, and for each target too whose head can serve.

        The counts, and a target's mean and outliers, are this run's own: baselines and weights come from them.
        """
        theirs = self._preprocessor.codecs
        shared = [name for name in spec.inputs if name in self._preprocessor.spec.inputs]
        for name in shared:
            if (own := learned[name].shape) != (other := theirs[name].shape):
                raise InputError(f"inputs.{name}: a token has the shape {own}, but {other} in the model of {_KEY}.")
        for name, target in spec.targets.items():
            source = self._preprocessor.spec.targets.get(name)
            is_read_alike = source and (target.column, target.is_set) == (source.column, source.is_set)
            if is_read_alike and covers(theirs[name], learned[name]):
                shared.append(name)
        if not self._recounts:
            return learned | {name: theirs[name] for name in shared}
        codecs = dict(learned)
        for name in shared:
            codec, new, column = theirs[name], learned[name], spec.inputs.get(name)
            if self._grows and isinstance(column, Category):
                assert isinstance(codec, Vocabulary)
                assert isinstance(new, Vocabulary)
                codec = grown(codec, new, column.max_vocab)
            codecs[name] = recounted(codec, new, is_input=column is not None)
        return codecs

    def with_layout(self, own: Preprocessor) -> Preprocessor:
        """With that model's summaries if its members can serve, and else with its unit of time."""
        if own.series:
            return self._with_windows(own)
        theirs = self._preprocessor.history
        if not (own.history and theirs and own.history.kind == theirs.kind):
            return own
        if own.has_members and self._preprocessor.has_members and _roles(own.spec) == _roles(self._preprocessor.spec):
            return replace(own, history=theirs)
        return replace(own, history=own.history.model_copy(update={"span": theirs.span}))

    def _with_windows(self, own: Preprocessor) -> Preprocessor:
        found, theirs = own.series, self._preprocessor.series
        assert found
        assert theirs
        if str(found.frequency) != str(theirs.frequency):
            raise InputError(f"{_KEY}: a period is {found.frequency} here, and {theirs.frequency} there.\nTrain anew.")
        if own.spec.constants != self._preprocessor.spec.constants:
            raise InputError(f"{_KEY}: other inputs are constant for a series there.\nMake them alike.")
        shape = theirs.model_dump(include={"season", "lag", "patch", "context", "cycles", "events"})
        spec = own.spec.with_series(season=theirs.season, context=theirs.context)
        return replace(own, spec=spec, series=found.model_copy(update=shape))

    def load_into(self, network: Network) -> str:
        """Returns a note that says what was taken."""
        source = store.load_network(self._folder)
        codecs, theirs = network.preprocessor.codecs, source.preprocessor.codecs
        shared = network.inputs.by_name.keys() & source.inputs.by_name.keys()
        if not all(reads_alike(codecs[name], theirs[name]) for name in shared):
            raise InputError(f"{_KEY}: {self._folder} has changed since the data was prepared.\nPass --overwrite.")
        take_inputs(network, source)
        if network.attention and source.attention:
            network.attention.load_state_dict(source.attention.state_dict())
        if network.preprocessor.series:
            take_forecaster(network, source)
            return f"Starting from the model in {self._folder}."
        take_encoder(network, source)
        has_same_vectors = _take_members(network, source)
        heads = []
        for task in network.tasks:
            is_taken = has_same_vectors and self._load_head(network, task, source)
            heads.append(f"{'its' if is_taken else 'a new'} head" + (f" for {task.name}" if task.name else ""))
        note = f"Starting from the model in {self._folder}, with {' and '.join(heads)}."
        changes = "; ".join(self._changes(network))
        return f"{note} It predicts otherwise than that model: {changes}." if changes else note

    def _load_head(self, network: Network, task: Task, trained: Network) -> bool:
        """Returns whether that model has a head that serves this task."""
        source = self._counterpart(task)
        if not source or source.per not in task.answers_per:
            return False
        head, target = network.heads[task.name], Target.of(self._preprocessor, task.target)
        own = Target.of(network.preprocessor, task.target)
        if bool(own.field.end) != bool(target.field.end):
            return False
        codecs, theirs = network.preprocessor.codecs, self._preprocessor.codecs
        if task.target and not answers_alike(codecs[own.name], theirs[own.name]):
            return False
        if not take_head(head, trained.heads[source.name], target.codec):
            return False
        task.adapt_head(head, source, target)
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
            if key not in ("per", "table") and getattr(own, key) != getattr(theirs, key, None):
                raise InputError(
                    f"inputs.{name}: its {key} is {getattr(own, key)}, but {getattr(theirs, key, None)} in the model "
                    f"of {_KEY}.\nMake them alike."
                )


def _roles(spec: DataSpec) -> list[object]:
    """All that the order of the summaries depends on."""
    return [spec.order_by[0], *((name, spec.is_aligned(name), name in spec.label_inputs) for name in spec.inputs)]


def _take_members(network: Network, source: Network) -> bool:
    """Returns whether a head now gets the vectors that it got in that model."""
    if not (network.members and source.members):
        return network.members is source.members
    own, theirs = network.preprocessor.history, source.preprocessor.history
    assert own
    assert theirs
    if own.model_dump() != theirs.model_dump() or network.members.count != source.members.count:
        return False
    network.members.load_state_dict(source.members.state_dict())
    return True
