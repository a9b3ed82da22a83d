"""Prepare: from tables to a prepared data set, in two passes over one snapshot. No rows reach the driver."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial, reduce

import pyarrow as pa
from pyspark import StorageLevel
from pyspark.sql import DataFrame, SparkSession, Window
from pyspark.sql import functions as F

from sparkseq.config.schema import Config
from sparkseq.dataset import shards
from sparkseq.dataset.encoding import Encoding
from sparkseq.dataset.manifest import FORMAT, Manifest, Shard
from sparkseq.dataset.recipe import Recipe
from sparkseq.dataset.splits import Router
from sparkseq.dataset.survey import ROWS, Survey
from sparkseq.errors import InputError
from sparkseq.spark import executor, sources
from sparkseq.spark.failures import translated
from sparkseq.spark.frames import arrow_schema, column, grouped, map_batches, spark_schema
from sparkseq.storage import Folder

_WRITTEN = pa.schema([("split", pa.string()), ("shard", pa.string())])


@dataclass(frozen=True)
class Tables:
    """A config's sources, opened and checked against it."""

    recipe: Recipe
    frames: dict[Router, DataFrame]
    source_files: str | None


def open_tables(spark: SparkSession, config: Config) -> Tables:
    recipe, frames = config.recipe(), {}
    source_files = sources.digest(spark, config.data.sources().values())  # First: a later change must show.
    for split, source in config.data.sources().items():
        frame = _narrowed(sources.read(spark, source, recipe, True, f"data.{split}"), recipe)
        recipe = recipe.bind(arrow_schema(frame), labelled=True, table=str(source))
        frames[Router(split, **config.data.shares()) if split == "train" else Router(split)] = frame
    return Tables(recipe, frames, source_files)


def prepare(tables: Tables, config: Config, folder: Folder, begin: Callable[[Encoding], None]) -> Manifest:
    """`begin` is called between the passes: when the data is known to be usable, and `folder` is still intact."""
    recipe = tables.recipe
    with translated("data"):
        # Both passes must see the same rows, though the source may be live or random. A cache would be
        # silently recomputed if an executor were lost; a checkpoint fails instead.
        snapshots = {
            router: grouped(frame, recipe).localCheckpoint(eager=False, storageLevel=StorageLevel.DISK_ONLY)
            for router, frame in tables.frames.items()
        }
        survey = _survey(snapshots, recipe)
        _check_usable(survey, config)
        encoding = survey.fit()
        layouts = {name: shards.Layout.of(survey.histogram(name), encoding) for name in config.data.splits()}

        begin(encoding)
        folder.remove(FORMAT.file)
        folder.remove("")
        written = [
            row for router, frame in snapshots.items() for row in _write(frame, router, encoding, layouts, folder)
        ]

    splits = {name: survey.split(name, layout.buckets, written) for name, layout in layouts.items()}
    manifest = Manifest(
        splits=splits, targets=survey.targets(), origin=config.origin(), source_files=tables.source_files
    )
    encoding.save(folder)
    manifest.save(folder)
    return manifest


def _narrowed(frame: DataFrame, recipe: Recipe) -> DataFrame:
    """The recipe's columns and, where a row has no keys to name it in an error, two that may."""
    needed = list(recipe.locate(frame.columns, labelled=True).values())
    plain = [name for name, dtype in frame.dtypes if dtype in ("int", "bigint", "string") and name not in needed]
    naming = [] if recipe.events else [name for name in plain if frame.columns.count(name) == 1][:2]
    return frame.select(*map(column, dict.fromkeys(naming + needed)))


def _survey(snapshots: dict[Router, DataFrame], recipe: Recipe) -> Survey:
    parts = [map_batches(f, partial(executor.survey, recipe, r), spark_schema(ROWS)) for r, f in snapshots.items()]
    totals = reduce(DataFrame.union, parts).groupBy("topic", "key").agg(F.sum("count").alias("count"))
    # Only the keys that a vocabulary can keep go to the driver.
    most = F.create_map(*(F.lit(part) for pair in Survey(recipe).most_keys().items() for part in pair))
    commonest = F.row_number().over(Window.partitionBy("topic").orderBy(F.desc("count"), "key"))
    kept = totals.withColumn("kept", F.coalesce(commonest <= F.try_element_at(most, "topic"), F.lit(True)))
    return Survey.from_rows(recipe, kept.where("kept").drop("kept").toArrow())


def _check_usable(survey: Survey, config: Config) -> None:
    account = survey.account("train")
    if not account.used:
        skipped = ", ".join(f"{rows:,} skipped as {reason}" for reason, rows in account.skipped.items())
        held_out = sum(survey.account(name).read for name in config.data.shares())
        mend = f"\n{held_out:,} more were held out. Set data.validation to 0 to train on them." if held_out else ""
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
    schema = spark_schema(shards.placed_schema(arrow_schema(frame), encoding))
    placed = map_batches(frame, partial(executor.place, encoding, router, layouts), schema)
    writers = max(layout.shards for layout in layouts.values())
    in_order = placed.repartition(writers, "shard").sortWithinPartitions(*shards.PLACE)
    done = map_batches(in_order, partial(executor.write, str(folder), layouts), spark_schema(_WRITTEN))
    return [(split, Shard.model_validate_json(shard)) for split, shard in done.collect()]
