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

from sparkseq.autoconfig.codes import are_codes
from sparkseq.columns import arrays, clock, epoch
from sparkseq.columns.arrays import Ints
from sparkseq.columns.category import Category
from sparkseq.columns.number import Number
from sparkseq.columns.time import ISO_MONTH, ISO_TIME, Time
from sparkseq.examples.ordering import NUMBER, OTHER_TIME, month_numbers

_Type = Literal["category", "number", "text", "time"]

ID_WORDS = frozenset({"id", "ids", "key", "uuid", "guid", "code", "codes", "no", "nr", "num", "number"})
_CATEGORY_WORDS = (ID_WORDS - {"num", "number"}) | {"type", "class", "category", "label", "labels", "zip", "tags"}
_CATEGORY_WORDS |= {"article", "isbn", "item", "nbr", "product", "sku", "upc"}
_AMOUNT_WORDS = """age amount bytes cents cost count demand distance duration length price qty quantity revenue sales
score size sold total units value volume weight""".split()  # noqa: SIM905
_TIME_WORDS = {"cycle", "date", "day", "frame", "hour", "minute", "month", "period", "season", "second", "step"}
_TIME_WORDS |= {"tick", "time", "timestamp", "ts", "week", "year"}
_EPOCH_WORDS = {"at", "datetime", "dt", "epoch", "millis", "ms", "unix", "when"}
_FEW_VALUES = 20
_WORDS_OF_A_TEXT = 3
_FEW_MARKS = 3


@dataclass(frozen=True, eq=False)
class Profile:
    name: str
    values: pa.Array
    is_target: bool = False

    @cached_property
    def words(self) -> list[str]:
        """Of its name: `CaseID` and `case_id` are alike. `NO2` is a gas, and no number of anything."""
        if re.fullmatch(r"NO[2x]?(\W.*)?|no2", self.name):
            return [self.name]
        return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", self.name)] or [""]

    @cached_property
    def time_word(self) -> str | None:
        """The word of time that its name ends in: year, of `birth_year`, `yearID` or `yearid`."""
        endings = {self.words[-1], "".join(self.words[-2:])}
        return next((word for word in _TIME_WORDS if endings & {word + end for end in ("", *ID_WORDS)}), None)

    @cached_property
    def is_row_number(self) -> bool:
        """As pandas' index does. That says how the file was sorted, which need not be by time."""
        rises = self.is_whole and self.numbers is not None and bool((np.diff(self.numbers) > 0).all())
        return rises and not self.time_word

    @cached_property
    def empty_share(self) -> float:
        return float(arrays.missing(self.values).mean())

    @cached_property
    def is_clock(self) -> bool:
        return self.is_single and self.is_string and self.share_like(clock.CLOCK) == 1

    @cached_property
    def names_months(self) -> bool:
        return self.is_single and self.is_string and not month_numbers(self.tokens).null_count

    @cached_property
    def holds_unread_times(self) -> bool:
        """In a spelling that needs a `timestampFormat`."""
        is_plain_text = self.is_single and self.is_string and self.type != "time" and not self.is_clock
        return is_plain_text and min(map(self.share_like, (r"\d", OTHER_TIME))) > 0.9

    @cached_property
    def unit(self) -> str | None:
        """Of numbers that are times: they are of the right size, and either named like times or rising."""
        if self.is_target or not (len(self.tokens) and arrays.is_numeric(self.tokens.type)):
            return None
        numbers = arrays.to_floats(self.tokens)
        if self.time_word or self.words[-1] in _EPOCH_WORDS:
            return epoch.unit_of(numbers)
        rises = len(numbers) > 1 and (np.diff(numbers) >= 0).mean() > 0.8 and self.words[-1] not in ID_WORDS
        unit = epoch.unit_of(numbers) if rises and self.is_whole and not self.is_named_like_an_amount else None
        return None if unit == "date" else unit

    @property
    def as_input(self) -> str | dict[str, str]:
        if self.unit and self.unit != "date":
            return {"type": "time", "unit": self.unit}
        return self.type or "category"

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
        return is_plain and bool((arrays.to_floats(self.tokens) % 1 == 0).all())

    @cached_property
    def type(self) -> _Type | None:
        """As an input. None where no type takes it."""
        dtype = self.tokens.type
        if arrays.is_time(dtype) or self.unit or (self.is_string and self.share_like(f"{ISO_TIME}|{ISO_MONTH}") == 1):
            return "time"
        if self.is_string:
            has_words = not self.is_list and self.lengths.sum() >= _WORDS_OF_A_TEXT * len(self.tokens)
            return "text" if has_words and self.distinct > min(len(self.tokens) / 10, 1_000) else "category"
        if pa.types.is_boolean(dtype) or (self.is_whole and self._are_labels()):
            return "category"
        if Number().takes(dtype):
            return "number"
        return "category" if Category().takes(dtype) else None

    @property
    def holds_classes(self) -> bool:
        """As a target."""
        return self.type == "category" or (self.is_whole and self.distinct <= min(_FEW_VALUES, len(self.tokens) / 5))

    @property
    def rarely_repeats(self) -> bool:
        """Of strings, as a target: whether they are too many to be classes."""
        return self.is_string and self.distinct > max(len(self.tokens) / 2, _FEW_VALUES)

    @property
    def has_one_length(self) -> bool:
        """Of lists, leaving out the empty ones."""
        return len(set(self.lengths) - {0}) == 1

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
        values = Time().comparable(self.values) if self.type == "time" else self.values
        return arrays.to_floats(values)

    @cached_property
    def ranks(self) -> NDArray[np.float64]:
        """Of single values: numbers that sort as they do."""
        if self.is_clock:
            return arrays.to_numpy(clock.since_midnight(self.values).cast(pa.float64()))
        if self.names_months:
            return arrays.to_numpy(month_numbers(self.values))
        return self.codes.astype(np.float64) if self.numbers is None else self.numbers

    @property
    def holds_days(self) -> bool:
        return self.type == "time" and not np.nan_to_num(self.ranks % 86_400e6).any()

    def share_like(self, pattern: str) -> float:
        return pc.mean(pc.match_substring_regex(self.tokens, pattern)).as_py() or 0

    def stray_text(self) -> str | None:
        """A value that keeps a column of many numbers from being read as numbers."""
        if not self.is_string or self.distinct <= _FEW_VALUES or not 0.9 < self.share_like(NUMBER) < 1:
            return None
        odd = self.tokens.filter(pc.invert(pc.match_substring_regex(self.tokens, NUMBER))).unique()
        # Codes such as 85123 and 85123A have no fractions, and marks of a missing number are few and have no digits.
        has_odd_codes = (
            len(odd) > _FEW_MARKS or pc.any(pc.match_substring_regex(odd, r"^\d+[A-Z]$|^[A-Z]+\d+$")).as_py()
        )
        has_fractions = self.share_like(r"^[+-]?\d*[.,]\d+$") > 0
        return None if not has_fractions and (has_odd_codes or self._is_named_like_a_code) else odd[0].as_py()

    def summary(self) -> str:
        if self.is_list or self.type == "text":
            return f"{np.median(self.lengths):,.0f} {'values' if self.is_list else 'words'} in a typical row"
        if self.type == "category":
            return f"{self.distinct:,} values, such as {str(self.tokens[0].as_py())[:24]}"
        if self.numbers is None:
            return "a vector"
        ends = np.nanmin(self.numbers), np.nanmax(self.numbers)
        shown = (np.datetime64(int(end), "us").astype("M8[D]") if self.type == "time" else f"{end:.6g}" for end in ends)
        return "from {} to {}".format(*shown)

    @property
    def _is_named_like_a_code(self) -> bool:
        return self.words[-1] in _CATEGORY_WORDS and not self.time_word

    @property
    def is_named_like_an_amount(self) -> bool:
        return bool(self.time_word) or any(word in _AMOUNT_WORDS for word in self.words)

    @cached_property
    def looks_like_labels(self) -> bool:
        """Whether its whole numbers are taken for labels by their values alone, which can mislead."""
        if self._is_named_like_a_code or self.is_named_like_an_amount or self.unit:
            return False
        return self.is_single and self.is_whole and are_codes(arrays.to_floats(self.tokens))

    def _are_labels(self) -> bool:
        """Whole numbers that stand for things. In a list, a quantity is like the one before it, and a name is not."""
        if self._is_named_like_a_code or self.looks_like_labels:
            return True
        if not (self.is_list and pa.types.is_integer(self.tokens.type)):
            return False
        return self.distinct <= _FEW_VALUES or not pd.Series(arrays.to_numpy(self.tokens)).autocorr() > 0.5
