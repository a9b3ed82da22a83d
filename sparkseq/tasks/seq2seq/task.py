"""`seq2seq`: a second sequence, of tokens or of numbers, with a length of its own."""

from collections.abc import Iterator, Set
from typing import Any, Literal, NamedTuple, Self

import pyarrow as pa
import pydantic
import torch
from pydantic import PositiveInt, model_validator

from sparkseq import limits
from sparkseq.columns import AnyColumn, arrays
from sparkseq.columns.category import Category
from sparkseq.columns.column import Column
from sparkseq.columns.number import Number
from sparkseq.columns.text import Text
from sparkseq.dataset.batch import Batch
from sparkseq.errors import InputError
from sparkseq.examples.fields import Field
from sparkseq.examples.spec import DataSpec
from sparkseq.nn import Padded, Ragged
from sparkseq.tasks.answers import Answers, as_shown
from sparkseq.tasks.figures import Figure, Histogram
from sparkseq.tasks.head import Features, Head
from sparkseq.tasks.metrics.edits import edit_distances
from sparkseq.tasks.outputs.labels import check_labels
from sparkseq.tasks.seq2seq.decoders import NumberDecoder, TokenDecoder
from sparkseq.tasks.supervised import Supervised
from sparkseq.tasks.target import Target


class _Decoding(NamedTuple):
    """How the model of a warm start decodes. Only the data can show whether this run may do the same."""

    has_tokens: bool
    beam_width: int
    max_length: int
    cuts_short: bool
    """Whether its `max_length` was set below the default."""


class Seq2seq(Supervised):
    has_decoder = True
    higher_is_better = ("exact_match",)
    lower_is_better = ("token_error_rate", "rmse", "mae")
    plain_metrics = ("token_error_rate", "rmse")
    title = "Decoding {}"
    prediction_keys = ("bridge", "attention", "beam_width", "max_length")

    per: Literal["sequence"] = "sequence"
    target_type: AnyColumn | None = None
    """The rest of a target that was given as `{column: name, type: ...}`. By default, what the array holds."""
    bridge: Literal["identity", "dense", "dense_tanh"] = "dense_tanh"
    """The layer that maps the encoder's final states to the decoder's initial states."""
    attention: bool = True
    """Whether the decoder attends over the encoder's outputs."""
    beam_width: int = pydantic.Field(1, ge=1, le=1_000)
    """The width of the beam search. 1 is greedy decoding. A new run on tokens has 4 by default."""
    max_length: PositiveInt | None = pydantic.Field(None, le=2 * limits.TOKENS)
    """The longest decoded sequence, or the horizon of a numeric forecast. Default: twice the longest training target
    for tokens, and the longest for numbers."""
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
            raise ValueError(
                f"{self.section}.target: seq2seq decodes a category, text or number, not a {self.target_type.type}."
            )
        if isinstance(self.target_type, Text) and self.target_type.pretrained:
            raise ValueError(f"{self.section}.target.pretrained: it is for inputs.\nRemove it.")
        if self.bridge == "identity" and bidirectional:
            raise ValueError(
                f"{self.section}.bridge: identity cannot pass the states of two directions to a decoder of one.\n"
                "Set it to dense or dense_tanh, or set model.bidirectional to false."
            )

    def fields(self) -> list[Field]:
        column = self.target_type.model_copy(update={"per": "token"}) if self.target_type else None
        return [self.target_field(column, has_own_length=True)]

    def looks_ahead(self, events: bool) -> bool:
        return self.bridge != "identity"

    def continuing(self, source: Self, target: Target, given: Set[str]) -> Self:
        task = super().continuing(source, target, given | {"beam_width", "max_length"})
        beam_width = self.beam_width if "beam_width" in given else source.beam_width
        usual = _usual_length(target)
        max_length = source.max_length or usual
        task._source = _Decoding(target.has_labels, beam_width, max_length, max_length < usual)
        return task

    def check_data(self, target: Target) -> None:
        column = target.field.column
        if not isinstance(column, Category):
            return
        check_labels(target)
        if len(target.vocabulary.values) > limits.CLASSES and "max_vocab" not in column.model_fields_set:
            raise InputError(
                f'{self.section}.target: "{self.target}" has more than {limits.CLASSES:,} different tokens, which is '
                f"the limit.\nTo set another, write it as {{column: {self.target}, type: category, max_vocab: ...}}."
            )

    def unused_keys(self, target: Target, spec: DataSpec) -> Iterator[tuple[str, str]]:
        yield from super().unused_keys(target, spec)
        if self.target_type and self.target_type.per == "sequence":
            yield "target.per", "seq2seq decodes token by token"

    def resolve(self, target: Target) -> Self:
        has_tokens, source = target.has_labels, self._source
        beam_width, max_length = self.beam_width, _usual_length(target)
        if self.beam_width > 1 and not has_tokens:
            raise InputError(
                f'{self.section}.beam_width: it is for tokens, and "{self.target}" holds numbers.\nRemove it.'
            )
        if source and source.has_tokens == has_tokens:
            beam_width = source.beam_width
            max_length = source.max_length if source.cuts_short else max(source.max_length, max_length)
        return self.model_copy(update={"beam_width": beam_width, "max_length": self.max_length or max_length})

    def metric_names(self, target: Target) -> list[str]:
        return ["token_error_rate", "exact_match"] if target.has_labels else ["rmse", "mae"]

    def head(self, target: Target, features: Features) -> Head:
        task = self.resolve(target)
        assert task.max_length
        if target.has_labels:
            return TokenDecoder(target, features, self.bridge, self.attention, task.max_length, task.beam_width)
        return NumberDecoder(target, features, self.bridge, self.attention, task.max_length)

    def baseline_in_words(self, target: Target) -> str:
        return "the commonest token, repeated to the mean length" if target.has_labels else "the training mean"

    def answers(self, target: Target, batch: Batch, predictions: pa.RecordBatch) -> Answers:
        true = batch.columns[self.target].to_ragged()
        predicted = predictions["prediction"]
        if isinstance(target.field.column, Text):
            predicted = target.field.column.tokens(predicted)
        predicted = arrays.widened(predicted)
        return Answers(
            batch,
            predictions,
            true=arrays.nest(target.codec.decode(true.values.numpy()), true.lengths.numpy()),
            predicted=arrays.nest(as_shown(predicted.flatten(), target), arrays.lengths_of(predicted)),
        )

    def figures(self, target: Target, answers: list[Answers]) -> list[Figure]:
        if not target.has_labels:
            return super().figures(target, answers)
        edits = [edit_distances(_ids(own.predicted, target), _ids(own.true, target)) for own in answers]
        return [Histogram("Edits to the true sequence", "edits", torch.cat(edits).numpy())]


def _ids(sequences: pa.Array, target: Target) -> Padded:
    ids = arrays.to_numpy(target.vocabulary.encode(sequences.flatten()))
    return Ragged(torch.tensor(ids), torch.tensor(arrays.lengths_of(sequences))).to_padded()


def _usual_length(target: Target) -> int:
    assert target.lengths
    return target.lengths.longest * (2 if target.has_labels else 1)
