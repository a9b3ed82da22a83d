"""Finding a column, or a field of a struct, by the name that a config gives it."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property, lru_cache

import pyarrow as pa

from sparkseq.columns import arrays
from sparkseq.columns.number import is_ml_vector
from sparkseq.errors import InputError, suggest


class Names:
    """A table's column names. One is found in constant time, whatever its letter case and outer spaces."""

    def __init__(self, names: Sequence[str]) -> None:
        self._names = names
        self._exact = _indexed(names, str)

    @cached_property
    def _folded(self) -> dict[str, list[str]]:
        return _indexed(self._names, folded)

    def matching(self, name: str) -> list[str]:
        """The exact matches, or else the others."""
        return self._exact.get(name) or self._folded.get(folded(name), [])

    def locate(self, name: str, table: str, key: str) -> str:
        matches = self.matching(name)
        if not matches:
            raise InputError(f'{key}: {table} has no column "{name}".\n{suggest(name, self._names, "Its columns")}')
        if len(matches) > 1:
            raise InputError(f'{key}: {table} has {len(matches)} columns named "{name}".\nRename all but one.')
        return matches[0]

    def holder(self, name: str) -> str:
        """The column that `name` is or, for `device.os`, the one that it would be a field of."""
        return next((start for start in reversed(starts(name)) if self.matching(start)), name)


@lru_cache(256)
def names_of(names: tuple[str, ...]) -> Names:
    """The same few tables' names are asked for at every call and every chunk."""
    return Names(names)


@lru_cache(4_096)
def folded(name: str) -> str:
    """A file's first column, if it has no name, is `_c0` to Spark and `Unnamed: 0` to pandas."""
    return re.sub(r"^unnamed: (?=\d+$)", "_c", unicodedata.normalize("NFC", name).strip().casefold())


def starts(name: str) -> list[str]:
    """`a`, `a.b` and `a.b.c`, for the last."""
    return [name[: dot.start()] for dot in re.finditer(r"\.", name)] + [name]


def fields_of(column: pa.Field) -> dict[str, list[str]]:
    """The fields of a struct, or of an array of structs, at any depth: each one's name, and the steps to it."""
    inner = arrays.innermost(arrays.widen(column.type))
    if not pa.types.is_struct(inner) or is_ml_vector(inner):
        return {}
    found: dict[str, list[str]] = {}
    for field in inner:
        found[f"{column.name}.{field.name}"] = [field.name]
        found |= {f"{column.name}.{name}": [field.name, *steps] for name, steps in fields_of(field).items()}
    return found


def named_fields(names: Iterable[str], schema: pa.Schema) -> dict[str, list[str]]:
    """Those of `names` that are no columns but fields, each with its column and the steps from there."""
    columns = names_of(tuple(schema.names))
    found = {}
    for name in names:
        if "." not in name:
            continue
        holder = columns.holder(name)
        if holder != name and len(own := columns.matching(holder)) == 1:
            fields = fields_of(schema.field(own[0]))
            if fields:
                field = Names(list(fields)).locate(name, f'the struct "{own[0]}"', name)
                found[field] = [own[0], *fields[field]]
    return found


def field_values(values: pa.Array, steps: Sequence[str]) -> pa.Array:
    """Of an array of structs, an array of the field."""
    values = arrays.widened(values)
    if not steps:
        return values
    if arrays.is_list(values.type):
        return arrays.nest(field_values(values.flatten(), steps), arrays.lengths_of(values), arrays.missing(values))
    return field_values(values.flatten()[values.type.get_field_index(steps[0])], steps[1:])


def _indexed(names: Sequence[str], key: Callable[[str], str]) -> dict[str, list[str]]:
    index = defaultdict(list)
    for name in names:
        index[key(name)].append(name)
    return dict(index)
