"""The config that a trial's values make of the given one."""

import copy
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

from pydantic import JsonValue

from sparkseq.config.defaults import resolve
from sparkseq.config.files import make_config
from sparkseq.config.overrides import set_key
from sparkseq.config.schema import Config
from sparkseq.config.tuning import Range, Space
from sparkseq.dataset.manifest import Manifest
from sparkseq.dataset.preprocessor import Preprocessor
from sparkseq.errors import InputError
from sparkseq.model.warm_start import WarmStart
from sparkseq.run.config_changes import PLACEMENT
from sparkseq.tuning.trials import Trial, Values

_NOT_SEARCHED = {f"train.{key}": "it does not change what is learned" for key in PLACEMENT} | {
    "train.metric": "all trials are compared by one metric",
    "train.warm_start": "it decides the vocabularies, and all trials share one prepared data set",
    "train.refit_epochs": "a refit comes after validation is scored",
}


def with_values(config: Config, values: Values) -> Config:
    given = config.model_dump(mode="json", exclude_unset=True)
    for key, value in values.items():
        set_key(given, key, copy.deepcopy(value))
    return make_config(given)


def checked_space(config: Config, space: Space) -> Space:
    """Its values have their keys' types. Raises for one that the config cannot take, before any data is read."""
    for key, dimension in space.items():
        if why := _NOT_SEARCHED.get(key):
            raise InputError(f"tune.space.{key}: {why}.\nRemove it from the space.")
        for value in [dimension.low, dimension.high] if isinstance(dimension, Range) else dimension:
            try:
                candidate = with_values(config, {key: value})
            except InputError as error:
                raise InputError(f"tune.space: {error}") from None
            if candidate.origin() != config.origin():
                raise InputError(
                    f"tune.space.{key}: {value} needs other prepared data, and all trials share one set.\n"
                    "Remove it from the space, and search once for each value."
                )
    return {
        key: _typed_range(config, key, own) if isinstance(own, Range) else [_typed(config, key, one) for one in own]
        for key, own in space.items()
    }


def value_of(config: Config, key: str) -> JsonValue:
    stored = config.stored()
    if isinstance(stored["task"], list):
        stored["task"] = {task["name"]: task for task in stored["task"]}
    found: JsonValue = stored
    for part in key.split("."):
        found = found.get(part) if isinstance(found, dict) else None
    return found


def _typed(config: Config, key: str, value: JsonValue) -> JsonValue:
    """As the config reads it. YAML takes `1e6` for text."""
    return value_of(with_values(config, {key: value}), key) if isinstance(value, str) else value


def _typed_range(config: Config, key: str, span: Range) -> Range:
    """`{low: 0, high: 1}` means two values for a key that counts, and all between them for any other."""
    number: type[float] = int
    with suppress(InputError):
        with_values(config, {key: span.low + min(span.high - span.low, 1) / 2})
        number = float
    return Range(low=number(span.low), high=number(span.high), log=span.log)


@dataclass(frozen=True)
class Candidates:
    given: Config
    warm_start: WarmStart | None
    manifest: Manifest
    preprocessor: Preprocessor
    on_gpus: bool

    @cached_property
    def defaults(self) -> Config:
        """The given config, with every value resolved."""
        return self._resolved(self.given)

    def config_of(self, trial: Trial) -> Config:
        """As a user would write it, so that what was not searched goes on following the data."""
        if trial.number == 0:
            return self.given
        config = with_values(self.given, trial.values)
        # Setting `epochs` alone may turn `keep` to the best epoch, whose score has a lead by luck over the last one's.
        keep = self.defaults.train.keep
        if not (config.train.keep or config.train.patience) and self._resolved(config).train.keep != keep:
            return with_values(config, {"train.keep": keep})
        return config

    def to_train(self, trial: Trial) -> Config:
        """A forecast's refit is left out, since validation is scored before it."""
        return self._resolved(self.config_of(trial)).with_keys("train", refit_epochs=None)

    def _resolved(self, config: Config) -> Config:
        adopted = self.warm_start.adopted_by(config) if self.warm_start else config
        return resolve(adopted, self.manifest, self.preprocessor, on_gpus=self.on_gpus)
