"""`seq2seq`: a second sequence, of tokens or of numbers, with a length of its own."""

from collections.abc import Set
from typing import Any, Literal, NamedTuple, Self

from pydantic import Field, PositiveInt, model_validator

from sparkseq import limits
from sparkseq.columns import AnyColumn
from sparkseq.columns.category import Category
from sparkseq.columns.column import Column
from sparkseq.columns.number import Number
from sparkseq.dataset.preprocessor import Preprocessor
from sparkseq.errors import InputError
from sparkseq.tasks.seq2seq.decoders import Forecaster, TokenDecoder
from sparkseq.tasks.supervised import Supervised
from sparkseq.tasks.task import Features, Head


class _Decoding(NamedTuple):
    """How the model of a warm start decodes. Only the data can show whether this run may do the same."""

    has_tokens: bool
    beam_width: int
    max_length: int
    cuts_short: bool
    """Whether its `max_length` was set below the default."""


class Seq2seq(Supervised):
    decodes = True
    prediction_keys = ("bridge", "attention", "beam_width", "max_length")

    per: Literal["sequence"] = "sequence"
    target_type: AnyColumn | None = None
    """The rest of a target that was given as `{column: name, type: ...}`. By default, what the array holds."""
    bridge: Literal["identity", "dense", "dense_tanh"] = "dense_tanh"
    """From the encoder's final states to the decoder's first."""
    attention: bool = True
    """Whether each output step looks back over the source."""
    beam_width: int = Field(1, ge=1, le=1_000)
    """1 is greedy decoding."""
    max_length: PositiveInt | None = Field(None, le=2 * limits.TOKENS)
    """Where decoding ends at the latest, and the steps of a forecast. By default, from the training targets."""
    _source: _Decoding | None = None

    @model_validator(mode="before")
    @classmethod
    def _from_column(cls, given: Any) -> Any:
        if not (isinstance(given, dict) and isinstance(given.get("target"), dict)):
            return given
        options = dict(given["target"])
        if "column" not in options:
            raise ValueError("a target in braces needs a column, as in {column: reply, type: text}.")
        return given | {"target": options.pop("column"), "target_type": options or None}

    def check(self, inputs: dict[str, Column], bidirectional: bool | None) -> None:
        super().check(inputs, bidirectional)
        if self.target_type and not isinstance(self.target_type, Category | Number):
            raise ValueError(f"task.target: seq2seq decodes a category, text or number, not a {self.target_type.type}.")
        if self.bridge == "identity" and bidirectional:
            raise ValueError(
                "task.bridge: identity cannot pass the states of two directions to a decoder of one.\n"
                "Set it to dense or dense_tanh, or set model.bidirectional to false."
            )

    def target_column(self) -> Column | None:
        return self.target_type and self.target_type.model_copy(update={"per": "token"})

    def looks_ahead(self, events: bool) -> bool:
        return self.bridge != "identity"

    def continuing(self, source: Self, preprocessor: Preprocessor, given: Set[str]) -> Self:
        task = super().continuing(source, preprocessor, given | {"beam_width", "max_length"})
        beam_width = self.beam_width if "beam_width" in given else source.beam_width
        usual = _usual_length(preprocessor)
        max_length = source.max_length or usual
        task._source = _Decoding(bool(preprocessor.spec.label_type), beam_width, max_length, max_length < usual)
        return task

    def resolve(self, preprocessor: Preprocessor) -> Self:
        has_tokens, source = bool(preprocessor.spec.label_type), self._source
        beam_width, max_length = self.beam_width, _usual_length(preprocessor)
        if self.beam_width > 1 and not has_tokens:
            raise InputError(f'task.beam_width: it is for tokens, and "{self.target}" holds numbers.\nRemove it.')
        if source and source.has_tokens == has_tokens:
            beam_width = source.beam_width
            max_length = source.max_length if source.cuts_short else max(source.max_length, max_length)
        return self.model_copy(update={"beam_width": beam_width, "max_length": self.max_length or max_length})

    def metric_names(self, preprocessor: Preprocessor) -> list[str]:
        return ["token_error_rate", "exact_match"] if preprocessor.spec.label_type else ["rmse", "mae"]

    def head(self, preprocessor: Preprocessor, features: Features) -> Head:
        task = self.resolve(preprocessor)
        assert task.max_length
        if preprocessor.spec.label_type:
            return TokenDecoder(preprocessor, features, self.bridge, self.attention, task.max_length, task.beam_width)
        return Forecaster(preprocessor, features, self.bridge, self.attention, task.max_length)


def _usual_length(preprocessor: Preprocessor) -> int:
    assert preprocessor.target_lengths
    return preprocessor.target_lengths.longest * (2 if preprocessor.spec.label_type else 1)
