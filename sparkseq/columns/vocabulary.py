"""Strings to ids."""

import re
import unicodedata
from collections.abc import Iterable
from functools import cached_property
from typing import Literal, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from sparkseq.columns import arrays
from sparkseq.settings import Settings, added_key

PADDING, MISSING, UNSEEN, FIRST_ID = range(4)
FEW_VALUES = 1_000


class Vocabulary(Settings):
    """The values seen in training, in their natural order. Value `i` has the id `FIRST_ID + i`."""

    kind: Literal["vocabulary"] = "vocabulary"
    values: list[str]
    counts: list[int]
    first_size: int | None = added_key(None)
    """Where warm starts have added values at its end, how many it had before. Its embedding's width goes by that."""

    @classmethod
    def fit(cls, counts: dict[str, int], min_count: int, max_vocab: int) -> Self:
        """From counts that come commonest first."""
        kept = [value for value, count in counts.items() if count >= min_count][:max_vocab]
        kept.sort()
        if all(re.fullmatch(r"-?[0-9]{1,20}", value) for value in kept):
            kept.sort(key=int)
        return cls(values=kept, counts=[counts[value] for value in kept])

    @property
    def arrow_type(self) -> pa.DataType:
        """Of the elements of `encode`'s result."""
        return pa.int32()

    @property
    def shape(self) -> tuple[int, ...]:
        """Of one token's value."""
        return ()

    @property
    def width(self) -> int:
        """How many elements of `encode`'s result belong to one token."""
        return 1

    @cached_property
    def array(self) -> pa.Array:
        return pa.array(self.values, pa.large_string())

    def commonest_first(self) -> arrays.Ints:
        """The indices of the values, by falling count. Equals keep their order."""
        return np.argsort(-np.array(self.counts, np.int64), kind="stable")

    def encode(self, values: pa.Array) -> pa.Array:
        """An int32 id for each string, or a list of ids for each bag of strings. A null bag holds one missing id."""
        if arrays.is_list(values.type):
            if values.null_count:
                values = values.fill_null(pa.scalar([None], values.type))
            return arrays.nest(self.encode(values.flatten()), arrays.lengths_of(values))
        coded = values.dictionary_encode()
        ids = self.ids_of(coded.dictionary.to_pylist())
        if coded.null_count:
            return pa.array(ids).take(coded.indices).fill_null(MISSING)
        return pa.array(ids[arrays.to_numpy(coded.indices)])

    def ids_of(self, values: list[str]) -> NDArray[np.int32]:
        ids = list(map(self._ids.get, values))
        if None in ids:
            plain = _plain(pa.array(values, pa.large_string())).to_pylist()
            ids = [own or self._plain_ids.get(value, UNSEEN) for own, value in zip(ids, plain, strict=True)]
        return np.array(ids, np.int32)

    def decode(self, ids: NDArray[np.integer]) -> pa.Array:
        """The strings of these ids, and null for a missing value or padding."""
        return pc.if_else(ids == UNSEEN, "(unseen)", arrays.pick(self.array, ids.astype(np.int64) - FIRST_ID))

    def describe(self) -> str:
        listed = f" ({', '.join(self.values)})" if 0 < len(self.values) <= 10 else ""
        return f"{len(self.values):,} values{listed}"

    def lookalikes(self, others: Iterable[str] = ()) -> tuple[str, str] | None:
        """Two values that are probably one, typed in two ways. Among many values, such as words, that is normal."""
        if len(self.values) > FEW_VALUES:
            return None
        first_spellings: dict[str, str] = {}
        for value in [*self.values, *others]:
            folded = unicodedata.normalize("NFKC", value).casefold().strip().removesuffix(".")
            if len(folded) > 1 and first_spellings.setdefault(folded, value) != value:
                return first_spellings[folded], value
        return None

    @cached_property
    def _ids(self) -> dict[str, int]:
        """Arrow's `index_in` would hash the whole vocabulary anew for each chunk of rows."""
        return _first_ids(self.values)

    @cached_property
    def _plain_ids(self) -> dict[str, int]:
        return _first_ids(_plain(self.array).to_pylist())


def _first_ids(values: list[str]) -> dict[str, int]:
    return dict(zip(reversed(values), reversed(range(FIRST_ID, FIRST_ID + len(values))), strict=True))


def _plain(values: pa.Array) -> pa.Array:
    """What pandas writes to a CSV file as `7.0` and `True` is `7` and `true` in a typed table."""
    whole = pc.replace_substring_regex(values, r"^(-?\d+)\.0+$", r"\1")
    return pc.if_else(pc.match_substring_regex(whole, "(?i)^(true|false)$"), pc.ascii_lower(whole), whole)
