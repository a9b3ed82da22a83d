"""`text`: one string, cut into pieces."""

from typing import Annotated, Any, Literal, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import Field, PositiveInt, model_validator

from sparkseq.columns import arrays
from sparkseq.columns.category import Category
from sparkseq.columns.statistics import Statistics
from sparkseq.settings import added_key

_PUNCTUATION = r"[^\pL\pN\pM\pZ\s_']+"
_AS_TYPED = {"\u2019": "'", "\u2013": "-"}
"""What a word processor replaces as one types."""


class Text(Category):
    """Each piece is a token. In an event row, or with `per: sequence`, the pieces form one bag."""

    accepts = "one string in each row"

    type: str = "text"
    max_vocab: PositiveInt = 30_000
    """Only this many of the commonest pieces get an id of their own."""
    split: Literal["words", "whitespace", "chars"] = "words"
    """`words` cuts at white space and around each run of punctuation."""
    lowercase: bool = True
    """True by default for `words`, and false for the other splits."""
    pretrained: Annotated[str, Field(min_length=1)] | None = added_key(None)
    """A Hugging Face model, by its name or as a folder. Its tokeniser cuts the text, and its token vectors are the
    first embeddings. It takes the place of `split`, `lowercase`, `min_count` and `max_vocab`."""

    @model_validator(mode="before")
    @classmethod
    def _lowercase_words_only(cls, given: Any) -> Any:
        if isinstance(given, dict):
            return {"lowercase": given.get("split", "words") == "words"} | given
        return given

    @model_validator(mode="after")
    def _cut_in_one_way(self) -> Self:
        if not self.pretrained:
            return self
        for key in ("split", "lowercase", "min_count", "max_vocab"):
            if getattr(self, key) != Text.model_fields[key].default:
                raise ValueError(f"a pretrained tokeniser decides the pieces and the vocabulary.\nRemove {key}.")
        return self

    def is_sequence(self, dtype: pa.DataType) -> bool:
        return arrays.is_text(dtype)

    def takes(self, token: pa.DataType) -> bool:
        return arrays.is_text(token) or pa.types.is_null(token)

    def tokens(self, cells: pa.Array) -> pa.Array:
        text = arrays.composed(cells.cast(pa.large_string()))
        if self.lowercase:
            text = pc.utf8_lower(text)
        if self.split == "chars":
            return _characters(pc.if_else(pc.utf8_is_space(text), "", text))
        if self.split == "words":
            text = pc.replace_substring_regex(_as_typed(text), _PUNCTUATION, r" \0 ")
        text = pc.utf8_trim_whitespace(text)
        text = pc.if_else(pc.equal(text, ""), None, text)
        return pc.utf8_split_whitespace(text).cast(pa.large_list(pa.large_string()))

    def single(self, cells: pa.Array) -> pa.Array:
        return self.tokens(cells)

    def identity(self, cells: pa.Array) -> pa.Array:
        return _as_typed(cells) if self.split == "words" and arrays.is_text(cells.type) else cells

    def overflows(self, statistics: Statistics) -> bool:
        """Any long text has a tail of rare words, and leaving it out is usual."""
        return False


def _as_typed(text: pa.Array) -> pa.Array:
    for replaced, typed in _AS_TYPED.items():
        text = pc.replace_substring(text, replaced, typed)
    return text


def _characters(text: pa.Array) -> pa.Array:
    data, _ = arrays.text_bytes(text)
    # Every byte starts a character, except UTF-8's continuation bytes, 10xxxxxx.
    offsets = np.append(np.flatnonzero(data & 0xC0 != 0x80), len(data))
    characters = pa.LargeStringArray.from_buffers(len(offsets) - 1, pa.py_buffer(offsets), pa.py_buffer(data))
    return arrays.nest(characters, arrays.to_numpy(pc.utf8_length(text).fill_null(0)))
