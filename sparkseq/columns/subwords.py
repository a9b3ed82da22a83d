"""`text` that a pretrained tokeniser cuts. Prepare makes one of each input that names a model."""

from functools import lru_cache
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pydantic

from sparkseq.columns import arrays
from sparkseq.columns.statistics import Statistics
from sparkseq.columns.text import Text
from sparkseq.columns.vocabulary import Vocabulary
from sparkseq.errors import InputError

INSTALL = "Run `pip install 'sparkseq[pretrained]'` wherever the model trains or predicts."


class Tokeniser(NamedTuple):
    compiled: Any
    tokens: pa.Array
    """In the order of their ids."""
    ids: arrays.Ints
    """Ascending. Some tokenisers leave gaps."""


@lru_cache(8)
def tokeniser(description: str) -> Tokeniser:
    """From the text of a `tokenizer.json`."""
    try:
        import tokenizers
    except ImportError:
        raise InputError(f"a pretrained text input needs the package tokenizers.\n{INSTALL}") from None
    compiled = tokenizers.Tokenizer.from_str(description).compile()
    ids = dict(sorted(compiled.get_vocab().items(), key=lambda pair: pair[1]))
    return Tokeniser(compiled, pa.array(list(ids), pa.large_string()), np.array(list(ids.values())))


class Subwords(Text):
    """It is stored with the data and with the model, which therefore need no network."""

    tokenizer: str = pydantic.Field(repr=False)
    """The text of its `tokenizer.json`."""
    width: int
    """Of the pretrained vectors."""
    checksum: str
    """Of those vectors."""

    def tokens(self, cells: pa.Array) -> pa.Array:
        own = tokeniser(self.tokenizer)
        text = arrays.composed(cells.cast(pa.large_string())).fill_null("")
        texts = pc.if_else(pc.utf8_is_space(text), "", text).to_pylist()
        encoded = own.compiled.encode_batch(texts, add_special_tokens=False, padding=None, truncation=None)
        ids = [one.ids for one in encoded]
        lengths = np.array(list(map(len, ids)), np.int64)
        places = np.searchsorted(own.ids, np.fromiter(chain.from_iterable(ids), np.int64))
        return arrays.nest(own.tokens.take(places), lengths, null=lengths == 0)

    def fit(self, statistics: Statistics) -> Vocabulary:
        """All the tokeniser's tokens. One that training never sees keeps its pretrained vector."""
        counts = statistics.counts()
        tokens = tokeniser(self.tokenizer).tokens.to_pylist()
        return Vocabulary(values=tokens, counts=[counts.get(token, 0) for token in tokens])

    def most_counts(self) -> int:
        return len(tokeniser(self.tokenizer).ids)
