"""A data spec, and what was learned from the training split: all that turns examples into numbers."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Self

import numpy as np
import pyarrow as pa

from sparkseq.columns import arrays
from sparkseq.columns.category import Category
from sparkseq.columns.column import Codec
from sparkseq.dataset import documents
from sparkseq.dataset.documents import Baseline, TargetLengths
from sparkseq.dataset.drift.reference import Reference
from sparkseq.dataset.history.encoding import SummarisedHistories, summary_inputs
from sparkseq.dataset.history.histories import read_histories
from sparkseq.dataset.history.layout import HistoryLayout
from sparkseq.dataset.series.encoding import Channels, channels_of
from sparkseq.dataset.series.layout import SeriesLayout
from sparkseq.dataset.statistics import DatasetStatistics
from sparkseq.errors import InputError
from sparkseq.examples.examples import Examples
from sparkseq.examples.spec import DataSpec
from sparkseq.formats import Format
from sparkseq.storage import Folder

FILE = "encoding.json"
CUTS = "cuts"
"""The column that a shard gains where label rows share sequences: the length of each."""

Inherit = Callable[[dict[str, Codec]], dict[str, Codec]]
"""May replace the codecs that were learned from the data with another model's."""


@dataclass(frozen=True)
class Preprocessor:
    spec: DataSpec
    codecs: dict[str, Codec]
    """For each stored field, its vocabulary or its scale."""
    target_lengths: TargetLengths | None
    """Of the second sequence, if there is one."""
    target_ratios: dict[str, float]
    """For each target after the first, how many known values it has for one of the first's."""
    baselines: dict[str, Baseline]
    """By target, what its task has learned for its baseline. It is only carried here."""
    history: HistoryLayout | None = None
    """Where the spec has histories, what is summarised of them."""
    series: SeriesLayout | None = None
    reference: Reference | None = field(default=None, compare=False)
    """What the inputs were like in training. It is only carried here, in a file of its own."""

    @classmethod
    def fit(cls, statistics: DatasetStatistics, inherit: Inherit = dict) -> Self:
        spec = statistics.spec
        _check_vocabularies(statistics)
        learned = {}
        for name, column in spec.columns(with_targets=True).items():
            fit = column.fit_target if name in spec.targets else column.fit
            learned[name] = fit(statistics.column(name))
        codecs, others = inherit(learned), list(statistics.known_targets().items())[1:]
        series = statistics.series_layout() if spec.series else None
        return cls(
            spec=spec.with_series(season=series.season, context=series.context) if series else spec,
            codecs=codecs,
            target_lengths=_target_lengths(statistics) if spec.second_sequence else None,
            target_ratios={name: known / statistics.first_targets() for name, known in others},
            baselines={},
            history=HistoryLayout.of(spec, codecs, *statistics.time_axis()) if spec.history else None,
            series=series,
        )

    def summarise(self, examples: Examples) -> SummarisedHistories | None:
        if not (self.history and examples.prefixes):
            return None
        histories = read_histories(examples.prefixes, self.history, self.codecs)
        return SummarisedHistories.of(examples, self.history, histories)

    @property
    def has_members(self) -> bool:
        """Whether a model reads the summaries. With no target, there is nothing to learn of them."""
        return bool(self.history and self.spec.targets)

    @cached_property
    def summaries(self) -> dict[str, str]:
        """The name of each, with the input that it summarises."""
        return summary_inputs(self.history, self.spec) if self.history else {}

    @cached_property
    def series_channels(self) -> dict[str, Channels]:
        return channels_of(self.spec, self.codecs)

    def encode(self, examples: Examples, summarised: SummarisedHistories | None = None) -> pa.RecordBatch:
        """A row for each sequence: its `length`, then a list for each field, named `c0`, `c1` and so on.

        Last come a history's timing and summaries or, where a key's events are split, the `context`; and whether
        each has `ended`, if a target has a label for that. Or, where label rows share sequences, their `CUTS`.
        """
        summarised = summarised or self.summarise(examples)
        tokens = summarised.inputs(self.codecs) if summarised else {}
        encoded = {"length": pa.array(summarised.lengths if summarised else examples.lengths, pa.int64())}
        for index, name in enumerate(examples.columns):
            encoded[f"c{index}"] = tokens[name] if name in tokens else self.encode_field(examples, name)
        if summarised:
            encoded |= summarised.columns()
        elif examples.contexts is not None:
            encoded["context"] = pa.array(examples.contexts, pa.int64())
        elif examples.sharers:
            encoded[CUTS] = arrays.nest(pa.array(examples.sharers.lengths, pa.int64()), examples.sharers.counts)
        if self.spec.has_end:
            encoded["ended"] = pa.array(examples.reach_the_end, pa.bool_())
        return pa.RecordBatch.from_arrays(list(encoded.values()), list(encoded))

    def encode_field(self, examples: Examples, name: str) -> pa.Array:
        return examples.read(name, partial(_encode, self.codecs[name]))

    def with_spec(self, spec: DataSpec) -> Self:
        return replace(self, spec=spec)

    @cached_property
    def document(self) -> documents.Document:
        """In the earliest version that can hold it."""
        return documents.earliest(
            documents.Version2(
                spec=documents.SpecVersion2.of(self.spec),
                codecs=self.codecs,
                target_lengths=self.target_lengths,
                target_ratios=self.target_ratios,
                baselines=self.baselines,
                history=self.history,
                series=self.series,
            )
        )

    def files(self) -> dict[str, bytes]:
        return {FILE: self.document.model_dump_json().encode()} | (self.reference.files() if self.reference else {})

    @classmethod
    def load(cls, folder: Folder, kind: Format) -> Self:
        """From a folder of this kind."""
        try:
            stored = documents.read(kind.read_file(folder, FILE))
            reference = Reference.load(folder, kind)
        except InputError:
            raise
        except (FileNotFoundError, ValueError) as error:
            raise InputError(f"the {kind.name} in {folder} is incomplete or damaged: {error}") from None
        return cls(
            stored.spec.spec(),
            stored.codecs,
            stored.target_lengths,
            stored.target_ratios,
            stored.baselines,
            stored.history,
            stored.series,
            reference,
        )


def _encode(codec: Codec, values: pa.Array, counts: arrays.Ints) -> pa.Array:
    return arrays.nest(codec.encode(values), counts * codec.width)


def _check_vocabularies(statistics: DatasetStatistics) -> None:
    for name, column in statistics.spec.inputs.items():
        if isinstance(column, Category) and column.overflows(statistics.column(name)):
            raise InputError(
                f"inputs.{name}: it has more than {column.max_vocab:,} different values, which is the limit.\n"
                f"If it is an identifier, leave it out. Or set inputs.{name}.max_vocab, and that many are kept."
            )


def _target_lengths(statistics: DatasetStatistics) -> TargetLengths:
    histogram = statistics.histogram("train")
    lengths = [length for _, length in histogram]
    return TargetLengths(mean=round(np.average(lengths, weights=list(histogram.values()))), longest=max(lengths))
