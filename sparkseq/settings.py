"""The base of everything that is written in a config or stored as JSON."""

from collections.abc import Mapping
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, Field, model_validator

from sparkseq.errors import suggest

T = TypeVar("T", bound="Settings")


class Settings(BaseModel):
    """An immutable record that refuses an unknown key, and suggests the nearest one."""

    model_config = ConfigDict(
        frozen=True, allow_inf_nan=False, use_attribute_docstrings=True, validate_by_name=True, serialize_by_alias=True
    )

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        for key in given:
            if key not in cls.model_fields and key not in (field.alias for field in cls.model_fields.values()):
                raise ValueError(f'unknown key "{key}".\n{suggest(str(key), cls.model_fields, "The keys")}')
        return given


def added_key(default: Any) -> Any:
    """A key that a stored format gained after its release. It is stored only where it is set.

    So what was stored without it is written again as it was, and keeps its digest.
    """
    return Field(default, exclude_if=lambda value: value == default)


def stored_as(key: str) -> Any:
    """A field whose name in the code is not the key that a released format gives it."""
    return Field(alias=key)


def by_type(given: Any, registry: Mapping[str, type[T]]) -> T:
    """Build the registered class that `given` names, as `name` or as `{type: name, ...}`."""
    if type(given) in registry.values():
        return given
    keys = given if isinstance(given, dict) else {"type": given}
    name = keys.get("type")
    if not isinstance(name, str) or name not in registry:
        problem = "it needs a type" if name is None else f'unknown type "{name}"'
        raise ValueError(f"{problem}.\n{suggest(str(name), registry, 'The types')}")
    return registry[name].model_validate(keys)
