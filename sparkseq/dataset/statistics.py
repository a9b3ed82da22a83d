"""The first pass over the data: counts of rows, lengths and values, which add up across any partitioning."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkseq.columns import arrays
from sparkseq.columns.arrays import Flags, Ints
from sparkseq.columns.category import Category
from sparkseq.columns.hashing import Hashes
from sparkseq.columns.sample import MOST_ROWS
from sparkseq.columns.statistics import Statistics
from sparkseq.columns.vocabulary import FEW_VALUES
from sparkseq.dataset import statistics_rows
from sparkseq.dataset.buckets import Histogram
from sparkseq.dataset.series.layout import SeriesLayout, count_series
from sparkseq.examples import split_values
from sparkseq.examples.examples import Examples
from sparkseq.examples.fields import Field
from sparkseq.examples.ordering import Kind
from sparkseq.examples.prefixes import Prefixes
from sparkseq.examples.row_counts import RowCounts
from sparkseq.examples.series.rows import SeriesRows
from sparkseq.examples.spec import DataSpec
from sparkseq.examples.splits import SPLITS

_MOST_PAIRS = 200_000
_SEPARATOR = "\x1f"
_SPAN_STEPS = 4
"""The spans of histories are counted in this many bins for each doubling."""


class DatasetStatistics:
    """Each partition adds its examples, and gives its counts as rows. `from_rows` takes the sums of those."""

    def __init__(self, spec: DataSpec, pairs: Mapping[str, str]) -> None:
        """For the targets in `pairs`, it also counts how often each value meets each value of that input."""
        self.spec = spec
        self.pairs = pairs
        self._topics: defaultdict[str, Statistics] = defaultdict(Statistics)

    def add(self, examples: Examples, splits: Ints) -> None:
        for index in np.unique(splits):
            self._count_rows(examples, splits == index, SPLITS[index])
        if examples.events:
            self._add_row_counts("events", examples.events)
        for name, rows in examples.blanks().items():
            self._topics["blanks"].add(name, rows)
        for name, counts in examples.key_spellings().items():
            for spelling, rows in counts.items():
                self._topics[f"key_spellings/{name}"].add(spelling, rows)
        for topic, cells in examples.split_values():
            self._topics[topic].count(cells)
        training = (splits == SPLITS.index("train"))[examples.owners]
        if training.any():
            values = {name: self._observe(examples, name, training, "column") for name in examples.columns}
            for target in self.spec.targets.values():
                self._count_target(target, values, examples.lengths[training])
                if target.end:
                    lasts = np.cumsum(examples.lengths[training])[examples.reach_the_end[training]] - 1
                    self._topics["targets"].add(target.name, len(lasts))
                    self._topics["ends"].add(target.name, len(lasts))
                    self._topics[f"ends/{target.name}"].count(values[target.name].take(lasts))
            if examples.prefixes:
                self._count_histories(examples.prefixes.among(training))
            if isinstance(examples, SeriesRows):
                count_series(examples, self._topics)
        for name, column in examples.columns.items():
            if type(column) is Category and not training.all():
                self._observe(examples, name, ~training, "held_out")

    def _count_rows(self, examples: Examples, chosen: Flags, split: str) -> None:
        row_counts = RowCounts(
            read=int(examples.sizes[chosen].sum()),
            used=int(examples.used[chosen].sum()),
            skipped={reason: int(rows[chosen].sum()) for reason, rows in examples.skipped.items()},
            **examples.other_counts(chosen),
        )
        self._add_row_counts(split, row_counts)
        for name in examples.absent:
            self._topics[f"absent/{split}"].add(name, int((chosen[examples.owners] & examples.lack(name)).sum()))
        both_lengths = examples.target_lengths << 32 | examples.token_counts
        self._topics[f"lengths/{split}"].count(pa.array(both_lengths[chosen[examples.owners]]))

    def _add_row_counts(self, name: str, row_counts: RowCounts) -> None:
        for topic, counts in (("rows", row_counts.model_dump(exclude={"skipped"})), ("skipped", row_counts.skipped)):
            self._topics[f"{topic}/{name}"].add_counts(pa.array(list(counts), pa.string()), pa.array(counts.values()))

    def _observe(self, examples: Examples, name: str, chosen: Flags, topic: str) -> pa.Array:
        """Returns the chosen sequences' values."""
        if examples.prefixes and self.spec.is_aligned(name):
            return self._observe_events(examples, name, chosen, topic)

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

    def _observe_events(self, examples: Examples, name: str, chosen: Flags, topic: str) -> pa.Array:
        """An event counts once, however many label rows come after it."""
        assert examples.prefixes
        prefixes = examples.prefixes.among(chosen)

        def ids() -> Hashes:
            keys = examples.identities[examples.owners[chosen][prefixes.longest]]
            return keys.repeat(prefixes.sizes) + arrays.spans(0 * prefixes.sizes, prefixes.sizes).view(np.uint64)

        def observe(values: pa.Array) -> pa.Array:
            examples.columns[name].observe_with_ids(values, ids, self._topics[f"{topic}/{name}"])
            return values

        return prefixes.read(name, observe)

    def _count_histories(self, prefixes: Prefixes) -> None:
        """Their keys, and their spans: from each history's first event to its moment of prediction."""
        self._topics["histories"].add("keys", len(prefixes.sizes))
        prefixes = prefixes.among(prefixes.ends > 0)
        times, as_of = prefixes.times(prefixes.kind)
        spans = (times[prefixes.begins + prefixes.ends - 1] if as_of is None else as_of) - times[prefixes.begins]
        self._topics["spans"].count(pa.array(np.round(np.log2(spans[spans > 0]) * _SPAN_STEPS).astype(np.int64)))
        self._topics["time_axis"].add(prefixes.kind or "numbers", len(spans))

    def _count_target(self, target: Field, values: dict[str, pa.Array], lengths: Ints) -> None:
        targets = values[target.name]
        inputs = values[self.pairs[target.name]] if target.name in self.pairs else None
        if target.is_shifted:
            later = arrays.spans(arrays.starts_of(lengths) + 1, lengths - 1)
            targets = targets.take(later)
            inputs = None if inputs is None else inputs.take(later - 1)
        self._topics["targets"].add(target.name, int((~arrays.missing(targets)).sum()))
        if inputs is not None and arrays.is_text(inputs.type):
            separator = pa.scalar(_SEPARATOR, pa.large_string())
            self._topics[f"pairs/{target.name}"].count(pc.binary_join_element_wise(inputs, targets, separator))

    def most_keys(self) -> dict[str, int]:
        """For the topics that could be huge, how many of the commonest keys are needed."""
        most = {f"{topic}/{name}": _MOST_PAIRS for name in self.pairs for topic in ("pairs", "ends")}
        for name, column in self.spec.columns(with_targets=True).items():
            most[f"column/{name}"] = column.most_counts()
            most[f"{statistics_rows.SAMPLES}column/{name}"] = MOST_ROWS
            most[f"held_out/{name}"] = 2 * FEW_VALUES
        return most | {split_values.all_topic(split): split_values.MOST_LISTED + 1 for split in SPLITS}

    def to_rows(self) -> Iterator[pa.RecordBatch]:
        return statistics_rows.to_rows(self._topics)

    @classmethod
    def from_rows(cls, spec: DataSpec, pairs: Mapping[str, str], rows: pa.Table) -> Self:
        statistics = cls(spec, pairs)
        statistics._topics = statistics_rows.from_rows(rows)
        return statistics

    def forget_samples(self) -> None:
        """Every number is then scaled by its mean and its deviation."""
        for statistics in self._topics.values():
            statistics.samples.clear()

    def counts(self, topic: str) -> dict[str, int]:
        return self._topics[topic].counts()

    def row_counts(self, split: str) -> RowCounts:
        skipped = {reason: rows for reason, rows in self._topics[f"skipped/{split}"].counts().items() if rows}
        return RowCounts.model_validate(self._topics[f"rows/{split}"].counts() | {"skipped": skipped})

    def histogram(self, split: str) -> Histogram:
        counts = self._topics[f"lengths/{split}"].counts()
        return {divmod(int(lengths), 1 << 32)[::-1]: count for lengths, count in counts.items()}

    def column(self, name: str) -> Statistics:
        """Of a field's values in the training split."""
        return self._topics[f"column/{name}"]

    def held_out(self, name: str) -> Iterable[str]:
        """A category's commonest values outside the training split. They serve a warning, and never the model."""
        return self._topics[f"held_out/{name}"].counts()

    def known_targets(self) -> dict[str, int]:
        """For each target, how many of its values in the training split are not missing."""
        counts = self._topics["targets"].counts()
        return {name: counts.get(name, 0) for name in self.spec.targets}

    def first_targets(self) -> int:
        """The known values of the first target in the training split. With no target, its sequences."""
        return next(iter(self.known_targets().values()), sum(self.histogram("train").values()))

    def training_keys(self) -> int:
        """Of histories, and else 0. A key with thousands of label rows counts several times."""
        return self.counts("histories").get("keys", 0)

    def time_axis(self) -> tuple[Kind, float]:
        """Of the training histories: what their times are, and their median span."""
        kind: Kind = "times" if self.counts("time_axis").get("times") else "numbers"
        return kind, 2 ** (self._topics["spans"].quantile(0.5) / _SPAN_STEPS)

    def series_layout(self) -> SeriesLayout:
        return SeriesLayout.of(self.spec, self._topics)

    def absent_targets(self, split: str) -> list[str]:
        """Those that none of the split's sequences has, though it has sequences."""
        sequences = sum(self.histogram(split).values())
        absent = self._topics[f"absent/{split}"].counts()
        return [name for name in self.spec.targets if sequences and absent.get(name) == sequences]

    def commonest_pairs(self, target: str) -> list[tuple[str, str]]:
        """A value of the input in `pairs` and a label of the target, the commonest pair first. An end is a label."""
        counted = [(*pair.rpartition(_SEPARATOR)[::2], count) for pair, count in self.counts(f"pairs/{target}").items()]
        if end := self.spec.targets[target].end:
            counted += [(value, end, count) for value, count in self.counts(f"ends/{target}").items()]
        return [(value, label) for value, label, _ in sorted(counted, key=lambda pair: -pair[2])]

    def ends(self, target: str) -> int:
        """How many training sequences reach their end, if this target has a label for it."""
        return self.counts("ends").get(target, 0)

    def blanks(self) -> dict[str, int]:
        """For each key and `order_by` column, the event rows in which it is empty."""
        return self._topics["blanks"].counts()

    def key_spellings(self, name: str) -> dict[str, int]:
        return self._topics[f"key_spellings/{name}"].counts()
