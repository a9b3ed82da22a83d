"""Prepare: from tables to a prepared data set, in two passes over one snapshot. No rows reach the driver."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any

import pyarrow as pa
from py4j.protocol import Py4JError
from pyspark.sql import DataFrame, SparkSession, Window
from pyspark.sql import functions as F

from sparkseq.config.schema import Config
from sparkseq.dataset import shards
from sparkseq.dataset.manifest import Manifest, Shard, remove_prepared
from sparkseq.dataset.preprocessor import Preprocessor
from sparkseq.dataset.statistics import DatasetStatistics
from sparkseq.dataset.statistics_rows import ROWS
from sparkseq.errors import InputError
from sparkseq.examples.binding import bind
from sparkseq.examples.spec import DataSpec
from sparkseq.examples.splits import SplitAssigner
from sparkseq.model.warm_start import WarmStart
from sparkseq.spark import executor, versions
from sparkseq.spark.cluster import is_connect
from sparkseq.spark.failures import translated
from sparkseq.spark.frames import arrow_schema, described, map_batches, numbered_columns, spark_schema, with_fields
from sparkseq.spark.grouping import grouped
from sparkseq.spark.io import sources
from sparkseq.spark.io.reading import Needs
from sparkseq.storage import Folder

_WRITTEN = pa.schema([("split", pa.string()), ("shard", pa.string())])


@dataclass(frozen=True)
class Tables:
    """A config's sources, opened and checked against it."""

    spec: DataSpec
    frames: dict[SplitAssigner, DataFrame]
    """Grouped, and with any label rows among them."""
    source_files: str | None
    warnings: list[str]


def open_tables(spark: SparkSession, config: Config, dataframes: Mapping[str, DataFrame]) -> Tables:
    """`dataframes` has the tables that the caller holds as DataFrames, by their key in `data`."""
    spec, data, frames = config.spec(), config.data, {}
    output, warnings = Folder(config.output), []
    source_files = sources.digest(spark, data.tables().values(), output)  # First: a later change must show.

    def opened(key: str, names: list[str]) -> DataFrame:
        source = data.tables()[key]
        frame = dataframes.get(key)
        if frame is None:
            table = sources.read(spark, source, spec, Needs(f"data.{key}", names, only_named=True), output=output)
            frame = table.frame
            warnings.extend(table.warnings)
        frame = with_fields(frame, names)
        return _narrowed(frame, spec, spec.locate(names, frame.columns, str(source)).values())

    labels = opened("labels", spec.label_names(with_targets=True)) if data.labels else None
    label_schema = None if labels is None else described(labels, data.tables()["labels"])
    for split, source in data.sources().items():
        own, assigner = _for_split(spec, split), data.assigner(split)
        frame = opened(split, own.names(with_targets=True))
        bound = bind(own, described(frame, source), True, label_schema, assigner.cutoffs)
        spec = bound if split == "train" else spec
        frames[assigner] = grouped(frame, labels, spec)
    return Tables(spec, frames, source_files, warnings)


def origin_of(config: Config, warm_start: WarmStart | None) -> dict[str, Any]:
    """All that a prepared data set depends on, but for the sources' content."""
    return config.origin() | ({"warm_start": warm_start.digest} if warm_start else {})


def prepare(
    tables: Tables,
    config: Config,
    warm_start: WarmStart | None,
    folder: Folder,
    begin: Callable[[Preprocessor, Iterable[str]], None],
    robust_scales: bool = True,
) -> Manifest:
    """`begin` is called with any doubts, between the passes: the data is usable, and `folder` still intact."""
    spec = tables.spec
    with translated("data"), _snapshots(tables.frames) as snapshots:
        statistics = _statistics(snapshots, spec)
        _check_usable(statistics, config, tables.warnings)
        if not robust_scales:
            statistics.forget_samples()
        preprocessor = statistics.fit(partial(warm_start.codecs, spec)) if warm_start else statistics.fit()
        layouts = {name: shards.Layout.of(statistics.histogram(name), preprocessor) for name in config.data.splits()}

        warnings = [*statistics.warnings(preprocessor), *tables.warnings]
        begin(preprocessor, [*warnings, *preprocessor.data_warnings(statistics.held_out)])
        remove_prepared(folder)
        written = [
            row
            for assigner, frame in snapshots.items()
            for row in _write(frame, assigner, preprocessor, layouts, folder)
        ]

    splits = {name: statistics.split(name, layout.buckets, written) for name, layout in layouts.items()}
    manifest = statistics.manifest(splits, origin_of(config, warm_start), tables.source_files, warnings)
    manifest.save(folder, preprocessor)
    return manifest


@contextmanager
def _snapshots(frames: dict[SplitAssigner, DataFrame]) -> Iterator[dict[SplitAssigner, DataFrame]]:
    """Both passes must see the same rows, though the source may be live or random.

    A cache would be silently recomputed if an executor were lost; a checkpoint fails instead.
    """
    snapshots: dict[SplitAssigner, DataFrame] = {}
    try:
        for assigner, frame in frames.items():
            snapshots[assigner] = versions.checkpoint(frame)
        yield snapshots
    finally:
        while snapshots:
            _, frame = snapshots.popitem()
            if not is_connect(frame.sparkSession):  # A Connect client releases it with the last reference.
                with suppress(Py4JError, ConnectionError):
                    frame._jdf.logicalPlan().rdd().unpersist(False)


def _for_split(spec: DataSpec, split: str) -> DataSpec:
    """A source that is only scored needs no weights."""
    return spec if split == "train" else spec.unweighted()


def _narrowed(frame: DataFrame, spec: DataSpec, needed: Collection[str]) -> DataFrame:
    """The needed columns and, where a row has no keys to name it in an error, two that may."""
    others = Counter(frame.columns) - Counter(needed)
    plain = [name for name, dtype in frame.dtypes if dtype in ("int", "bigint", "string") and others[name] == 1]
    naming = [] if spec.events else plain[:2]
    kept, positions = list(dict.fromkeys([*naming, *needed])), {name: i for i, name in enumerate(frame.columns)}
    return numbered_columns(frame).select(*(f"c{positions[name]}" for name in kept)).toDF(*kept)


def _statistics(snapshots: dict[SplitAssigner, DataFrame], spec: DataSpec) -> DatasetStatistics:
    parts = [
        map_batches(
            frame, partial(executor.gather_statistics, _for_split(spec, assigner.home), assigner), spark_schema(ROWS)
        )
        for assigner, frame in snapshots.items()
    ]
    totals = reduce(DataFrame.union, parts).groupBy("topic", "key").agg(F.sum("count").alias("count"))
    # Only the keys that a vocabulary can keep go to the driver.
    most = F.create_map(*(F.lit(part) for pair in DatasetStatistics(spec).most_keys().items() for part in pair))
    commonest = F.row_number().over(Window.partitionBy("topic").orderBy(F.desc("count"), "key"))
    kept = totals.withColumn("kept", F.coalesce(commonest <= F.try_element_at(most, "topic"), F.lit(True)))
    return DatasetStatistics.from_rows(spec, versions.to_arrow(kept.where("kept").drop("kept")))


def _check_usable(statistics: DatasetStatistics, config: Config, warnings: list[str]) -> None:
    row_counts = statistics.row_counts("train")
    if not row_counts.used:
        skipped = ", ".join(f"{rows:,} skipped as {reason}" for reason, rows in row_counts.skipped.items())
        held_out = sum(statistics.row_counts(name).read for name in config.data.cut_from_train())
        how = "Move the split to a later time" if config.data.cutoffs() else "Set data.validation to 0"
        hint = f"\n{held_out:,} more were held out. {how} to train on them." if held_out else ""
        if "no_events" in row_counts.skipped:
            hint += "\nCheck that both tables spell their keys alike, and that events come before data.labels.as_of."
        hint += "".join(f"\n{sentence}" for sentence in [*statistics.losses(), *warnings])
        raise InputError(
            f"data.train: no row is left to train on: {row_counts.read:,} read, {skipped or 'none used'}.{hint}"
        )
    if not statistics.targets():
        raise InputError(
            f'task.target: the training split has no value of "{config.task.target}" to learn from.\n'
            "Check that it is not all null and, for next, that sequences have more than one token."
        )


def _write(
    frame: DataFrame,
    assigner: SplitAssigner,
    preprocessor: Preprocessor,
    layouts: dict[str, shards.Layout],
    folder: Folder,
) -> list[tuple[str, Shard]]:
    preprocessor = preprocessor.with_spec(_for_split(preprocessor.spec, assigner.home))
    schema = spark_schema(shards.assigned_schema(arrow_schema(frame), preprocessor, assigner.cutoffs))
    placed = map_batches(frame, partial(executor.assign, preprocessor, assigner, layouts), schema)
    writers = max(layout.shards for layout in layouts.values())
    in_order = placed.repartition(writers, "shard").sortWithinPartitions(*shards.SORT_KEY)
    done = map_batches(in_order, partial(executor.write, folder, layouts), spark_schema(_WRITTEN))
    return [(split, Shard.model_validate_json(shard)) for split, shard in done.collect()]
