"""Strings to ids."""

import re
from functools import cached_property
from typing import Literal, Self

import pyarrow as pa
import pyarrow.compute as pc

from sparkseq.columns import arrays
from sparkseq.settings import Settings

PADDING, MISSING, UNSEEN, FIRST_ID = range(4)


class Vocabulary(Settings):
    """The values seen in training, in their natural order. Value `i` has the id `FIRST_ID + i`."""

    kind: Literal["vocabulary"] = "vocabulary"
    values: list[str]
    counts: list[int]

    @classmethod
    def fit(cls, counts: dict[str, int], min_count: int, max_vocab: int) -> Self:
        """From counts that come commonest first."""
        kept = [value for value, count in counts.items() if count >= min_count][:max_vocab]
        kept.sort()
        if all(re.fullmatch(r"-?[0-9]{1,20}", value) for value in kept):
            kept.sort(key=int)
        return cls(values=kept, counts=[counts[value] for value in kept])

    @property
    def width(self) -> int:
        """How many elements of `encode`'s result belong to one token."""
        return 1

    @cached_property
    def array(self) -> pa.Array:
        return pa.array(self.values, pa.large_string())

    def encode(self, values: pa.Array) -> pa.Array:
        """An int32 id for each string, or a list of ids for each bag of strings."""
        if arrays.is_list(values.type):
            return arrays.nest(self.encode(values.flatten()), arrays.lengths_of(values))
        coded = values.dictionary_encode()
        found = pc.index_in(coded.dictionary, value_set=self.array)
        if found.null_count:
            found = pc.coalesce(found, pc.index_in(_plain(coded.dictionary), value_set=self._plain_array))
        ids = pc.add(found, FIRST_ID).fill_null(UNSEEN).cast(pa.int32())
        return ids.take(coded.indices).fill_null(MISSING)

    @cached_property
    def _plain_array(self) -> pa.Array:
        return _plain(self.array)


def _plain(values: pa.Array) -> pa.Array:
    """What pandas writes to a CSV file as `7.0` and `True` is `7` and `true` in a typed table."""
    whole = pc.replace_substring_regex(values, r"^(-?\d+)\.0+$", r"\1")
    return pc.if_else(pc.match_substring_regex(whole, "(?i)^(true|false)$"), pc.ascii_lower(whole), whole)
