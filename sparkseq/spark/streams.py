"""Predictions for a stream of events, with each key's state in Spark's state store."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from typing import Any

import pandas as pd
import pyarrow as pa
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.streaming.state import GroupState, GroupStateTimeout
from pyspark.sql.types import BinaryType, StructField, StructType, TimestampType

from sparkseq.config.data import Source
from sparkseq.errors import InputError
from sparkseq.examples.spec import DataSpec
from sparkseq.inference.event_scorer import EventScorer
from sparkseq.inference.key_state import KeyState
from sparkseq.inference.key_stream import FLAGS, IS_LATE, SKIP_REASON, TIME, KeyStream, StreamSettings
from sparkseq.inference.request import Request
from sparkseq.inference.scorer import Scorer
from sparkseq.spark import event_cells
from sparkseq.spark.failures import reported
from sparkseq.spark.frames import arrow_schema, column, map_batches, numbered_columns, spark_schema
from sparkseq.spark.scoring import SparkScorer
from sparkseq.spark.versions import keep_state_offsets_whole
from sparkseq.storage import Folder

_DELAY = "spark.watermarkDelayMs"
"""The key in a column's metadata by which Spark knows that the watermark follows it."""
_CELLS = StructType([StructField("cell", BinaryType())])
_STATE = StructType([StructField("state", BinaryType())])
_SECONDS = {"second": 1, "minute": 60, "hour": 3_600, "day": 86_400, "week": 604_800}


class StreamScorer(SparkScorer):
    """The events are packed into cells, go through each key's `KeyStream` in a stateful function, and are unpacked."""

    def __init__(
        self, folder: Folder, request: Request, device: str, expire_after: object, resets_states: bool
    ) -> None:
        super().__init__(folder, [], request, device)
        self.local = EventScorer(self.local.network, request)
        self._expire_after = None if expire_after is None else _milliseconds(expire_after)
        self._resets_states = resets_states

    def allow(self, spark: SparkSession, table: DataFrame | Source, key: str) -> list[str]:
        warnings = super().allow(spark, table, key)
        self.local = EventScorer(self.local.network, self._request)
        return warnings

    def predict_stream(self, frame: DataFrame) -> DataFrame:
        """Each event once, with its prediction and the `FLAGS`. The query's progress counts the flagged."""
        flags = [field.with_name(self._request.prefix + field.name) for field in FLAGS]
        added = pa.schema([*self.local.added(frame.columns), *flags])
        self.local.check_free([field.name for field in flags], frame.columns)
        watermarked = _watermarked(frame)
        if self._expire_after and watermarked is None:
            raise InputError(
                "expire_after: it is measured by the watermark, and this stream has none.\nCall withWatermark first."
            )

        with_fields, _ = self._checked(frame, None, with_targets=False)
        events = _with_time(with_fields, watermarked)
        schema = pa.schema([field.with_nullable(True) for field in arrow_schema(events)])
        answers = pa.schema([*list(schema)[: len(frame.columns)], *added])
        settings = StreamSettings(frame.columns, self._expire_after, self._resets_states)
        update = _Update(self._loader(frame.sparkSession), settings, schema, answers, watermarked is not None)

        packed, keys = _packed(events, schema, self.local.spec)
        timeout = GroupStateTimeout.NoTimeout
        if watermarked is not None:
            packed = packed.select("*", _never_late(frame.schema[watermarked]))
            timeout = GroupStateTimeout.EventTimeTimeout
        cells = packed.groupBy(*keys).applyInPandasWithState(update, _CELLS, _STATE, "append", timeout)
        fields = frame.schema.fields + spark_schema(added).fields
        answered = map_batches(cells, partial(event_cells.unpack, answers), StructType(fields))
        return _counted(answered, self._request.prefix)


def _milliseconds(duration: object) -> int:
    found = re.fullmatch(rf"([1-9]\d{{0,8}}) +({'|'.join(_SECONDS)})s?", str(duration).strip().lower())
    if not found:
        raise InputError(
            f'expire_after: expected a duration such as "30 days", got "{duration}".\n'
            "Give a whole number of seconds, minutes, hours, days or weeks."
        )
    return int(found[1]) * _SECONDS[found[2]] * 1_000


def _watermarked(frame: DataFrame) -> int | None:
    """The position of the column that the user gave to `withWatermark`."""
    for position, field in enumerate(frame.schema):
        if _DELAY in field.metadata and isinstance(field.dataType, TimestampType):
            return position
    return None


def _with_time(events: DataFrame, watermarked: int | None) -> DataFrame:
    time = F.lit(0).cast("long") if watermarked is None else F.unix_millis(f"c{watermarked}")
    return numbered_columns(events).select("*", time).toDF(*events.columns, TIME)


def _packed(events: DataFrame, schema: pa.Schema, spec: DataSpec) -> tuple[DataFrame, list[str]]:
    """Each event's keys and its cell; and the names of those keys. With no `group_by`, all share one."""
    located = spec.locate(spec.group_by, events.columns)
    positions = [events.columns.index(name) for name in located.values()]
    keys = [StructField(f"key{i}", events.schema[position].dataType) for i, position in enumerate(positions)]
    packed = map_batches(events, partial(event_cells.pack, schema, positions), StructType(keys + _CELLS.fields))
    if not keys:
        return packed.withColumn("key0", F.lit(0)), ["key0"]
    return packed, [key.name for key in keys]


def _never_late(watermarked: StructField) -> Column:
    """Under an event-time timeout, Spark drops each row whose watermarked column is behind the watermark.

    So the mark moves to a null, which is behind nothing. The watermark is still measured upstream, on the real times.
    """
    return F.lit(None).cast("timestamp").alias("never_late", metadata={_DELAY: watermarked.metadata[_DELAY]})


def _counted(answered: DataFrame, prefix: str) -> DataFrame:
    return answered.observe(
        f"{prefix}sparkseq",
        F.count(column(prefix + SKIP_REASON)).alias("skipped"),
        F.count_if(column(prefix + IS_LATE)).alias("late"),
    )


@dataclass
class _Update:
    """What Spark calls for each key that has new events, or whose timeout the watermark has passed."""

    load: Callable[[], Scorer]
    settings: StreamSettings
    events: pa.Schema
    answers: pa.Schema
    has_watermark: bool

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A worker unpickles it before it reads any row."""
        keep_state_offsets_whole()
        self.__dict__.update(state)

    @cached_property
    def _scorer(self) -> EventScorer:
        return _for_events(self.load())

    def __call__(self, key: Any, frames: Iterable[pd.DataFrame], state: GroupState) -> Iterator[pd.DataFrame]:
        with reported():
            cells = self._update(frames, state)
        if cells:
            yield pd.DataFrame({"cell": cells})

    def _update(self, frames: Iterable[pd.DataFrame], state: GroupState) -> list[bytes]:
        arrived = event_cells.from_cells(self.events, (cell for frame in frames for cell in frame["cell"]))
        watermark = state.getCurrentWatermarkMs() if self.has_watermark else None
        before = KeyState.from_bytes(bytes(state.get[0])) if state.exists else KeyState()
        stream = KeyStream(self._scorer, self.settings, before)
        answers = stream.update(arrived, watermark)
        if stream.state.is_empty:
            state.remove()
        else:
            state.update((stream.state.to_bytes(),))
            if (timeout := stream.timeout) is not None:
                state.setTimeoutTimestamp(max(timeout, 1))  # Spark refuses 0.
        return event_cells.to_cells(self.answers, answers)


@lru_cache(maxsize=1)
def _for_events(loaded: Scorer) -> EventScorer:
    """Once for each model that a Python worker loads, since it takes a digest of the weights."""
    return EventScorer(loaded.network, loaded.request)
