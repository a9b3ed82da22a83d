"""The first pass over the data: count the rows and lengths, and learn the vocabularies and scales."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkseq import limits
from sparkseq.columns import arrays, key_spellings
from sparkseq.columns.arrays import Flags, Ints
from sparkseq.columns.category import Category
from sparkseq.columns.column import Codec
from sparkseq.columns.sample import MOST_ROWS
from sparkseq.columns.statistics import Statistics
from sparkseq.columns.vocabulary import FEW_VALUES, FIRST_ID, Vocabulary
from sparkseq.dataset import statistics_rows
from sparkseq.dataset.buckets import Histogram
from sparkseq.dataset.data_warnings import large_losses, outliers
from sparkseq.dataset.manifest import Bucket, Manifest, Shard, Split
from sparkseq.dataset.preprocessor import Lookup, Preprocessor, TargetLengths
from sparkseq.errors import InputError
from sparkseq.examples.examples import Examples
from sparkseq.examples.row_counts import RowCounts
from sparkseq.examples.spec import DataSpec
from sparkseq.examples.splits import SPLITS

_MOST_PAIRS = 200_000
_SEPARATOR = "\x1f"


class DatasetStatistics:
    def __init__(self, spec: DataSpec) -> None:
        self.spec = spec
        self._topics: defaultdict[str, Statistics] = defaultdict(Statistics)

    def add(self, examples: Examples, splits: Ints) -> None:
        for index in np.unique(splits):
            self._count(examples, splits == index, SPLITS[index])
        if examples.events:
            self._add_row_counts("events", examples.events)
        for name, rows in examples.blanks().items():
            self._topics["blanks"].add(name, rows)
        for name, counts in examples.key_spellings().items():
            for spelling, rows in counts.items():
                self._topics[f"key_spellings/{name}"].add(spelling, rows)
        training = (splits == SPLITS.index("train"))[examples.owners]
        if training.any():
            seen = {name: self._observe(examples, name, training, "column") for name in examples.columns}
            self._count_targets(seen, examples.lengths[training])
        for name, column in examples.columns.items():
            if type(column) is Category and not training.all():
                self._observe(examples, name, ~training, "held_out")

    def _count(self, examples: Examples, chosen: Flags, split: str) -> None:
        mine, skipped = chosen[examples.owners], {why: int(n[chosen].sum()) for why, n in examples.skipped.items()}
        read, used = int(examples.sizes[chosen].sum()), int(examples.used[chosen].sum())
        self._add_row_counts(split, RowCounts(read=read, used=used, skipped=skipped, **examples.remarks(chosen)))
        self._topics[f"lengths/{split}"].count(pa.array((examples.target_lengths << 32 | examples.lengths)[mine]))

    def _add_row_counts(self, name: str, row_counts: RowCounts) -> None:
        for topic, counts in (("rows", row_counts.model_dump(exclude={"skipped"})), ("skipped", row_counts.skipped)):
            self._topics[f"{topic}/{name}"].add_counts(pa.array(list(counts), pa.string()), pa.array(counts.values()))

    def _observe(self, examples: Examples, name: str, chosen: Flags, topic: str) -> pa.Array:
        """Returns the chosen sequences' values."""

        def observe(values: pa.Array, counts: Ints) -> pa.Array:
            positions = np.flatnonzero(np.repeat(chosen, counts))
            values = values.take(positions)
            column, statistics = examples.columns[name], self._topics[f"{topic}/{name}"]
            try:
                column.observe_with_ids(values, lambda: examples.value_ids(counts)[positions], statistics)
            except arrays.BadValue as bad:
                bad.position = int(positions[bad.position])
                raise
            return values

        return examples.read(name, observe)

    def _count_targets(self, seen: dict[str, pa.Array], lengths: Ints) -> None:
        targets, cue = seen[self.spec.target], self._cue()
        cues = seen[cue] if cue else None
        if self.spec.predicts_next:
            later = arrays.spans(arrays.starts_of(lengths) + 1, lengths - 1)
            targets, cues = targets.take(later), targets.take(later - 1) if cue else None
        self._topics["targets"].add("train", int((~arrays.missing(targets)).sum()))
        if cues is not None and arrays.is_text(cues.type):
            separator = pa.scalar(_SEPARATOR, pa.large_string())
            self._topics["pairs"].count(pc.binary_join_element_wise(cues, targets, separator))

    def _cue(self) -> str | None:
        """The input from which the baseline guesses a label for each token."""
        columns = self.spec.columns(with_targets=True)
        suited = [name for name, c in columns.items() if isinstance(c, Category) and self.spec.is_aligned(name)]
        if self.spec.target not in suited:
            return None
        if self.spec.predicts_next:
            return self.spec.target
        return next((name for name in suited if name != self.spec.target), None)

    def most_keys(self) -> dict[str, int]:
        """For the topics that could be huge, how many of the commonest keys are needed."""
        columns = self.spec.columns(with_targets=True)
        most = {f"column/{name}": column.most_counts() for name, column in columns.items()}
        most |= {f"{statistics_rows.SAMPLES}column/{name}": MOST_ROWS for name in columns}
        return most | {f"held_out/{name}": 2 * FEW_VALUES for name in columns} | {"pairs": _MOST_PAIRS}

    def to_rows(self) -> Iterator[pa.RecordBatch]:
        return statistics_rows.to_rows(self._topics)

    @classmethod
    def from_rows(cls, spec: DataSpec, rows: pa.Table) -> Self:
        statistics = cls(spec)
        statistics._topics = statistics_rows.from_rows(rows)
        return statistics

    def forget_samples(self) -> None:
        """Every number is then scaled by its mean and its deviation."""
        for statistics in self._topics.values():
            statistics.samples.clear()

    def row_counts(self, split: str) -> RowCounts:
        skipped = {reason: rows for reason, rows in self._topics[f"skipped/{split}"].counts().items() if rows}
        return RowCounts.model_validate(self._topics[f"rows/{split}"].counts() | {"skipped": skipped})

    def histogram(self, split: str) -> Histogram:
        counts = self._topics[f"lengths/{split}"].counts()
        return {divmod(int(lengths), 1 << 32)[::-1]: count for lengths, count in counts.items()}

    def split(self, name: str, buckets: list[Bucket], written: list[tuple[str, Shard]]) -> Split:
        """A split's entry in the manifest, given the shards that were written for all splits."""
        lengths: Counter[int] = Counter()
        for (length, _), count in sorted(self.histogram(name).items()):
            unit = 10 ** max(len(str(length)) - 2, 0)
            lengths[-(-length // unit) * unit] += count
        return Split(
            lengths=lengths,
            row_counts=self.row_counts(name),
            tokens=sum(sum(lengths) * count for lengths, count in self.histogram(name).items()),
            buckets=buckets,
            shards=sorted((shard for split, shard in written if split == name), key=lambda shard: shard.file),
        )

    def held_out(self, name: str) -> Iterable[str]:
        """A category's commonest values outside the training split. They serve a warning, and never the model."""
        return self._topics[f"held_out/{name}"].counts()

    def targets(self) -> int:
        """How many known targets the training split holds."""
        return self._topics["targets"].counts().get("train", 0)

    def losses(self) -> list[str]:
        """A warning for each reason that costs a large share of some split's rows."""
        row_counts = {name: self.row_counts(name) for name in (*SPLITS, "events")}
        return large_losses(row_counts, self._topics["blanks"].counts(), self.spec)

    def warnings(self, preprocessor: Preprocessor) -> list[str]:
        """Those that bear on every score, and so lead the run's output and its report."""
        spec = self.spec
        found = self.losses()
        for name in spec.group_by:
            found += key_spellings.data_warnings(name, self._topics[f"key_spellings/{name}"].counts())
        return found + outliers(preprocessor.codecs[spec.target], self._topics[f"column/{spec.target}"], spec)

    def manifest(
        self,
        splits: dict[str, Split],
        origin: dict[str, Any],
        source_files: str | None = None,
        warnings: Iterable[str] = (),
    ) -> Manifest:
        return Manifest(
            splits=splits,
            targets=self.targets(),
            events=self.row_counts("events") if self.spec.label_table else None,
            origin=origin,
            source_files=source_files,
            warnings=list(warnings),
        )

    def fit(self, inherit: Callable[[dict[str, Codec]], dict[str, Codec]] = dict) -> Preprocessor:
        """`inherit` may replace the codecs that were learned here with another model's."""
        columns = self.spec.columns(with_targets=True)
        self._check_vocabularies()
        fits = {name: own.fit_target if name == self.spec.target else own.fit for name, own in columns.items()}
        codecs = inherit({name: fit(self._topics[f"column/{name}"]) for name, fit in fits.items()})
        labels = codecs[self.spec.target]
        if isinstance(labels, Vocabulary):
            self._check_labels(len(labels.values))
        lengths = self._target_lengths() if self.spec.decodes else None
        return Preprocessor(spec=self.spec, codecs=codecs, lookup=self._lookup(codecs), target_lengths=lengths)

    def _target_lengths(self) -> TargetLengths:
        histogram = self.histogram("train")
        lengths = [length for _, length in histogram]
        return TargetLengths(mean=round(np.average(lengths, weights=list(histogram.values()))), longest=max(lengths))

    def _check_labels(self, count: int) -> None:
        target = self.spec.target
        if count < 2:
            raise InputError(
                f'task.target: "{target}" has fewer than two values in the training split.\n'
                "There is nothing to tell apart. Check the column, and any min_count or max_vocab on it."
            )
        column = self.spec.target_column
        if not isinstance(column, Category):
            return
        if not self.spec.decodes and count == column.max_vocab:  # `classify` allows one more than it means to.
            raise InputError(
                f'task.target: "{target}" has more than {count - 1:,} classes, which is the limit.\n'
                "If it is a quantity, set task.type to regress. To raise the limit, set task.max_classes."
            )
        if count > limits.CLASSES and "max_vocab" not in column.model_fields_set:
            raise InputError(
                f'task.target: "{target}" has more than {limits.CLASSES:,} different tokens, which is the limit.\n'
                f"To set another, write it as {{column: {target}, type: category, max_vocab: ...}}."
            )

    def _check_vocabularies(self) -> None:
        for name, column in self.spec.inputs.items():
            if isinstance(column, Category) and column.overflows(self._topics[f"column/{name}"]):
                raise InputError(
                    f"inputs.{name}: it has more than {column.max_vocab:,} different values, which is the limit.\n"
                    f"If it is an identifier, leave it out. Or set inputs.{name}.max_vocab, and that many are kept."
                )

    def _lookup(self, codecs: dict[str, Codec]) -> Lookup | None:
        cue, pairs = self._cue(), self._topics["pairs"].counts()
        if cue is None or not pairs:
            return None
        cues, labels = codecs[cue], codecs[self.spec.target]
        assert isinstance(cues, Vocabulary)
        assert isinstance(labels, Vocabulary)
        index_of = {label: index for index, label in enumerate(labels.values)}
        usual: dict[str, int] = {}
        for pair in pairs:
            value, _, label = pair.rpartition(_SEPARATOR)
            if label in index_of:
                usual.setdefault(value, index_of[label])
        commonest = int(np.argmax(labels.counts))
        return Lookup(cue=cue, labels=[commonest] * FIRST_ID + [usual.get(v, commonest) for v in cues.values])
