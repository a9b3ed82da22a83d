"""A config from YAML and `key=value` overrides, with mistakes reported in the config's own terms."""

import os
import re
from collections.abc import Iterable
from functools import cache
from typing import Any

import yaml
from pydantic import ValidationError
from pydantic_core import ErrorDetails

from sparkseq import limits
from sparkseq.config.data import Source
from sparkseq.config.overrides import set_key
from sparkseq.config.schema import Config
from sparkseq.credentials import public
from sparkseq.errors import InputError, suggest
from sparkseq.storage import Folder


def read_config(path: str, overrides: Iterable[str] = ()) -> Config:
    file = Folder.at(path)
    if not file.info().is_file:
        raise InputError(f"there is no config file at {file}.")
    _check_size(file.info().size, path)
    given = _parse(file.read(""), path)
    if not isinstance(given, dict):
        raise InputError(
            f"{path} is not a config.\nA config is YAML with data, inputs, task and output. "
            "`sparkseq init` writes one for a table."
        )
    for override in overrides:
        _apply(override, given)
    return make_config(given)


def from_yaml(stored: bytes, name: str) -> Config:
    """What `to_yaml` wrote, whatever its size."""
    return make_config(_parse(stored, name, is_limited=False))


def make_config(given: dict[str, Any]) -> Config:
    try:
        return Config.model_validate(given)
    except ValidationError as error:
        raise InputError(_explain(error.errors()[0])) from None


def read_source(text: str, key: str = "INPUT") -> Source:
    """A source given on the command line: a path, or a mapping in YAML's braces."""
    return make_source(_parse(text, key) if text.startswith("{") and ": " in text else text, key)


def make_source(given: Any, key: str) -> Source:
    try:
        return Source.model_validate(given)
    except ValidationError as error:
        raise InputError(f"{key}: {_explain(error.errors()[0])}") from None


def to_yaml(config: Config, exclude_unset: bool = False) -> bytes:
    return yaml.safe_dump(config.stored(exclude_unset), sort_keys=False, allow_unicode=True).encode()


class _Loader(yaml.SafeLoader):
    """Keys stay text, so that a column may be named `on` or `2024`, and a repeated key is refused."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode) and key.value != "<<":
                if key.value in seen:
                    raise yaml.MarkedYAMLError(problem=f'"{key.value}" is set twice', problem_mark=key.start_mark)
                seen.add(key.value)
                key.tag = "tag:yaml.org,2002:str"
        return super().construct_mapping(node, deep)


# YAML 1.1 takes 1e-4 for a string, and inside a tree of layers no schema would convert it.
_Loader.add_implicit_resolver("tag:yaml.org,2002:float", re.compile(r"^[-+]?\d+(\.\d*)?[eE][-+]\d+$"), "-+0123456789")


def _parse(text: bytes | str, name: str, is_limited: bool = True) -> Any:
    @cache
    def size_of(node: yaml.Node | None) -> int:
        """A few lines of aliases of aliases can stand for gigabytes."""
        if isinstance(node, yaml.MappingNode):
            return 1 + sum(size_of(key) + size_of(value) for key, value in node.value)
        if isinstance(node, yaml.SequenceNode):
            return 1 + sum(map(size_of, node.value))
        return len(node.value) if node else 0

    try:
        if is_limited:
            _check_size(size_of(yaml.compose(text, _Loader)), name)
        return yaml.load(text, _Loader)
    except InputError:
        raise
    except RecursionError:
        raise InputError(f"{name}: it is nested too deeply, or an alias in it holds itself.") from None
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InputError(f"{name}{line}: this is not valid YAML: {error.problem}.") from None
    except (yaml.YAMLError, ValueError) as error:
        raise InputError(f"{name}: this is not valid YAML in UTF-8: {str(error).splitlines()[0]}.") from None


def _check_size(size: int, name: str) -> None:
    limit = os.environ.get(limits.CONFIG_BYTES_VARIABLE, str(limits.CONFIG_BYTES))
    if not limit.isdecimal():
        raise InputError(f'{limits.CONFIG_BYTES_VARIABLE}: expected a number of bytes, got "{limit}".')
    if size > int(limit):
        raise InputError(
            f"{name} comes to {size:,} bytes, and the limit for a config is {int(limit):,}.\n"
            f"If it is a table, `sparkseq init` writes a config for it. To raise the limit, set "
            f"{limits.CONFIG_BYTES_VARIABLE} in the environment."
        )


def _apply(override: str, given: dict[str, Any]) -> None:
    path, equals, value = override.partition("=")
    if not (path and equals):
        raise InputError(f'"{override}" is not an override.\nWrite key=value, as in train.workers=2.')
    set_key(given, path, _parse(value, path))


def _explain(error: ErrorDetails) -> str:
    key, given = ".".join(map(str, error["loc"])), public(error["input"])
    if error["type"] == "missing":
        return f"{key}: this key is required."
    if error["type"] == "value_error":
        message = str(error["ctx"]["error"])
    elif error["type"] == "literal_error":
        choices = error["ctx"]["expected"].replace(" or ", ", ").replace("'", "").split(", ")
        message = f'unknown value "{given}".\n{suggest(str(given), choices, "The choices")}'
    elif "options" in error["loc"]:  # The value may be a secret.
        key, message = key.removesuffix(".str"), "expected `key: value` pairs, each value a word or a number."
    elif error["type"] in ("model_type", "dict_type"):
        message = f"expected `key: value` pairs, got {'nothing' if given is None else repr(given)}."
    else:
        message = f"{error['msg'].removeprefix('Input ').removeprefix('Dictionary ')}, got {given!r}."
    return f"{key}: {message}" if key else message
