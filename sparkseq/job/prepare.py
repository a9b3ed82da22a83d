"""Prepare: from tables to a prepared data set, in two passes over one snapshot. Series take a third."""

from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from typing import Generic

import pyarrow as pa

from sparkseq.config.defaults import check_fits
from sparkseq.config.schema import Config
from sparkseq.config.unused_keys import unused_keys
from sparkseq.dataset import shards, statistics_rows
from sparkseq.dataset.data_warnings import data_warnings, skipped_row_warnings, vocabulary_warnings
from sparkseq.dataset.drift.fitting import measured_reference
from sparkseq.dataset.history.ranks import Ranks
from sparkseq.dataset.leaks import leak_warnings
from sparkseq.dataset.manifest import Manifest, Shard, Split, load_preprocessor, remove_prepared
from sparkseq.dataset.preprocessor import Preprocessor
from sparkseq.dataset.sample import sample_rows
from sparkseq.dataset.series import sharding
from sparkseq.dataset.statistics import DatasetStatistics
from sparkseq.dataset.tabular import ranked_features
from sparkseq.errors import InputError
from sparkseq.examples import split_values
from sparkseq.examples.row_counts import SKIP_REASONS
from sparkseq.examples.series import calendar
from sparkseq.examples.spec import DataSpec
from sparkseq.examples.splits import by_column
from sparkseq.job.engine import Engine, Snapshot, Table
from sparkseq.job.observer import Observer
from sparkseq.job.passes import AssignSeries, AssignShards, CountGaps, GatherStatistics
from sparkseq.job.retry import retrying
from sparkseq.job.state import JobState
from sparkseq.job.tables import for_split, open_tables
from sparkseq.model.networks import make_network
from sparkseq.model.pretrained import Fetch, stored_vectors, with_tokenisers
from sparkseq.model.store import model_folder
from sparkseq.run.lease import Lease
from sparkseq.run.life_cycle import Resume, Reuse, Sources, decide, other_data
from sparkseq.run.run_folder import CONFIG, RunFolder

_SAMPLE_ROWS = 10_000
"""The encoded rows that the driver reads back, to rank the summaries and to look for leaks."""


@dataclass(frozen=True)
class Preparation(Generic[Table, Snapshot]):
    engine: Engine[Table, Snapshot]
    run: RunFolder
    state: JobState
    lease: Lease
    observer: Observer
    fetch: Fetch

    def provide(self) -> Manifest:
        """A run that has begun keeps its own data, or makes the very same again. A new one may reuse what is there."""
        state = self.state
        if isinstance(state.decision, Resume) and not state.decision.is_data_lost:
            return Manifest.load(self.run.data)
        if self._can_reuse():
            return self._reuse()
        self.engine.check_sources()
        if state.flags.prepare_only:  # Otherwise the launcher has checked that, and more.
            self.engine.check_output()
        manifest = retrying(lambda _: self._prepare(), state.config.train.retries, self.observer.warn)
        if isinstance(state.decision, Resume):
            self._check_is_as_before(manifest)
        return manifest

    def _prepare(self) -> Manifest:
        """An earlier run is cleared only after every check, so that a mistake in this one does not cost it."""
        config = self.state.config
        source_files = self.engine.source_files()  # First: a later change must show.
        pretrained = self.state.pretrained(self.fetch)
        tables = open_tables(self.engine, config)
        self.run.claim()
        self.observer.say("Preparing the data.")
        with ExitStack() as stack:
            snapshots = {
                split: stack.enter_context(self.engine.snapshot(table, tables.labels, tables.spec))
                for split, table in tables.splits.items()
            }
            spec = self._with_frequency(snapshots["train"], tables.spec) if tables.spec.series else tables.spec
            spec = with_tokenisers(spec, pretrained)
            statistics = self._gather_statistics(snapshots, spec)
            split_values.check(config.data.cutoffs(), statistics.counts)
            _check_usable(statistics, config, tables.warnings)
            preprocessor = self._fit_preprocessor(statistics)
            layouts = _layouts(config.data.splits(), statistics, preprocessor)
            warnings = [*data_warnings(statistics, preprocessor), *tables.warnings]

            self.lease.check()
            if not isinstance(self.state.decision, Resume):
                self._begin_run(preprocessor, [*warnings, *vocabulary_warnings(preprocessor, statistics)])
            remove_prepared(self.run.data)

            written = []
            for split, snapshot in snapshots.items():
                own = preprocessor.with_spec(for_split(preprocessor.spec, split))
                assign = (AssignSeries if spec.series else AssignShards)(own, config.assigner(split), layouts)
                written += self.engine.write(snapshot, assign, self.run.data)

        splits = _splits(config.data.splits(), statistics, layouts, written)
        if preprocessor.has_members or tables.spec.label_inputs:
            sample = sample_rows(self.run.data, splits["train"], _SAMPLE_ROWS)
            preprocessor = _with_ranks(preprocessor, sample)
            for warning in leak_warnings(sample, preprocessor):
                self.observer.warn(warning)
                warnings.append(warning)
        reference = measured_reference(self.run.data, splits["train"], preprocessor)
        manifest = Manifest(
            splits=splits,
            targets=statistics.first_targets(),
            keys=statistics.training_keys(),
            events=statistics.row_counts("events") if tables.spec.label_table else None,
            origin=self.state.origin,
            source_files=source_files,
            calendar=str(preprocessor.series or ""),
            warnings=warnings,
        )
        manifest.save(self.run.data, replace(preprocessor, reference=reference), stored_vectors(pretrained))
        return manifest

    def _with_frequency(self, snapshot: Snapshot, spec: DataSpec) -> DataSpec:
        counts = self.engine.count([(snapshot, CountGaps(spec))], calendar.MOST_KEYS)
        return spec.with_series(frequency=calendar.choose_frequency(statistics_rows.from_rows(counts), spec))

    def _gather_statistics(self, snapshots: dict[str, Snapshot], spec: DataSpec) -> DatasetStatistics:
        pairs = self.state.config.task.paired_inputs(spec)
        passes = [
            (snapshot, GatherStatistics(for_split(spec, split), pairs, self.state.config.assigner(split)))
            for split, snapshot in snapshots.items()
        ]
        return DatasetStatistics.from_rows(
            spec, pairs, self.engine.count(passes, DatasetStatistics(spec, pairs).most_keys())
        )

    def _fit_preprocessor(self, statistics: DatasetStatistics) -> Preprocessor:
        if not self.state.robust_fit:
            statistics.forget_samples()
        tasks = self.state.config.task
        if warm_start := self.state.warm_start:
            return warm_start.with_layout(
                tasks.fit_preprocessor(statistics, partial(warm_start.codecs, statistics.spec))
            )
        return tasks.fit_preprocessor(statistics)

    def _begin_run(self, preprocessor: Preprocessor, warnings: Iterable[str]) -> None:
        """Make the checks that need the preprocessor, and only then clear the earlier run's training."""
        config = self.state.config
        check_fits(config, preprocessor)
        make_network(preprocessor, config.model, config.task).check_truncate(config.train.truncate)
        self.run.begin(self.state.given, self.state.flags.tables_digest)
        for warning in [*warnings, *unused_keys(config, preprocessor), *_leak_warnings(config)]:
            self.observer.warn(warning)

    def _can_reuse(self) -> bool:
        state = self.state
        if not state.earlier.data:
            return False
        sources = Sources(state.origin, None if state.flags.trust_prepared else self.engine.source_files())
        if not isinstance(decide(state.given, state.contents, state.flags, sources), Reuse):
            return False
        if state.flags.trust_prepared or not (pretrained := state.pretrained(self.fetch)):
            return True
        spec = load_preprocessor(self.run.data).spec  # The model under that name may have changed.
        return with_tokenisers(spec, pretrained) == spec

    def _reuse(self) -> Manifest:
        manifest = Manifest.load(self.run.data)
        preprocessor = load_preprocessor(self.run.data)
        self.lease.check()
        self._begin_run(preprocessor, [*manifest.warnings, *vocabulary_warnings(preprocessor)])
        self.observer.say(f"Reusing the prepared data in {self.run.data}.")
        return manifest

    def _check_is_as_before(self, manifest: Manifest) -> None:
        if manifest.digest(load_preprocessor(self.run.data)) != self.state.earlier.trained_on:
            remove_prepared(self.run.data)
            raise InputError(other_data(self.state.contents.path))


def _layouts(names: list[str], statistics: DatasetStatistics, preprocessor: Preprocessor) -> dict[str, shards.Layout]:
    if preprocessor.series:
        return {"train": sharding.layout_of(statistics, preprocessor)}
    return {name: shards.Layout.of(statistics.histogram(name), preprocessor) for name in names}


def _splits(
    names: list[str], statistics: DatasetStatistics, layouts: dict[str, shards.Layout], written: list[tuple[str, Shard]]
) -> dict[str, Split]:
    if statistics.spec.series:
        return sharding.splits_of(names, statistics, layouts, [shard for _, shard in written])
    splits = {}
    for name, layout in layouts.items():
        own_shards = (shard for split, shard in written if split == name)
        own = Split.of(statistics.row_counts(name), statistics.histogram(name), layout.buckets, own_shards)
        splits[name] = own.model_copy(update={"is_shared": statistics.spec.shares_sequences})
    return splits


def _with_ranks(preprocessor: Preprocessor, sample: pa.RecordBatch) -> Preprocessor:
    """A warm start may have brought its own."""
    history = preprocessor.history
    if not (history and preprocessor.has_members) or history.ranks:
        return preprocessor
    ranks = list(map(Ranks.fit, ranked_features(sample, preprocessor).T))
    return replace(preprocessor, history=history.model_copy(update={"ranks": ranks}))


def _check_usable(statistics: DatasetStatistics, config: Config, warnings: list[str]) -> None:
    row_counts = statistics.row_counts("train")
    if row_counts.used and row_counts.without_events == row_counts.used:
        raise InputError(
            f"data.train: no event comes before any of the {row_counts.used:,} label rows to train on.\n"
            "Check that both tables spell their keys alike, and that events come before data.labels.as_of."
            + "".join(f"\n{sentence}" for sentence in [*skipped_row_warnings(statistics), *warnings])
        )
    if not row_counts.used:
        skipped = ", ".join(f"{rows:,} skipped as {reason}" for reason, rows in row_counts.skipped.items())
        held_out = sum(statistics.row_counts(name).read for name in config.data.cut_from_train())
        how = "Move the split to a later time" if config.data.cutoffs() else "Set data.validation to 0"
        how = "Lower `last`" if config.data.by_last() and not statistics.spec.series else how
        how = "Hold out fewer values" if by_column(config.data.cutoffs()) else how
        hint = f"\n{held_out:,} more were held out. {how} to train on them." if held_out else ""
        if "no_events" in row_counts.skipped:
            hint += "\nCheck that both tables spell their keys alike, and that events come before data.labels.as_of."
        hint += "".join(f"\n{sentence}" for sentence in [*skipped_row_warnings(statistics), *warnings])
        raise InputError(
            f"data.train: no row is left to train on: {row_counts.read:,} read, {skipped or 'none used'}.{hint}"
        )
    if statistics.spec.series and not statistics.counts("series")["learnable"]:
        raise InputError(
            "data.train: no series has two known values before the held-out periods, so there is nothing to learn.\n"
            "Give longer series, or set data.validation to 0."
        )
    for cutoff in by_column(config.data.cutoffs()):
        if not (own := statistics.row_counts(cutoff.split)).used:
            reasons = "; ".join(f"{SKIP_REASONS[reason]} ({reason})" for reason in own.skipped)
            raise InputError(
                f'data.{cutoff.split}: none of the {own.read:,} rows that "{cutoff.column}" holds out can be scored'
                f"{': ' if reasons else ''}{reasons}.\n"
                "Hold out rows that have a target. For a key's one label, hold out all of its events."
            )


def _leak_warnings(config: Config) -> list[str]:
    """Only a run knows how its data was split. A model's folder alone does not."""
    if not config.train.warm_start:
        return []
    first = RunFolder(model_folder(config.train.warm_start).parent.uri)
    if not first.root.has(CONFIG):
        return []
    theirs = first.config().data
    if all(getattr(config.data, name) == getattr(theirs, name) for name in config.data.cut_from_train()):
        return []
    return [
        f"the run in {first.root} held out other data than this one does. If it trained on "
        "these same rows, this run's scores are too good."
    ]
