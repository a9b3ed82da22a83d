"""The keys of a config's `tune` section."""

from typing import Annotated, Any, Self

from pydantic import BeforeValidator, JsonValue, field_validator, model_validator

from sparkseq.settings import Settings

_SECTIONS = ("model", "train", "task")


class Range(Settings):
    low: int | float
    high: int | float
    log: bool = False

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.low >= self.high:
            raise ValueError("low must be below high.\nTo fix a key's value, set it in its own section.")
        if self.log and self.low <= 0:
            raise ValueError("a logarithmic range must begin above 0.\nRaise low, or remove log.")
        return self

    def __contains__(self, value: object) -> bool:
        return isinstance(value, int | float) and self.low <= value <= self.high


def _dimension(given: Any) -> Any:
    if isinstance(given, dict | Range):
        return Range.model_validate(given)
    if not (isinstance(given, list) and given):
        raise ValueError(f"expected a list of values, or {{low: ..., high: ...}}, got {given!r}.")
    return given


Dimension = Annotated[Range | list[JsonValue], BeforeValidator(_dimension)]
Space = dict[str, Dimension]
"""The values that a search may give each dotted key."""


class TuneConfig(Settings):
    space: Space
    """The keys to search, each with a list of values or a range, as in `{model.hidden: [64, 256], train.lr: {low:
    0.001, high: 0.03, log: true}}`."""

    @field_validator("space", mode="before")
    @classmethod
    def _dotted(cls, given: Any) -> Any:
        """Keys may also stand under their section, as they do in a config."""
        if not isinstance(given, dict):
            return given
        dotted = {key: own for key, own in given.items() if not (key in _SECTIONS and isinstance(own, dict))}
        for section in (key for key in given if key not in dotted):
            for key, own in given[section].items():
                if f"{section}.{key}" in dotted:
                    raise ValueError(f'"{section}.{key}" is set twice.')
                dotted[f"{section}.{key}"] = own
        if not dotted:
            raise ValueError("it is empty.\nName a key to search, or remove tune to search the task's own space.")
        for key in dotted:
            section, _, rest = str(key).partition(".")
            if section not in _SECTIONS or not rest:
                raise ValueError(
                    f'"{key}" is no key of model, train or task.\n'
                    "Name one in full, as in train.lr. All trials share one prepared data set."
                )
        return dotted
