"""A task's target, with all that was learned of it from the training split."""

from dataclasses import dataclass
from typing import Self

import pyarrow as pa

from sparkseq.columns.column import Codec
from sparkseq.columns.scale import Scale
from sparkseq.columns.vocabulary import Vocabulary
from sparkseq.dataset.documents import Baseline, TargetLengths
from sparkseq.dataset.preprocessor import Preprocessor
from sparkseq.dataset.series.layout import SeriesLayout
from sparkseq.examples.fields import Field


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

    @classmethod
    def of(cls, preprocessor: Preprocessor, name: str) -> Self:
        """A task that names no target gets one with no values."""
        if not name:
            return cls(Field(name, "target", None), Vocabulary(values=[], counts=[]), {}, None)
        field, baseline = preprocessor.spec.targets[name], preprocessor.baselines.get(name, {})
        return cls(field, preprocessor.codecs[name], baseline, preprocessor.target_lengths, preprocessor.series)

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
        """The vocabulary, in the column's own type."""
        return self.vocabulary.array.cast(pa.type_for_alias(self.field.label_type))
