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
from sparkseq.dataset.preprocessor import Encoding
from sparkseq.dataset.statistics import Survey
from sparkseq.dataset.statistics_rows import ROWS
from sparkseq.errors import InputError
from sparkseq.examples.binding import bind
from sparkseq.examples.spec import Recipe
from sparkseq.examples.splits import Router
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

    recipe: Recipe
    frames: dict[Router, DataFrame]
    """Grouped, and with any label rows among them."""
    source_files: str | None
    warnings: list[str]


def open_tables(spark: SparkSession, config: Config, in_hand: Mapping[str, DataFrame]) -> Tables:
    """`in_hand` has the tables that the caller holds as DataFrames, by their key in `data`."""
    recipe, data, frames = config.recipe(), config.data, {}
    output, warnings = Folder(config.output), []
    source_files = sources.digest(spark, data.tables().values(), output)  # First: a later change must show.

    def opened(key: str, names: list[str]) -> DataFrame:
        source = data.tables()[key]
        frame = in_hand.get(key)
        if frame is None:
            table = sources.read(spark, source, recipe, Needs(f"data.{key}", names, only_named=True), output=output)
            frame = table.frame
            warnings.extend(table.warnings)
        frame = with_fields(frame, names)
        return _narrowed(frame, recipe, recipe.locate(names, frame.columns, str(source)).values())

    labels = opened("labels", recipe.label_names(labelled=True)) if data.labels else None
    label_schema = None if labels is None else described(labels, data.tables()["labels"])
    for split, source in data.sources().items():
        own, router = _for_split(recipe, split), data.router(split)
        frame = opened(split, own.names(labelled=True))
        bound = bind(own, described(frame, source), True, label_schema, router.cuts)
        recipe = bound if split == "train" else recipe
        frames[router] = grouped(frame, labels, recipe)
    return Tables(recipe, frames, source_files, warnings)


def origin_of(config: Config, warm_start: WarmStart | None) -> dict[str, Any]:
    """All that a prepared data set depends on, but for the sources' content."""
    return config.origin() | ({"warm_start": warm_start.digest} if warm_start else {})


def prepare(
    tables: Tables,
    config: Config,
    warm_start: WarmStart | None,
    folder: Folder,
    begin: Callable[[Encoding, Iterable[str]], None],
    robust_scales: bool = True,
) -> Manifest:
    """`begin` is called with any doubts, between the passes: the data is usable, and `folder` still intact."""
    recipe = tables.recipe
    with translated("data"), _snapshots(tables.frames) as snapshots:
        survey = _survey(snapshots, recipe)
        _check_usable(survey, config, tables.warnings)
        if not robust_scales:
            survey.forget_samples()
        encoding = survey.fit(partial(warm_start.codecs, recipe)) if warm_start else survey.fit()
        layouts = {name: shards.Layout.of(survey.histogram(name), encoding) for name in config.data.splits()}

        warnings = [*survey.warnings(encoding), *tables.warnings]
        begin(encoding, [*warnings, *encoding.doubts(survey.held_out)])
        remove_prepared(folder)
        written = [
            row for router, frame in snapshots.items() for row in _write(frame, router, encoding, layouts, folder)
        ]

    splits = {name: survey.split(name, layout.buckets, written) for name, layout in layouts.items()}
    manifest = survey.manifest(splits, origin_of(config, warm_start), tables.source_files, warnings)
    manifest.save(folder, encoding)
    return manifest


@contextmanager
def _snapshots(frames: dict[Router, DataFrame]) -> Iterator[dict[Router, DataFrame]]:
    """Both passes must see the same rows, though the source may be live or random.

    A cache would be silently recomputed if an executor were lost; a checkpoint fails instead.
    """
    snapshots: dict[Router, DataFrame] = {}
    try:
        for router, frame in frames.items():
            snapshots[router] = versions.checkpoint(frame)
        yield snapshots
    finally:
        while snapshots:
            _, frame = snapshots.popitem()
            if not is_connect(frame.sparkSession):  # A Connect client releases it with the last reference.
                with suppress(Py4JError, ConnectionError):
                    frame._jdf.logicalPlan().rdd().unpersist(False)


def _for_split(recipe: Recipe, split: str) -> Recipe:
    """A source that is only scored needs no weights."""
    return recipe if split == "train" else recipe.unweighted()


def _narrowed(frame: DataFrame, recipe: Recipe, needed: Collection[str]) -> DataFrame:
    """The needed columns and, where a row has no keys to name it in an error, two that may."""
    others = Counter(frame.columns) - Counter(needed)
    plain = [name for name, dtype in frame.dtypes if dtype in ("int", "bigint", "string") and others[name] == 1]
    naming = [] if recipe.events else plain[:2]
    kept, positions = list(dict.fromkeys([*naming, *needed])), {name: i for i, name in enumerate(frame.columns)}
    return numbered_columns(frame).select(*(f"c{positions[name]}" for name in kept)).toDF(*kept)


def _survey(snapshots: dict[Router, DataFrame], recipe: Recipe) -> Survey:
    parts = [
        map_batches(frame, partial(executor.survey, _for_split(recipe, router.home), router), spark_schema(ROWS))
        for router, frame in snapshots.items()
    ]
    totals = reduce(DataFrame.union, parts).groupBy("topic", "key").agg(F.sum("count").alias("count"))
    # Only the keys that a vocabulary can keep go to the driver.
    most = F.create_map(*(F.lit(part) for pair in Survey(recipe).most_keys().items() for part in pair))
    commonest = F.row_number().over(Window.partitionBy("topic").orderBy(F.desc("count"), "key"))
    kept = totals.withColumn("kept", F.coalesce(commonest <= F.try_element_at(most, "topic"), F.lit(True)))
    return Survey.from_rows(recipe, versions.to_arrow(kept.where("kept").drop("kept")))


def _check_usable(survey: Survey, config: Config, warnings: list[str]) -> None:
    account = survey.account("train")
    if not account.used:
        skipped = ", ".join(f"{rows:,} skipped as {reason}" for reason, rows in account.skipped.items())
        held_out = sum(survey.account(name).read for name in config.data.cut_from_train())
        how = "Move the split to a later time" if config.data.cuts() else "Set data.validation to 0"
        mend = f"\n{held_out:,} more were held out. {how} to train on them." if held_out else ""
        if "no_events" in account.skipped:
            mend += "\nCheck that both tables spell their keys alike, and that events come before data.labels.as_of."
        mend += "".join(f"\n{sentence}" for sentence in [*survey.losses(), *warnings])
        raise InputError(
            f"data.train: no row is left to train on: {account.read:,} read, {skipped or 'none used'}.{mend}"
        )
    if not survey.targets():
        raise InputError(
            f'task.target: the training split has no value of "{config.task.target}" to learn from.\n'
            "Check that it is not all null and, for next, that sequences have more than one token."
        )


def _write(
    frame: DataFrame, router: Router, encoding: Encoding, layouts: dict[str, shards.Layout], folder: Folder
) -> list[tuple[str, Shard]]:
    encoding = encoding.with_recipe(_for_split(encoding.recipe, router.home))
    schema = spark_schema(shards.placed_schema(arrow_schema(frame), encoding, router.cuts))
    placed = map_batches(frame, partial(executor.place, encoding, router, layouts), schema)
    writers = max(layout.shards for layout in layouts.values())
    in_order = placed.repartition(writers, "shard").sortWithinPartitions(*shards.PLACE)
    done = map_batches(in_order, partial(executor.write, folder, layouts), spark_schema(_WRITTEN))
    return [(split, Shard.model_validate_json(shard)) for split, shard in done.collect()]
