"""A data spec and what its columns learned from the training split: all that turns rows into numbers."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Annotated, Self

import pyarrow as pa
from pydantic import Field, ValidationError

from sparkseq.columns import arrays
from sparkseq.columns.column import Codec
from sparkseq.columns.text import Text
from sparkseq.columns.vocabulary import Vocabulary
from sparkseq.errors import InputError, quoted
from sparkseq.examples.examples import Examples
from sparkseq.examples.spec import DataSpec
from sparkseq.formats import Format
from sparkseq.settings import Settings, stored_as
from sparkseq.storage import Folder

FILE = "encoding.json"


class Lookup(Settings):
    """The trivial baseline for a label per token: the commonest label after, or at, the `cue` token."""

    cue: str
    labels: list[int]
    """For each id of the cue, the index of a label."""


class TargetLengths(Settings):
    """Of the second sequences in the training split."""

    mean: int
    longest: int


class Preprocessor(Settings):
    spec: DataSpec = stored_as("recipe")
    codecs: dict[str, Annotated[Codec, Field(discriminator="kind")]]
    lookup: Lookup | None = None
    target_lengths: TargetLengths | None = None

    def encode(self, examples: Examples) -> pa.RecordBatch:
        """A row for each sequence: its `length`, then a list for each column, named `c0`, `c1` and so on.

        Under a split by time, its `context` comes last.
        """
        encoded = {"length": pa.array(examples.lengths, pa.int64())}
        for index, name in enumerate(examples.columns):
            encoded[f"c{index}"] = examples.read(name, partial(_encode, self.codecs[name]))
        if examples.contexts is not None:
            encoded["context"] = pa.array(examples.contexts, pa.int64())
        return pa.record_batch(encoded)

    def data_warnings(self, held_out: Callable[[str], Iterable[str]] = lambda name: ()) -> Iterator[str]:
        """What the data has that is allowed, and is probably a slip. `held_out` gives a column's other values."""
        for name, column in self.spec.columns(with_targets=True).items():
            codec = self.codecs[name]
            if not isinstance(codec, Vocabulary):
                continue
            if not codec.values:
                yield f'"{name}" has no value in the training split.'
            if not isinstance(column, Text) and (pair := codec.lookalikes(held_out(name))):
                yield f'"{name}" has both {quoted(pair[0])} and {quoted(pair[1])}, which count as different values.'

    def with_spec(self, spec: DataSpec) -> Self:
        return self.model_copy(update={"spec": spec})

    def files(self) -> dict[str, bytes]:
        return {FILE: self.model_dump_json().encode()}

    @classmethod
    def load(cls, folder: Folder, kind: Format) -> Self:
        """From a folder of this kind."""
        try:
            return cls.model_validate_json(kind.read_file(folder, FILE))
        except (FileNotFoundError, ValidationError) as error:
            raise InputError(f"the {kind.name} in {folder} is incomplete or damaged: {error}") from None


def _encode(codec: Codec, values: pa.Array, counts: arrays.Ints) -> pa.Array:
    return arrays.nest(codec.encode(values), counts * codec.width)
