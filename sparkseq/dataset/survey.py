"""The first pass over the data: count the rows and lengths, and learn the vocabularies and scales.

A survey travels as rows of (topic, key, count). Summing the counts by topic and key merges the surveys of
all partitions, and is all that Spark has to do.
"""

import json
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkseq import limits
from sparkseq.columns import arrays
from sparkseq.columns.arrays import Flags, Ints
from sparkseq.columns.category import Category
from sparkseq.columns.column import Codec
from sparkseq.columns.statistics import Moments, Statistics
from sparkseq.columns.vocabulary import FEW_VALUES, FIRST_ID, Vocabulary
from sparkseq.dataset.account import Account
from sparkseq.dataset.buckets import Histogram
from sparkseq.dataset.encoding import Encoding, Lookup, TargetLengths
from sparkseq.dataset.examples import Examples
from sparkseq.dataset.manifest import Bucket, Manifest, Shard, Split
from sparkseq.dataset.recipe import Recipe
from sparkseq.dataset.splits import SPLITS
from sparkseq.errors import InputError

ROWS = pa.schema([("topic", pa.string()), ("key", pa.string()), ("count", pa.int64())])

_MOST_PAIRS = 200_000
_SEPARATOR = "\x1f"


class Survey:
    def __init__(self, recipe: Recipe) -> None:
        self.recipe = recipe
        self._topics: defaultdict[str, Statistics] = defaultdict(Statistics)

    def add(self, examples: Examples, splits: Ints) -> None:
        for index in np.unique(splits):
            self._count(examples, splits == index, SPLITS[index])
        if examples.events:
            self._add_account("events", examples.events)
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
        self._add_account(split, Account(read=read, used=used, skipped=skipped, **examples.remarks(chosen)))
        self._topics[f"lengths/{split}"].count(pa.array((examples.target_lengths << 32 | examples.lengths)[mine]))

    def _add_account(self, name: str, account: Account) -> None:
        for topic, counts in (("rows", account.model_dump(exclude={"skipped"})), ("skipped", account.skipped)):
            self._topics[f"{topic}/{name}"].add_counts(pa.array(list(counts), pa.string()), pa.array(counts.values()))

    def _observe(self, examples: Examples, name: str, chosen: Flags, topic: str) -> pa.Array:
        """Returns the chosen sequences' values."""

        def observe(values: pa.Array, counts: Ints) -> pa.Array:
            positions = np.flatnonzero(np.repeat(chosen, counts))
            values = values.take(positions)
            try:
                examples.columns[name].observe(values, self._topics[f"{topic}/{name}"])
            except arrays.BadValue as bad:
                bad.position = int(positions[bad.position])
                raise
            return values

        return examples.read(name, observe)

    def _count_targets(self, seen: dict[str, pa.Array], lengths: Ints) -> None:
        targets, cue = seen[self.recipe.target], self._cue()
        cues = seen[cue] if cue else None
        if self.recipe.predicts_next:
            later = arrays.spans(arrays.starts_of(lengths) + 1, lengths - 1)
            targets, cues = targets.take(later), targets.take(later - 1) if cue else None
        self._topics["targets"].add("train", int((~arrays.missing(targets)).sum()))
        if cues is not None and arrays.is_text(cues.type):
            separator = pa.scalar(_SEPARATOR, pa.large_string())
            self._topics["pairs"].count(pc.binary_join_element_wise(cues, targets, separator))

    def _cue(self) -> str | None:
        """The input from which the baseline guesses a label for each token."""
        columns = self.recipe.columns(labelled=True)
        suited = [name for name, c in columns.items() if isinstance(c, Category) and self.recipe.is_aligned(name)]
        if self.recipe.target not in suited:
            return None
        if self.recipe.predicts_next:
            return self.recipe.target
        return next((name for name in suited if name != self.recipe.target), None)

    def most_keys(self) -> dict[str, int]:
        """For the topics that could be huge, how many of the commonest keys are needed."""
        columns = self.recipe.columns(labelled=True)
        most = {f"column/{name}": column.most_counts() for name, column in columns.items()}
        return most | {f"held_out/{name}": 2 * FEW_VALUES for name in columns} | {"pairs": _MOST_PAIRS}

    def to_rows(self) -> Iterator[pa.RecordBatch]:
        for topic, statistics in self._topics.items():
            counts = statistics.count_table()
            table = pa.table([pa.repeat(topic, len(counts)), *counts.columns], names=ROWS.names)
            yield from table.cast(ROWS).to_batches(max_chunksize=100_000)
            for shape, m in statistics.moments.items():
                key = json.dumps([shape, m.rows, m.count.tolist(), m.mean.tolist(), m.squares.tolist()])
                yield pa.record_batch([[f"moments/{topic}"], [key], [1]], schema=ROWS)

    @classmethod
    def from_rows(cls, recipe: Recipe, rows: pa.Table) -> Self:
        survey = cls(recipe)
        for topic in rows["topic"].unique().to_pylist():
            own = rows.filter(pc.equal(rows["topic"], topic))
            if not topic.startswith("moments/"):
                survey._topics[topic].add_counts(own["key"], own["count"])
                continue
            for key, count in zip(own["key"].to_pylist(), own["count"].to_pylist(), strict=True):
                shape, size, *vectors = json.loads(key)
                moments = Moments(size, *map(np.array, vectors))
                for _ in range(count):
                    survey._topics[topic.removeprefix("moments/")].add_moments(tuple(shape), moments)
        return survey

    def account(self, split: str) -> Account:
        skipped = {reason: rows for reason, rows in self._topics[f"skipped/{split}"].counts().items() if rows}
        return Account.model_validate(self._topics[f"rows/{split}"].counts() | {"skipped": skipped})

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
            account=self.account(name),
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

    def manifest(self, splits: dict[str, Split], origin: dict[str, Any], source_files: str | None = None) -> Manifest:
        events = self.account("events") if self.recipe.label_table else None
        return Manifest(splits=splits, targets=self.targets(), events=events, origin=origin, source_files=source_files)

    def fit(self, inherit: Callable[[dict[str, Codec]], dict[str, Codec]] = dict) -> Encoding:
        """`inherit` may replace the codecs that were learned here with another model's."""
        columns = self.recipe.columns(labelled=True)
        self._check_vocabularies()
        codecs = inherit({name: column.fit(self._topics[f"column/{name}"]) for name, column in columns.items()})
        labels = codecs[self.recipe.target]
        if isinstance(labels, Vocabulary):
            self._check_labels(len(labels.values))
        lengths = self._target_lengths() if self.recipe.decodes else None
        return Encoding(recipe=self.recipe, codecs=codecs, lookup=self._lookup(codecs), target_lengths=lengths)

    def _target_lengths(self) -> TargetLengths:
        histogram = self.histogram("train")
        lengths = [length for _, length in histogram]
        return TargetLengths(mean=round(np.average(lengths, weights=list(histogram.values()))), longest=max(lengths))

    def _check_labels(self, count: int) -> None:
        target = self.recipe.target
        if count < 2:
            raise InputError(
                f'task.target: "{target}" has fewer than two values in the training split.\n'
                "There is nothing to tell apart. Check the column, and any min_count or max_vocab on it."
            )
        column = self.recipe.target_column
        if not isinstance(column, Category):
            return
        if not self.recipe.decodes and count == column.max_vocab:  # `classify` allows one more than it means to.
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
        for name, column in self.recipe.inputs.items():
            if isinstance(column, Category) and column.overflows(self._topics[f"column/{name}"]):
                raise InputError(
                    f"inputs.{name}: it has more than {column.max_vocab:,} different values, which is the limit.\n"
                    f"If it is an identifier, leave it out. Or set inputs.{name}.max_vocab, and that many are kept."
                )

    def _lookup(self, codecs: dict[str, Codec]) -> Lookup | None:
        cue, pairs = self._cue(), self._topics["pairs"].counts()
        if cue is None or not pairs:
            return None
        cues, labels = codecs[cue], codecs[self.recipe.target]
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
