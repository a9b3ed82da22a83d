"""Bringing each key's event rows, and its label rows, together in one task."""

from functools import partial, reduce
from operator import or_

import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import DoubleType, FloatType, StringType, StructField, StructType

from sparkseq.columns import keys
from sparkseq.examples.rows import IS_LABEL, KEY_PREFIX, LABEL_PREFIX
from sparkseq.examples.spec import DataSpec
from sparkseq.spark import executor
from sparkseq.spark.frames import arrow_schema, map_batches, numbered_columns


def grouped(frame: DataFrame, labels: DataFrame | None, spec: DataSpec) -> DataFrame:
    """Event rows with each key's rows adjacent in one partition, label rows first. Sequence rows need no shuffle."""
    if not spec.events:
        return frame
    if labels is not None:
        frame = _union(frame, labels, spec)
    rows, positions = numbered_columns(frame), _key_positions(frame, spec)
    order = [F.col(f"c{position}") for position in positions]
    # Rows with no key are in no sequence, so they need not meet, and there may be a great many.
    spread = F.when(_lacks_key(frame, positions), F.spark_partition_id())
    rows = rows.repartition(*order, spread) if order else rows.repartition(1)
    if labels is not None:
        order.append(F.desc(rows.columns[-1]))
    return (rows.sortWithinPartitions(*order) if order else rows).toDF(*frame.columns)


def with_one_row_for_no_key(frame: DataFrame, spec: DataSpec) -> DataFrame:
    """Where each group gets one answer, the rows with no key get one too, and not one from each task."""
    positions = _key_positions(frame, spec)
    if not positions:
        return frame
    rows, lacks_key = numbered_columns(frame), _lacks_key(frame, positions)
    keyless = rows.where(lacks_key).select(*(f"c{position}" for position in positions)).distinct()
    columns = [F.col(name) if name in keyless.columns else F.lit(None) for name in rows.columns]
    return rows.where(~lacks_key).union(keyless.select(*columns)).toDF(*frame.columns)


def _key_positions(frame: DataFrame, spec: DataSpec) -> list[int]:
    columns = frame.columns
    names = [KEY_PREFIX + name if KEY_PREFIX + name in columns else name for name in spec.group_by]
    return [columns.index(own) for own in spec.locate(names, columns).values()]


def _lacks_key(frame: DataFrame, positions: list[int]) -> Column:
    checks = [F.col(f"c{position}").isNull() for position in positions]
    floats = [own for own in positions if frame.schema[own].dataType in (FloatType(), DoubleType())]
    return reduce(or_, checks + [F.isnan(f"c{position}") for position in floats], F.lit(False))


def _union(events: DataFrame, labels: DataFrame, spec: DataSpec) -> DataFrame:
    """Each kind of row has nulls in the other's columns, but for the keys."""
    own_types, label_types = (_key_types(frame, spec) for frame in (events, labels))
    unlike = [name for name in spec.group_by if not keys.are_comparable(own_types[name], label_types[name])]
    label_names = labels.columns
    events = _with_spelled(events, spec, {name: label_types[name] for name in unlike})
    labels = _with_spelled(labels, spec, {name: own_types[name] for name in unlike})

    shared = [F.lit(None)] * len(events.columns)
    for here, there in zip(_key_positions(events, spec), _key_positions(labels, spec), strict=True):
        shared[here] = F.col(f"c{there}")
    event_rows = numbered_columns(events).select("*", *[F.lit(None)] * (len(label_names) + 1))
    label_rows = numbered_columns(labels).select(*shared, *(f"c{i}" for i in range(len(label_names))), F.lit(True))
    names = [*events.columns, *(LABEL_PREFIX + name for name in label_names), IS_LABEL]
    return numbered_columns(event_rows).union(numbered_columns(label_rows)).toDF(*names)


def _key_types(frame: DataFrame, spec: DataSpec) -> dict[str, pa.DataType]:
    schema = arrow_schema(frame)
    return {name: schema.field(own).type for name, own in spec.locate(spec.group_by, frame.columns).items()}


def _with_spelled(frame: DataFrame, spec: DataSpec, others: dict[str, pa.DataType]) -> DataFrame:
    """In Python, so that the very code that compares keys without Spark does so here."""
    if not others:
        return frame
    schema = StructType([*frame.schema, *(StructField(KEY_PREFIX + name, StringType()) for name in others)])
    return map_batches(frame, partial(executor.spell_keys, spec, others), schema)
