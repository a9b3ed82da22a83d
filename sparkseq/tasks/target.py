"""A task's target, with all that was learned of it from the training split."""

from dataclasses import dataclass
from typing import Self

import pyarrow as pa

from sparkseq.columns.column import Codec
from sparkseq.columns.scale import Scale
from sparkseq.columns.time import Time
from sparkseq.columns.vocabulary import Vocabulary
from sparkseq.dataset.documents import Baseline, TargetLengths
from sparkseq.dataset.preprocessor import Preprocessor
from sparkseq.dataset.series.layout import SeriesLayout
from sparkseq.examples.fields import END, Field


@dataclass(frozen=True)
class Target:
    field: Field
    codec: Codec
    baseline: Baseline
    """What the task's `fit_baseline` returned."""
    lengths: TargetLengths | None
    """Where it is a second sequence."""
    series: SeriesLayout | None = None
    """Where it is forecast."""
    is_time: bool = False

    @classmethod
    def of(cls, preprocessor: Preprocessor, name: str) -> Self:
        """A task that names no target gets one with no values."""
        if not name:
            return cls(Field(name, "target", None), Vocabulary(values=[], counts=[]), {}, None)
        field, baseline = preprocessor.spec.targets[name], preprocessor.baselines.get(name, {})
        codec, is_time = preprocessor.codecs[name], isinstance(preprocessor.spec.column(name), Time)
        if field.end and isinstance(codec, Vocabulary):  # The end is its last label.
            codec = Vocabulary(values=[*codec.values, field.end], counts=[*codec.counts, baseline.get("ends", 0)])
        return cls(field, codec, baseline, preprocessor.target_lengths, preprocessor.series, is_time)

    @property
    def name(self) -> str:
        """Its key in `Batch.columns`."""
        return self.field.name

    @property
    def has_labels(self) -> bool:
        """Otherwise, it has numbers."""
        return bool(self.name) and isinstance(self.codec, Vocabulary)

    @property
    def vocabulary(self) -> Vocabulary:
        assert isinstance(self.codec, Vocabulary)
        return self.codec

    @property
    def scale(self) -> Scale:
        assert isinstance(self.codec, Scale)
        return self.codec

    @property
    def labels(self) -> pa.Array:
        """The vocabulary, in the column's own type. Where that is not text, an end with no label of its own is null."""
        labels = self.vocabulary.array
        if self.field.end == END and self.field.label_type != "string":
            labels = pa.concat_arrays([labels[:-1], pa.nulls(1, labels.type)])
        return labels.cast(pa.type_for_alias(self.field.label_type))
