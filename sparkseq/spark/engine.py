"""The engine that prepares data in Spark. No rows reach the driver."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial, reduce

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession, Window
from pyspark.sql import functions as F

from sparkseq.config.schema import Config
from sparkseq.dataset import shards
from sparkseq.dataset.manifest import Shard
from sparkseq.dataset.statistics_rows import ROWS
from sparkseq.examples.spec import DataSpec
from sparkseq.examples.splits import SOURCE
from sparkseq.job.engine import OpenTable, kept_columns
from sparkseq.job.observer import Observer
from sparkseq.job.passes import AssignShards, Count
from sparkseq.spark import executor, versions
from sparkseq.spark.failures import translated
from sparkseq.spark.frames import arrow_schema, column, map_batches, numbered_columns, spark_schema, with_fields
from sparkseq.spark.grouping import grouped
from sparkseq.spark.io import sources
from sparkseq.spark.io.listing import check_exists
from sparkseq.spark.io.reading import ReadRequest
from sparkseq.spark.launch.launcher import check_slots
from sparkseq.spark.probe import Probe
from sparkseq.spark.snapshot import Snapshot, taken
from sparkseq.storage import Folder

_WRITTEN = pa.schema([("split", pa.string()), ("shard", pa.string())])


@dataclass(frozen=True)
class SparkEngine:
    spark: Callable[[], SparkSession]
    config: Config
    dataframes: Mapping[str, DataFrame]
    """The tables that the caller holds as DataFrames, by their key in `data`."""
    observer: Observer

    @translated("the run")
    def check_sources(self) -> None:
        for key, source in self.config.data.tables().items():
            check_exists(self.spark, source, f"data.{key}")

    @translated("the run")
    def check_output(self) -> None:
        probe = Probe(self.spark(), Folder(self.config.output), say=self.observer.say)
        check_slots(probe, 1, self.config.train, self.observer)

    @translated("the run")
    def source_files(self) -> str | None:
        return sources.digest(self.spark(), self.config.data.tables().values(), Folder(self.config.output))

    @translated("the run")
    def columns(self, key: str, spec: DataSpec, names: list[str]) -> list[str]:
        if key in self.dataframes:
            return self.dataframes[key].columns
        request = ReadRequest(f"data.{key}", names)
        return sources.columns(self.spark(), self.config.data.tables()[key], request, Folder(self.config.output))

    @translated("the run")
    def read(self, key: str, spec: DataSpec, names: list[str]) -> OpenTable[DataFrame]:
        source = self.config.data.tables()[key]
        if key in self.dataframes:
            table = sources.SourceTable(self.dataframes[key])
        else:
            request = ReadRequest(f"data.{key}", names, only_named=True)
            table = sources.read(self.spark(), source, spec, request, output=Folder(self.config.output))
        frame = with_fields(table.frame, names)
        columns = frame.columns
        is_plain = [dtype in ("int", "bigint", "string") for _, dtype in frame.dtypes]
        kept = kept_columns(columns, is_plain, spec.locate(names, columns, str(source)).values(), spec)
        frame = numbered_columns(frame).select(*(f"c{i}" for i in kept)).toDF(*(columns[i] for i in kept))
        return OpenTable(frame, arrow_schema(frame), table.warnings)

    @translated("data")
    def stack(self, opened: Mapping[str, OpenTable[DataFrame]], spec: DataSpec, names: list[str]) -> DataFrame:
        parts = []
        for key, own in opened.items():
            columns = map(column, spec.locate(names, own.schema.names).values())
            parts.append(own.table.select(*columns, F.lit(key)).toDF(*names, SOURCE))
        return reduce(DataFrame.union, parts)

    @translated("data")
    def snapshot(self, table: DataFrame, labels: DataFrame | None, spec: DataSpec) -> AbstractContextManager[Snapshot]:
        """A source may be live or random."""
        return taken(grouped(table, labels, spec), spec, owns_session=not self.dataframes)

    @translated("data")
    def count(self, passes: Sequence[tuple[Snapshot, Count]], most_keys: Mapping[str, int]) -> pa.Table:
        parts = [snapshot.map(gather, ROWS) for snapshot, gather in passes]
        totals = reduce(DataFrame.union, parts).groupBy("topic", "key").agg(F.sum("count").alias("count"))
        most = F.create_map(*(F.lit(part) for pair in most_keys.items() for part in pair))
        commonest = F.row_number().over(Window.partitionBy("topic").orderBy(F.desc("count"), "key"))
        kept = totals.withColumn("kept", F.coalesce(commonest <= F.try_element_at(most, "topic"), F.lit(True)))
        return versions.to_arrow(kept.where("kept").drop("kept"))

    @translated("data")
    def write(self, snapshot: Snapshot, assign: AssignShards, folder: Folder) -> list[tuple[str, Shard]]:
        assigned = snapshot.map(assign, assign.schema(snapshot.schema))
        writers = max(layout.shards for layout in assign.layouts.values())
        in_order = assigned.repartition(writers, "shard").sortWithinPartitions(*shards.SORT_KEY)
        done = map_batches(in_order, partial(executor.write, folder, assign.layouts), spark_schema(_WRITTEN))
        return [(split, Shard.model_validate_json(shard)) for split, shard in done.collect()]
