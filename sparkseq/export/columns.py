"""The graph's inputs: a sequence's raw columns, checked, and with each category as ids."""

import unicodedata
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkseq.columns.category import as_text
from sparkseq.columns.epoch import LAST_SECOND
from sparkseq.columns.subwords import Subwords
from sparkseq.columns.text import Text
from sparkseq.columns.time import Time
from sparkseq.columns.vocabulary import MISSING, UNSEEN, Vocabulary
from sparkseq.dataset.preprocessor import Preprocessor
from sparkseq.export.functions import arange, concat, counts_by, full
from sparkseq.export.graph import ML, Graph, Value

TOKENS = "tokens"
"""The name of the axis that has a place for each token."""
SIZES = "{}.sizes"
"""The input that says how many of a column's values each token has."""
_LARGEST_NUMBER = 1e100


@dataclass(frozen=True)
class Ids:
    """A category's ids, one token's after another's."""

    ids: Value
    owners: Value | None = None
    """For bags: each id's token. Otherwise each token has one."""

    @property
    def tokens(self) -> Value:
        return self.owners or arange(self.ids.rows)

    def filter(self, mask: Value) -> "Ids":
        return Ids(self.ids.filter(mask), self.tokens.filter(mask))

    def between(self, start: Value, stop: Value) -> "Ids":
        if not self.owners:
            return Ids(self.ids[start:stop])
        return Ids(self.ids, self.owners - start).filter((self.owners >= start) & (self.owners < stop))


class Columns:
    """A column that describes the whole sequence has one token."""

    def __init__(self, graph: Graph, preprocessor: Preprocessor, bags: Collection[str]) -> None:
        """`bags` names the categories that hold arrays, which a stored model does not record."""
        self._graph, self._spec = graph, preprocessor.spec
        self._length: Value | None = None
        self.categories: dict[str, Ids] = {}
        self.numbers: dict[str, Value] = {}
        """(tokens, width), with NaN for a null. A time is in microseconds."""
        self.described: dict[str, dict[str, Any]] = {}
        """What a caller must know of each, for the file's metadata."""
        for name, column in self._spec.inputs.items():
            codec, is_aligned = preprocessor.codecs[name], self._spec.is_aligned(name)
            if isinstance(codec, Vocabulary):
                is_bag = name in bags or (isinstance(column, Text) and (self._spec.events or not is_aligned))
                self._add_category(name, codec, is_aligned, is_bag)
            elif isinstance(column, Time):
                self.add_time(name, is_aligned)
            else:
                self.add_number(name, is_aligned, codec.shape)

    @property
    def length(self) -> Value:
        """Of the columns with a value for each token."""
        assert self._length
        return self._length

    def keep_between(self, start: Value, stop: Value) -> None:
        """Leave out the other tokens."""
        for name in [name for name, own in self.described.items() if own["per"] == "token"]:
            if name in self.categories:
                self.categories[name] = self.categories[name].between(start, stop)
            else:
                self.numbers[name] = self.numbers[name][start:stop]
        self._length = stop - start

    def add_number(self, name: str, is_aligned: bool, shape: tuple[int, ...] = ()) -> None:
        self._describe(name, "number", is_aligned)
        given = self._input(name, np.float64, is_aligned, shape)
        given = given.unless(given.op("Abs") > _LARGEST_NUMBER, f"{name}: a value is infinite. A null is NaN")
        self.numbers[name] = given.reshape(-1, int(np.prod(shape)))

    def add_time(self, name: str, is_aligned: bool) -> None:
        self._describe(name, "time", is_aligned)
        given = self._input(name, np.float64, is_aligned)
        given = given.unless(given.op("Abs") > LAST_SECOND, f"{name}: a time is too large to be seconds since 1970")
        self.numbers[name] = (given * 1e6).op("Round")[:, None]

    def _add_category(self, name: str, vocabulary: Vocabulary, is_aligned: bool, is_bag: bool) -> None:
        column, null = self._spec.inputs[name], null_of(vocabulary)
        self._describe(name, column.type, is_aligned, null=null, bag=is_bag)
        if isinstance(column, Subwords):
            self.described[name]["tokenizer"] = column.tokenizer
        elif isinstance(column, Text):
            self.described[name] |= {"split": column.split, "lowercase": column.lowercase}
        known = _spellings(vocabulary, self.described[name].get("lowercase", False)) | {null: MISSING}
        given = self._graph.input(name, object, [f"{name}.values" if is_bag else TOKENS if is_aligned else 1])
        table = {"keys_strings": list(known), "values_int64s": list(known.values()), "default_int64": UNSEEN}
        ids = given.op("LabelEncoder", dtype=np.int64, domain=ML, **table)
        if is_bag:
            self.categories[name] = Ids(ids, self._owners(name, ids.rows, is_aligned))
        else:
            self.categories[name] = Ids(self._aligned(name, ids) if is_aligned else ids)

    def _owners(self, name: str, total: Value, is_aligned: bool) -> Value:
        """For each of the `total` values of a column's bags, its token."""
        if not is_aligned:
            return full(self._graph, [total], 0, np.int64)
        sizes = self._input(SIZES.format(name), np.int64, is_aligned)
        is_wrong = concat([sizes < 0, ~concat([[0], sizes]).sum().equals(total)])
        sizes = sizes.unless(is_wrong, f"{SIZES.format(name)}: they must add up to the number of values")
        return counts_by(sizes.cumsum(), total + 1).cumsum()[:-1]

    def _input(self, name: str, dtype: type, is_aligned: bool, shape: tuple[int, ...] = ()) -> Value:
        given = self._graph.input(name, dtype, [TOKENS if is_aligned else 1, *shape])
        return self._aligned(name, given) if is_aligned else given

    def _aligned(self, name: str, given: Value) -> Value:
        if self._length:
            return given.unless(~given.rows.equals(self._length), f"{name}: it is not as long as the other columns")
        self._length = given.rows
        return given

    def _describe(self, name: str, kind: str, is_aligned: bool, **more: Any) -> None:
        self.described[name] = {"type": kind, "per": "token" if is_aligned else "sequence", **more}


def null_of(vocabulary: Vocabulary) -> str:
    """What stands for a null, since a tensor of strings has none: the empty string, unless that is a value."""
    null, values = "", set(vocabulary.values)
    while null in values:
        null = f"({null or 'null'})"
    return null


def _spellings(vocabulary: Vocabulary, lowercase: bool) -> dict[str, int]:
    """Each value's id, also under the usual other spellings that `predict` takes for it.

    ONNX's own operator for letter case needs a locale that a server may lack.
    """
    texts = [*vocabulary.values, "true", "True", "TRUE", "false", "False", "FALSE"]
    texts += [value.removesuffix(".0") for value in vocabulary.values]
    texts += [unicodedata.normalize("NFD", value) for value in vocabulary.values]
    if lowercase:
        texts += [own for value in vocabulary.values for own in (value.capitalize(), value.upper())]
    texts = list(dict.fromkeys(texts))
    read = as_text(pa.array(texts))
    ids = vocabulary.ids_of((pc.utf8_lower(read) if lowercase else read).to_pylist())
    return {text: own for text, own in zip(texts, ids.tolist(), strict=True) if own != UNSEEN}
