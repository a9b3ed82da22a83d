"""All that differs between the versions of Spark. The rest of the package calls only what they all have."""

import atexit
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cache
from typing import Any

import pyarrow as pa
import pyspark
from py4j.protocol import Py4JError
from pyspark import StorageLevel, inheritable_thread_target
from pyspark.errors import PySparkException
from pyspark.resource import ResourceProfile
from pyspark.sql import Column, DataFrame, Row, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.pandas import serializers
from pyspark.sql.pandas.types import from_arrow_schema, to_arrow_schema
from pyspark.sql.types import DataType, StructType

from sparkseq.spark.installation import release

Work = Callable[[Iterable[pa.RecordBatch]], Iterator[pa.RecordBatch]]

IS_SPARK_3 = release(pyspark.__version__) < (4,)

JAVAS = range(8, 18) if IS_SPARK_3 else range(17, 100)
"""On a later Java than 17, the Arrow in Spark 3.5 cannot allocate memory."""


def to_arrow(frame: DataFrame) -> pa.Table:
    if not IS_SPARK_3:
        return frame.toArrow()
    batches, schema = frame._collect_as_arrow(), to_arrow_schema(frame.schema)  # type: ignore[operator]
    return pa.Table.from_batches(batches).cast(schema) if batches else schema.empty_table()


def from_arrow(spark: SparkSession, table: pa.Table) -> DataFrame:
    if not IS_SPARK_3:
        return spark.createDataFrame(table)
    rows = zip(*(values.to_pylist() for values in table.columns), strict=True)
    return spark.createDataFrame(list(rows), from_arrow_schema(table.schema))


def checkpoint(frame: DataFrame) -> DataFrame:
    """Lazy, and on the executors' disks. Spark 3.5 fills their memory first."""
    if IS_SPARK_3:
        return frame.localCheckpoint(eager=False)
    return frame.localCheckpoint(eager=False, storageLevel=StorageLevel.DISK_ONLY)


def try_cast(values: Column, dtype: DataType) -> Column:
    """Spark 3.5 has it in SQL alone, so there the operand of a parsed one is replaced."""
    if not IS_SPARK_3:
        return values.try_cast(dtype)
    jvm: Any = pyspark.SparkContext._jvm
    parsed, operand = (own._jc.expr() for own in (F.expr(f"try_cast(null AS {dtype.simpleString()})"), values))  # type: ignore[operator]
    return Column(jvm.Column(parsed.withNewChildren(jvm.PythonUtils.toSeq([operand]))))


def condition(error: PySparkException) -> str | None:
    return error.getErrorClass() if IS_SPARK_3 else error.getCondition()


def add_python_file(spark: SparkSession, path: str) -> None:
    if IS_SPARK_3:
        spark.sparkContext.addPyFile(path)
    else:
        spark.addArtifact(path, pyfile=True)


def save_metadata(stage: Any, path: str, spark: SparkSession, extra: dict[str, Any]) -> None:
    """In Spark 4's files. Spark 3.5 would name them otherwise, and overlook the session's Hadoop settings."""
    from pyspark.ml.util import DefaultParamsWriter  # The commands need not wait for Spark ML.

    if IS_SPARK_3:
        document = DefaultParamsWriter._get_metadata_to_save(stage, spark.sparkContext, extra)
        spark.createDataFrame([(document,)], ["value"]).coalesce(1).write.text(f"{path}/metadata")
    else:
        DefaultParamsWriter.saveMetadata(stage, path, spark, extra)


def inheriting(spark: SparkSession, target: Callable[[], None]) -> Callable[[], None]:
    """A thread's target whose jobs have this thread's group, pool and tags."""
    if IS_SPARK_3:
        return inheritable_thread_target(target)
    session: Any = spark

    def with_session() -> None:
        """Under Spark Connect, 4.0 gives a new thread no active session, and a resource profile needs one."""
        if hasattr(session, "_set_default_and_active_session"):
            session._set_default_and_active_session(spark)
        target()

    decorator: Any = inheritable_thread_target(spark)
    return target if decorator is spark else decorator(with_session)  # 4.0 and 4.1, with PYSPARK_PIN_THREAD=false.


@cache
def end_barrier_timers_at_exit() -> None:
    """On Java 17, a barrier stage of Spark 3.5 leaves threads that keep spark-submit from ever ending."""

    def end() -> None:
        with suppress(Py4JError, OSError):  # The JVM has gone already.
            for thread in jvm.java.lang.Thread.getAllStackTraces().keySet().toArray():
                if thread.getName().startswith("Barrier") and not thread.isDaemon():
                    thread.stop()

    jvm: Any = pyspark.SparkContext._jvm if IS_SPARK_3 else None
    if jvm:
        atexit.register(end)


@cache
def keep_state_offsets_whole() -> None:
    """In a Python worker, before `applyInPandasWithState` reads a row.

    Spark 3.5 and 4.0 send each key's offsets in a struct column that is padded with nulls, and convert it to pandas.
    Current pyarrow makes floats of them there, and the task fails once a key has two rows.
    """
    serializer: Any = getattr(serializers, "ApplyInPandasWithStateSerializer", None)
    original = getattr(serializer, "arrow_to_pandas", None)
    if original is None:
        return

    def arrow_to_pandas(self: Any, values: pa.ChunkedArray, *args: Any, **options: Any) -> Any:
        if pa.types.is_struct(values.type) and {"keyRowAsUnsafe", "startOffset"} <= set(values.type.names):
            return values.to_pandas(integer_object_nulls=True)
        return original(self, values, *args, **options)

    serializer.arrow_to_pandas = arrow_to_pandas


def with_profile(
    tasks: DataFrame, work: Work, schema: StructType, barrier: bool, profile: ResourceProfile
) -> Callable[[], list[Row]]:
    """An action that runs `work` once in each partition, with resources of its own. Spark 3.5 needs an RDD for it."""
    if not IS_SPARK_3:
        return tasks.mapInArrow(work, schema, barrier=barrier, profile=profile).collect
    names = tasks.columns

    def on_rows(rows: Iterable[Row]) -> Iterator[Row]:
        listed = list(rows)
        for batch in work([pa.record_batch({name: [row[name] for row in listed] for name in names})]):
            yield from (Row(**row) for row in batch.to_pylist())

    return (tasks.rdd.barrier() if barrier else tasks.rdd).mapPartitions(on_rows).withResources(profile).collect
