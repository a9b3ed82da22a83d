"""What one column of a sample looks like."""

import re
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from sparkseq.columns import arrays
from sparkseq.columns.arrays import Ints
from sparkseq.columns.category import Category
from sparkseq.columns.number import Number
from sparkseq.columns.time import ISO_TIME, microseconds
from sparkseq.dataset.order import NUMBER

Type = Literal["category", "number", "text", "time"]

ID_WORDS = frozenset({"id", "ids", "key", "uuid", "guid", "code", "codes", "no", "nr", "num", "number"})
_CATEGORY_WORDS = (ID_WORDS - {"num", "number"}) | {"type", "class", "category", "label", "labels", "zip", "tags"}
_TIME_WORDS = {"cycle", "date", "day", "frame", "hour", "minute", "month", "period", "season", "second", "step"}
_TIME_WORDS |= {"tick", "time", "timestamp", "ts", "week", "year"}
_FEW_VALUES, _WORDS_OF_A_TEXT = 20, 3


@dataclass(frozen=True, eq=False)
class Profile:
    name: str
    values: pa.Array

    @cached_property
    def words(self) -> list[str]:
        """Of its name: `CaseID` and `case_id` are alike."""
        return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", self.name)] or [""]

    @cached_property
    def time_word(self) -> str | None:
        """The word of time that its name ends in: year, of `birth_year`, `yearID` or `yearid`."""
        endings = {self.words[-1], "".join(self.words[-2:])}
        return next((word for word in _TIME_WORDS if endings & {word + end for end in ("", *ID_WORDS)}), None)

    @cached_property
    def counts_rows(self) -> bool:
        """As pandas' index does. That says how the file was sorted, which need not be by time."""
        rises = self.is_whole and self.numbers is not None and bool((np.diff(self.numbers) > 0).all())
        return rises and not self.time_word

    @property
    def is_list(self) -> bool:
        return arrays.is_list(self.values.type)

    @cached_property
    def tokens(self) -> pa.Array:
        """Its values that are known; of a list, the elements."""
        values = self.values.flatten() if self.is_list else self.values
        return values.filter(~arrays.missing(values))

    @cached_property
    def distinct(self) -> int:
        return len(self.tokens) if pa.types.is_nested(self.tokens.type) else len(self.tokens.unique())

    @property
    def is_single(self) -> bool:
        return not pa.types.is_nested(self.values.type)

    @property
    def is_string(self) -> bool:
        return arrays.is_text(self.tokens.type)

    @cached_property
    def is_whole(self) -> bool:
        is_plain = arrays.is_numeric(self.tokens.type) and not pa.types.is_boolean(self.tokens.type)
        return is_plain and bool((arrays.to_numpy(self.tokens.cast(pa.float64(), safe=False)) % 1 == 0).all())

    @cached_property
    def type(self) -> Type | None:
        """As an input. None where no type takes it."""
        dtype = self.tokens.type
        if arrays.is_time(dtype) or (self.is_string and self.share_like(ISO_TIME) == 1):
            return "time"
        if self.is_string:
            has_words = not self.is_list and self.lengths.sum() >= _WORDS_OF_A_TEXT * len(self.tokens)
            return "text" if has_words and self.distinct > min(len(self.tokens) / 10, 1_000) else "category"
        if pa.types.is_boolean(dtype) or (self.is_whole and self._are_names()):
            return "category"
        return "number" if Number().takes(dtype) else "category" if Category().takes(dtype) else None

    @property
    def holds_classes(self) -> bool:
        """As a target."""
        return self.type == "category" or (self.is_whole and self.distinct <= min(_FEW_VALUES, len(self.tokens) / 5))

    @cached_property
    def lengths(self) -> Ints:
        """Of each row's list, or in words of its string."""
        return arrays.lengths_of(self.values if self.is_list else pc.utf8_split_whitespace(self.values))

    @cached_property
    def codes(self) -> Ints:
        """Of single values: equal for equal ones, and -1 for a missing one."""
        codes = arrays.to_numpy(self.values.dictionary_encode().indices.fill_null(-1))
        return np.where(arrays.missing(self.values), -1, codes).astype(np.int64)

    @cached_property
    def numbers(self) -> NDArray[np.float64] | None:
        """Of single numbers or times, with NaN for a missing one."""
        if self.is_list or not (self.type == "time" or arrays.is_numeric(self.values.type)):
            return None
        values = microseconds(self.values) if self.type == "time" else self.values
        return arrays.to_numpy(values.cast(pa.float64(), safe=False))

    def share_like(self, pattern: str) -> float:
        return pc.mean(pc.match_substring_regex(self.tokens, pattern)).as_py() or 0

    def spoiler(self) -> str | None:
        """A value that keeps a column of many numbers from being read as numbers."""
        if not self.is_string or self.distinct <= _FEW_VALUES or not 0.9 < self.share_like(NUMBER) < 1:
            return None
        return self.tokens.filter(pc.invert(pc.match_substring_regex(self.tokens, NUMBER)))[0].as_py()

    def in_brief(self) -> str:
        if self.is_list or self.type == "text":
            return f"{np.median(self.lengths):,.0f} {'values' if self.is_list else 'words'} in a typical row"
        if self.type == "category":
            return f"{self.distinct:,} values, such as {str(self.tokens[0].as_py())[:24]}"
        if self.numbers is None:
            return "a vector"
        ends = [self.values[int(pick(self.numbers))].as_py() for pick in (np.nanargmin, np.nanargmax)]
        return "from {} to {}".format(*(str(end)[:10] if self.type == "time" else f"{end:.6g}" for end in ends))

    def _are_names(self) -> bool:
        """Whole numbers that stand for things. In a list, a quantity is like the one before it, and a name is not."""
        if self.words[-1] in _CATEGORY_WORDS and not self.time_word:
            return True
        if not (self.is_list and pa.types.is_integer(self.tokens.type)):
            return False
        return self.distinct <= _FEW_VALUES or not pd.Series(arrays.to_numpy(self.tokens)).autocorr() > 0.5
